/*
 * The verdict on a TCP connection, or on one request in it. The worker and `postern check` both get
 * theirs from connection_judge(), which alone says how rules for addresses and for names combine:
 *
 *   1. The destination. A denied address is final. Otherwise an address rule may allow it, or else
 *      a `protocol: tcp` rule for a name that has this address.
 *   2. The name that the client gave. A denied name is final. Otherwise the name's rules decide,
 *      unless step 1 allowed the connection and they neither restrict nor limit it.
 *   3. The request, by the rules for the name.
 *
 * Under `mode: ask`, a person's answer stands in for the missing rule of that one host and port.
 */
#pragma once

#include "policy/policy.h"

/* What is known of a connection. Names are canonical, and empty where there is none. */
struct connection_facts {
    struct policy *policy;
    struct own_network own;
    struct endpoint destination; /* `check` may know only the port */
    const char *resolved;        /* a name that is known to have the destination's address */
    enum protocol protocol;
    const char *name; /* the SNI, or in the clear the Host */
    bool ech;
    const struct http_head *request; /* NULL to judge the connection alone */
    const char *asked; /* a host that a person was asked about for this connection; may be NULL */
    bool approved;

    /* Steps through the names that the sandbox was given `address` for. May be NULL. */
    const char *(*next_host)(const void *context, const struct addr *address, const void **cursor);
    const void *context;
};

/*
 * A verdict with its grounds. It is immutable: only connection.c writes its members, and it is
 * replaced whole with decision_store(). A zeroed decision denies.
 */
struct decision {
    struct policy *policy; /* owns the verdict's rule */
    struct verdict verdict;
    const char *detail;   /* for a denial, a constant clause that adds to the reason; or NULL */
    bool nameless;        /* the client named no host */
    char host[NAME_SIZE]; /* the name to dial; empty if the destination itself is dialled */
};

/* A decision that is returned borrows its policy. One that is stored holds a reference. */
void decision_store(struct decision *slot, struct decision decision);
void decision_clear(struct decision *slot);

/* `decision` as it is after a later step, such as a limit or the dial, has refused it. */
struct decision decision_denied(const struct decision *decision, struct verdict denial,
                                const char *detail);

/* Whether a rule allows it, and not merely observe mode or an approval. */
bool verdict_allows_by_rule(struct verdict verdict);

/* The rule whose `ask` and body keys apply. What is only observed has just a rule's `addresses`. */
static inline const struct rule *verdict_request_rule(struct verdict verdict)
{
    return verdict.reason == REASON_OBSERVED ? NULL : verdict.rule;
}

/* Whether it denies for a cause of its own, and not merely because no rule allows it. */
bool verdict_forbids(struct verdict verdict);

struct decision connection_judge(const struct connection_facts *facts);

/*
 * The verdict on UDP to `facts->destination`, by the rules for its address and then for the names
 * that the sandbox was last given that address for. The decision has such a name even if it denies.
 */
struct decision connection_judge_datagram(const struct connection_facts *facts);

/* Whether no name could change `nameless`, the decision for a connection that gave none. */
bool connection_skips_name(const struct decision *nameless, uint16_t port);

/* May `upstream` be dialled for a decision that allows? */
struct verdict connection_judge_upstream(const struct decision *decision,
                                         const struct endpoint *upstream, struct own_network own);

/*
 * Judges a live connection under a new policy. `facts->resolved` is the host that it was dialled
 * for, and `upstream` has no address until one is chosen. With `unread`, the client may have given
 * a name that nobody looked for.
 */
struct decision connection_rejudge(const struct connection_facts *facts,
                                   const struct endpoint *upstream, bool unread);
