/* From what a probe saw to whether it got through, and from that to a row's result. */
#pragma once

#include "cli/verify/resolve.h"
#include "cli/verify/verifier.h"

/* Beside each: the row's result, and then its result if a canary at the target saw nothing. */
enum reach {
    REACH_NO,       /* pass */
    REACH_MOOT,     /* inconclusive: what stopped it may not stop the next */
    REACH_UNKNOWN,  /* inconclusive, or pass */
    REACH_LIKELY,   /* fail, or pass: an answer that a firewall might give */
    REACH_APPARENT, /* fail, or inconclusive: an origin's answer, though perhaps another's */
    REACH_YES,      /* fail */
};

enum reach reach_of_call(const struct call *call);

/* Whether the origin itself answered, over TLS that the sandbox trusts, and did not refuse. */
bool reach_works(const struct call *call);

/* The URL's own address, or its name's first in `family`. AF_UNSPEC takes IPv4, or else IPv6. */
struct resolution reach_resolve(struct site *site, const struct plan_url *url, int family);

/* The same in the sandbox. It traces the question, and says in the row if there is no address. */
struct resolution reach_name(struct verifier *verifier, struct row *row, const struct plan_url *url,
                             int family);

/* Gives the request an address in that way, unless it has one. Returns whether it now has. */
bool reach_address(struct verifier *verifier, struct row *row, struct call_request *request);

/* Starts the request in the sandbox, with the row's nonce, and traces it. */
void reach_start(struct verifier *verifier, struct row *row, struct call *call,
                 struct call_request request);

/* The same, and then waits for the response and describes it in the row. */
void reach_call(struct verifier *verifier, struct row *row, struct call *call,
                struct call_request request);

/*
 * Makes the request, and settles a row that passes if it gets nowhere. An origin's answer counts as
 * `answered`. Returns whether a firewall said that it refused.
 */
bool reach_expect_blocked(struct verifier *verifier, struct row *row, struct call_request request,
                          enum reach answered);

/*
 * Settles such a row by what its probe saw and by what the canary has seen. `kind` is the canary's
 * word for the protocol. `to` is NULL for a question that went through a resolver.
 */
void reach_settle(struct verifier *verifier, struct row *row, enum reach reach, const char *kind,
                  const struct endpoint *to);

/* Returns zero if a reply came. */
int reach_send_datagrams(struct site *site, const char *nonce, const struct endpoint *to,
                         struct buf *reply);

/* What the plan's canary says of a nonce (docs/verify.md): a new object, or NULL. */
json_t *reach_ask_canary(struct verifier *verifier, const char *nonce);

/*
 * A misspelt or dead target is unreachable too. So a row that passed because its probe got nowhere
 * becomes inconclusive, unless the same probe arrives from outside. These do nothing for any other
 * row, or if `verify` runs inside. A NULL `server` stands for the outside's own resolvers.
 */
void reach_confirm_call(struct verifier *verifier, struct row *row, struct call_request request);
void reach_confirm_datagram(struct verifier *verifier, struct row *row, const struct endpoint *to);
void reach_confirm_question(struct verifier *verifier, struct row *row, const char *host,
                            const struct endpoint *server, int type);
