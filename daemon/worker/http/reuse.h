/*
 * What one inspected connection leaves to the next ones of its sandbox, and never to another's:
 * TLS sessions with origins, and for a few seconds the connections themselves.
 */
#pragma once

#include "worker/http/peer.h"

/* Takes the ticket that the origin's TLS has just got. The second borrows one, or returns NULL. */
void reuse_keep_ticket(struct peer *origin);
const SSL_SESSION *reuse_find_ticket(const struct peer *origin);

/* Takes an origin with no exchange out of its session, if another could use it. */
bool reuse_park(struct peer *origin);

/* One that was verified for the name of `wanted` at that address, or NULL. It has no session. */
struct peer *reuse_take(const struct peer *wanted, const struct endpoint *upstream);

/* Resets the connections. */
void reuse_forget(struct sandbox *sandbox);
