/*
 * The start of a connection: judge its destination, read the name that the client gives, judge
 * that, and dial or hand the connection to HTTP.
 *
 * The client's bytes stay here until they are judged. That can go on after the relay has started,
 * in two cases: a second ClientHello may follow the first, and a connection that was dialled before
 * its client spoke may yet name a host that a rule forbids.
 */
#pragma once

#include "worker/tcp/conn.h"

/* Takes `fd`. It may close the connection before returning. */
void sniff_start(struct conn *conn, int fd);

/*
 * For the relay, while `conn->sniff` is set. What may pass is added to `conn->up.pending`. Returns
 * false if the connection has ended or left its state.
 */
bool sniff_screen_client(struct conn *conn, const uint8_t *data, size_t size);
bool sniff_screen_client_end(struct conn *conn);
void sniff_scan_origin(struct conn *conn, const uint8_t *data, size_t size);

/* Reports the memory of a connection that has no session to memory_account_set(). */
void sniff_account_memory(struct conn *conn);

/* Does nothing unless `conn->sniff` is set. */
void sniff_free(struct conn *conn);
