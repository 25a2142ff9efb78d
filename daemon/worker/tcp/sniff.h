/*
 * The start of a connection: find out what it is for, judge that, and dial.
 *
 * The client's bytes are held here until they are judged. That can go on after the relay has
 * started, in two cases: a second ClientHello may follow the first, and a connection that was
 * allowed unread may yet name a host that a rule forbids.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct conn;

/* Takes `fd`. It may close the connection before returning. */
void sniff_start(struct conn *conn, int fd);

/*
 * For the relay, while `conn->opening` is set. What may pass is added to `conn->up.pending`.
 * Returns false if the connection was ended or handed to another owner.
 */
bool sniff_screen_client(struct conn *conn, const uint8_t *data, size_t size);
void sniff_see_origin(struct conn *conn, const uint8_t *data, size_t size);

/* Tells memory_account_set() what a connection holds that has no session. */
void sniff_weigh(struct conn *conn);

/* Does nothing if the connection has no opening. */
void sniff_free(struct conn *conn);
