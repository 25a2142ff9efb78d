/* A session's connections to origins. Each serves one client connection at a time (reuse.h). */
#pragma once

#include "worker/http/peer.h"

/*
 * Attaches the exchange to a connection to its host, or starts one and returns false. If that
 * fails, every exchange that waits for it is answered.
 */
bool origins_assign(struct exchange *exchange);

/* Closes the connection if the present policy would not let it be dialled. */
void origins_recheck(struct peer *origin);

/* Fails the exchanges that are still attached, and frees the peer. */
void origins_close(struct peer *origin);
