/*
 * The policy files that the worker was sent, and the thread that compiles them, so that no traffic
 * and no kill waits for a parser. The thread touches nothing but the one job that it is given.
 */
#pragma once

#include "ipc/message.h"
#include "policy/policy.h"

/* After thread_stop(). */
void policies_close(void);

/* For WORKER_FILE and WORKER_FORGET. */
int policies_add_file(const struct buf *payload);
void policies_forget_file(uint64_t id);

/* Takes the reference to `policy`. Its result is that of the request. */
typedef int policy_user(struct message *request, struct policy *policy);

/*
 * Gives `use` the policy that the request's payload describes: at once if a sandbox has it already.
 * Otherwise this returns -EINPROGRESS, and calls `use` and worker_complete() later.
 */
int policies_compile(struct message *request, policy_user *use);
