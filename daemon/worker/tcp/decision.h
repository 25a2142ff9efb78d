/* The policy's answer for one connection or request: on what grounds it may go out, if any. */
#pragma once

#include <stdbool.h>

#include "policy/policy.h"
#include "wire/name.h"
#include "worker/quota/quota.h"
#include "worker/sandbox/sandbox.h"

/* A zeroed decision denies. */
struct decision {
    struct policy *policy; /* a reference, which keeps the verdict's rule alive */
    struct verdict verdict;
    enum protocol protocol;
    bool ech;
    bool nameless;        /* the client named no host */
    char host[NAME_SIZE]; /* the name to resolve; empty if the address itself was judged */
};

void decision_set(struct decision *decision, struct policy *policy, struct verdict verdict,
                  const char *host, enum protocol protocol);
void decision_copy(struct decision *to, const struct decision *from);
void decision_clear(struct decision *decision);

/* Whether an address or `tcp` rule allows the connection without its being read. */
bool decision_is_shortcut(const struct decision *bare);

/* Whether this is a denial that something demanded, and not the mere lack of a rule. */
bool decision_forbids(struct verdict verdict);

/* The denial of a decision that is over a limit. */
struct verdict decision_over_limit(const struct decision *decision,
                                   const struct quota_denial *denial);

/*
 * Judges what the client said. `bare` is the decision that the connection has without a name, and
 * `host` is empty if the client gave none.
 */
void decision_choose(struct decision *decision, const struct sandbox *sandbox,
                     const struct decision *bare, const char *host, uint16_t port,
                     enum protocol protocol, bool ech);
