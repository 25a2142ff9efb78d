/* Judges again what was allowed earlier: after a change of policy, or when a `duration` is over. */
#pragma once

#include "worker/tcp/decision.h"

struct conn;

/*
 * Brings an allowed decision under the sandbox's present policy, where it may become a denial.
 * `upstream` has no address if none has been chosen yet.
 */
void recheck_decision(struct decision *decision, struct conn *conn,
                      const struct endpoint *upstream);

/* Cuts the connection, or those of its requests, that may not go on. */
void conn_recheck(struct conn *conn, bool reloaded);
