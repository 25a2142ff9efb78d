/*
 * A workload that is set to use the company proxy itself. postern answers in the proxy's place:
 * the target of a CONNECT, or of a request in absolute form, becomes the connection's destination,
 * and the connection is then judged like any other, the name inside a tunnel included.
 *
 * This is the first part of the ACCEPTED state, for connections to a proxy's port. It only peeks,
 * and takes nothing from the client but the head of a CONNECT.
 */
#pragma once

#include "worker/tcp/conn.h"

/*
 * Calls `on_done` or ends the connection, perhaps before it returns. `host` is the name that the
 * new destination was resolved from, or empty, and lasts until proxy_client_free().
 */
void proxy_client_start(struct conn *conn, void (*on_done)(struct conn *conn, const char *host));

/* Does nothing unless `conn->proxy_client` is set. */
void proxy_client_free(struct conn *conn);
