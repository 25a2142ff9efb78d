/* A sandbox's TCP listeners and the connections that they accept. */
#pragma once

#include <stddef.h>

#include "worker/sandbox/sandbox.h"

/* Sets sandbox->tcp. Takes the listeners: non-blocking, tuned, and at most one a family. */
int tcp_open(struct sandbox *sandbox, const int *listeners, size_t count);

/* Cuts and logs every connection. */
void tcp_cut(struct sandbox *sandbox);

/* Cuts them too. Does nothing if the sandbox has no tcp. */
void tcp_close(struct sandbox *sandbox);

/*
 * After `sandbox->policy` has been replaced. By the time it returns, what the new policy forbids is
 * cut, and no request waits for approval.
 */
void tcp_recheck(struct sandbox *sandbox);

/* Cuts what passes unread to `address`, which has turned out to be a restricted host's. */
void tcp_recheck_address(struct sandbox *sandbox, const struct addr *address);

/* Cuts what is past its `duration`. */
void tcp_expire(struct sandbox *sandbox);

struct uploads {
    size_t count;   /* connections that hold bytes which an origin is yet to get */
    size_t open;    /* others whose client may send more */
    uint64_t bytes; /* changes while any of them makes progress */
};

/* Adds the sandbox's. It first accepts the connections that wait, so that they count too. */
void tcp_count_uploads(struct sandbox *sandbox, struct uploads *uploads);

size_t tcp_connection_count(const struct sandbox *sandbox);

struct tcp_totals {
    size_t sandboxes, connections, borrowed, capacity;
};

struct tcp_totals tcp_totals(void);

/* A place for one more socket to an origin, out of the sandbox's share of connections. */
bool tcp_borrow(struct sandbox *sandbox);
void tcp_give_back(struct sandbox *sandbox);

/* For conn.c: a connection came or went. */
void tcp_count(struct sandbox *sandbox, int change);
