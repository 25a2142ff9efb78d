/*
 * Takes an allowed decision to a connected socket: resolve the name, keep the permitted addresses,
 * compare with the original destination, log, connect. This is the only place that dials for a
 * workload, and it never dials before the `connect` record is written.
 */
#pragma once

#include "audit/audit.h"
#include "sys/loop.h"
#include "worker/dns/resolver.h"
#include "worker/tcp/decision.h"

enum {
    DIAL_CANDIDATES_MAX = 8
};

struct conn;

/* Zeroed before use. */
struct dial {
    /* When `on_done` is called: `decision.verdict` allows and `watch` is connected, or it says why
     * not. */
    struct decision decision;
    struct watch watch;
    struct endpoint upstream; /* the last address that was tried or refused */
    const char *detail;

    struct conn *conn;
    struct decision first; /* as the dial began: the grounds on which candidates were chosen */
    void (*on_done)(struct dial *dial);
    struct addr candidates[DIAL_CANDIDATES_MAX];
    size_t candidate_count, tried_count;
    unsigned families_asked;
    struct verdict failure; /* what to report when the candidates run out */
    struct lookup lookup;
    struct audit_wait logged;
    struct timeout timeout;
    struct task report;
};

/* Calls `on_done` once, never before it returns. */
void dial_start(struct dial *dial, struct conn *conn, const struct decision *decision,
                void (*on_done)(struct dial *dial));

/* Stops a dial in any state, and leaves it zeroed. */
void dial_free(struct dial *dial);
