/*
 * Takes a decision that allows to a connected socket, in two steps.
 *
 *   1. Choose: resolve the host, keep the addresses that its rule permits, and check that the
 *      client aimed at one of the host's.
 *   2. Connect: for each address in turn, write the `connect` record, and only then start the
 *      transport.
 */
#pragma once

#include "worker/dns/resolver.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/transport.h"

enum {
    DIAL_ADDRESSES_PER_FAMILY = 4
};

/* Zeroed before use. */
struct dial {
    struct conn *conn;
    struct decision decision;   /* replaced by a denial if the dial fails */
    struct transport transport; /* connected if it does not */
    struct endpoint upstream;   /* the last address that was tried or refused */
    void (*on_done)(struct dial *dial);
    void *context; /* the caller's */

    struct addr candidates[2 * DIAL_ADDRESSES_PER_FAMILY];
    size_t candidate_count, tried_count;
    unsigned families_asked;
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
