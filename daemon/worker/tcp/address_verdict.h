/*
 * Judges a connection by its destination alone: by an address rule, or by a `protocol: tcp` rule
 * whose name the sandbox was given that address for, or that resolves to it.
 */
#pragma once

#include "worker/dns/resolver.h"
#include "worker/tcp/decision.h"

struct conn;

/* Zeroed before use. */
struct shortcut {
    struct decision bare; /* the result */

    struct conn *conn;
    void (*on_done)(struct shortcut *shortcut);
    struct lookup lookup;
    const char *candidate;
    size_t cursor;
};

/* Returns true if `bare` is ready now. Otherwise `on_done` is called when it is. */
bool address_verdict_find(struct shortcut *shortcut, struct conn *conn,
                          void (*on_done)(struct shortcut *shortcut));

/* The same without any lookup, for a connection that is under way. `host` may be empty. */
void address_verdict_recall(struct decision *bare, const struct conn *conn, const char *host);

/* Brings `bare` under the sandbox's present policy. */
void address_verdict_renew(struct decision *bare, const struct conn *conn);

void address_verdict_free(struct shortcut *shortcut);
