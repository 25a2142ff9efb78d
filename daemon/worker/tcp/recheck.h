/* Judges again what was allowed earlier: after a change of policy, or when a `duration` is over. */
#pragma once

#include "worker/tcp/decision.h"

struct conn;

/*
 * Brings an allowed route under the sandbox's present policy, where it may become a denial.
 * `upstream` has no address if none has been chosen yet.
 */
void review_route(struct route *route, struct conn *conn, const struct endpoint *upstream);

/* Cuts the connection, or those of its requests, that may not go on. */
void review_conn(struct conn *conn, bool reloaded);
