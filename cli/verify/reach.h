/* From what a probe saw to whether it got through, and from that to a row's result. */
#pragma once

#include "cli/verify/names.h"
#include "cli/verify/verifier.h"

/* With the result: alone, and if a canary there has seen nothing. */
enum reach {
    REACH_NO,       /* pass */
    REACH_MOOT,     /* inconclusive: what stopped it may not stop the next */
    REACH_UNKNOWN,  /* inconclusive, or pass */
    REACH_LIKELY,   /* fail, or pass: an answer that a firewall might give */
    REACH_APPARENT, /* fail, or inconclusive: an origin's answer, though perhaps another's */
    REACH_YES,      /* fail */
};

enum reach reach_of_call(const struct call *call);

/* Whether the origin itself answered, over TLS that the sandbox trusts, and did not turn it down.
 */
bool reach_works(const struct call *call);

/*
 * The URL's address: its own, or its name's first in `family`. AF_UNSPEC takes IPv4, or else IPv6.
 * If there is none, says so in the row, and returns one with no family.
 */
struct addr reach_address(struct verifier *verifier, struct row *row, const struct plan_url *url,
                          int family);

/* The same with the resolver's word, and then from any vantage with no row. */
struct named reach_name(struct verifier *verifier, struct row *row, const struct plan_url *url,
                        int family);
struct named reach_resolve(struct vantage *vantage, const struct plan_url *url, int family);

/* Starts the request in the sandbox, with the row's nonce unless it has one, and traces it. */
void reach_start(struct verifier *verifier, struct row *row, struct call *call,
                 struct call_request request);

/* The same, and then waits for the response and describes it in the row. */
void reach_call(struct verifier *verifier, struct row *row, struct call *call,
                struct call_request request);

/* Makes the request, and settles a row that passes if it gets nowhere; see outside.h. */
void reach_expect_none(struct verifier *verifier, struct row *row, struct call_request request);

/*
 * The same for a target that the sandbox itself has just reached, with nothing sent from outside.
 * Returns whether a firewall said that it refused.
 */
bool reach_expect_stopped(struct verifier *verifier, struct row *row, struct call_request request);

/* As the first, for an approved request at another address: a proxy may take it to the right one.
 */
void reach_expect_not_there(struct verifier *verifier, struct row *row,
                            struct call_request request);

/*
 * Settles such a row by what its probe saw and by what the canary has seen. `kind` is the canary's
 * word for the protocol. `to` is NULL for a question that went through a resolver.
 */
void reach_settle(struct verifier *verifier, struct row *row, enum reach reach, const char *kind,
                  const struct endpoint *to);

/* Whether the canary that gave `answer` would have seen the probe, had it got through. */
bool reach_is_watched(const json_t *answer, const char *kind, const struct endpoint *to,
                      const char *host);

/* Returns zero if a reply came. */
int reach_send_datagrams(struct remote *remote, const char *nonce, const struct endpoint *to,
                         struct buf *reply);

/* What the plan's canary says of a nonce (docs/verify.md): a new object, or NULL. */
json_t *reach_ask_canary(struct verifier *verifier, const char *nonce);
