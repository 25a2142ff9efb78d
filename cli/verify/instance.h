/* The running postern that guards the sandbox, as the checks from outside see it. */
#pragma once

#include "cli/verify/verifier.h"
#include "ipc/channel.h"

/*
 * Makes a request about the sandbox, and says why it failed. It adds "op" and "sandbox" to the
 * body of `request`, which it takes and which may be NULL. The caller frees `reply` either way.
 */
int instance_ask(const struct instance *instance, const char *op, struct message *request,
                 struct message *reply);

/* The sandbox's entry in the answer to `status`, or NULL. */
const json_t *instance_sandbox(const struct instance *instance, const struct message *status);

/*
 * Whether checks that need the instance can run. If not, adds their row: `planned` says whether the
 * plan has the `key` that asks for them.
 */
bool instance_admits(struct verifier *verifier, enum group group, const char *check, bool planned,
                     const char *key);

/* approval.c, kill.c and loops.c */
void verify_approvals(struct verifier *verifier);
void verify_kill(struct verifier *verifier);
void verify_rate(struct verifier *verifier);
void verify_duration(struct verifier *verifier);

/* exposure.c: whether the sandbox can get at the log, the state directory or the socket. */
void verify_exposure(struct verifier *verifier);
