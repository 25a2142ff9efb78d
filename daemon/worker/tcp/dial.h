/*
 * Takes a decision that allows to a connected socket, in two steps.
 *
 *   1. Choose: resolve the host, keep the addresses that its rule permits, and check that the
 *      client aimed at one of the host's.
 *   2. Connect: race those addresses as RFC 8305 describes. For each, write the `connect` record,
 *      and only then start its transport, directly or through the company proxy.
 */
#pragma once

#include "worker/dns/resolver.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/proxy_tunnel.h"

enum {
    DIAL_ADDRESSES_PER_FAMILY = 4
};

struct dial_attempt {
    struct dial *dial; /* NULL unless its transport is under way */
    struct transport transport;
    struct proxy_tunnel *tunnel;
};

/* Zeroed before use. */
struct dial {
    bool may_forward; /* set by the caller: it can send its request to a proxy, without a tunnel */
    void *context;    /* the caller's */

    /* Set by the caller, or NULL. If it has a connection to `upstream` open, none is made. */
    bool (*claim_open)(struct dial *dial);

    struct conn *conn;
    struct decision decision; /* replaced by a denial if the dial fails */
    struct watch watch;       /* connected if it does not; the caller moves it */
    struct endpoint
        upstream; /* that won, or else the last that failed; zero for a proxy's choice */
    const struct proxy_server *forwarder; /* if `watch` leads to a proxy, and is no tunnel */
    void (*on_done)(struct dial *dial);

    /*
     * The candidates that were tried come first, and each has the attempt of the same index. A name
     * that the proxy resolves has one candidate, with no address.
     */
    struct addr candidates[2 * DIAL_ADDRESSES_PER_FAMILY];
    struct dial_attempt attempts[2 * DIAL_ADDRESSES_PER_FAMILY];
    size_t candidate_count, tried_count, running_count;
    unsigned families_asked;
    int silent_family; /* of the host, lately; zero for none */
    bool resolving, logging, is_open;
    bool leading;           /* the last attempt still has its head start */
    struct verdict failure; /* what to report when the candidates run out */
    const char *failure_detail;
    struct lookup lookup;
    struct audit_wait logged;
    struct timeout timeout;
    struct task report;
};

/* Calls `on_done` once, never before it returns. */
void dial_start(struct dial *dial, struct conn *conn, const struct decision *decision,
                void (*on_done)(struct dial *dial));

/* Stops a dial in any state. */
void dial_free(struct dial *dial);
