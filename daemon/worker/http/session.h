/*
 * A connection whose HTTP is read request by request.
 *
 *   client peer --> exchange: request --> origin peer
 *               <--           response <--
 *
 * Peers parse into an exchange's messages and write from them; they never call each other. One
 * function, the pump, gives every peer and exchange a turn until nothing moves, and is the only
 * place where the session ends. A peer stops reading while the message that it fills is full.
 */
#pragma once

#include "base/buf.h"
#include "sys/loop.h"
#include "wire/hello.h"
#include "worker/tcp/decision.h"

struct conn;
struct peer;
struct uploads;

struct session {
    struct conn *conn;
    struct decision bare; /* what the connection may do without a name */
    char name[NAME_SIZE]; /* from the ClientHello; empty in the clear */
    bool by_address;      /* that had none, so `name` is the destination's address */
    bool ech;
    struct peer *client;
    struct list origins;   /* of peers */
    struct list exchanges; /* oldest first */
    bool moved;            /* something changed in this round of the pump */
    bool awaiting_head;
    struct task task;
    struct timeout timeout;
};

/*
 * Takes over the client's watch, and starts later in this turn. `received` is what the client has
 * sent so far, and `hello` is NULL unless that is TLS.
 */
int session_start(struct conn *conn, const struct decision *bare, const struct hello *hello,
                  const struct buf *received);

static inline enum protocol session_protocol(const struct session *session)
{
    return session->name[0] ? PROTOCOL_TLS : PROTOCOL_HTTP;
}

/* The host that the ClientHello named; empty if there is none. */
static inline const char *session_sni(const struct session *session)
{
    return session->by_address ? "" : session->name;
}

/* For a fault of the client's that belongs to no one request. */
void session_log_denial(struct session *session, enum reason reason, const char *detail);

/* Has the pump run later in this turn. */
void session_wake(struct session *session);

/* The parts of conn_count_upload() and conn_abandon() for a session. */
void session_count_upload(struct session *session, struct uploads *uploads);
void session_finish_uploads(struct session *session);

/*
 * Gives the client's watch back. `cut` resets the origins, so that the kernel drops what it has yet
 * to send them. Does nothing if the connection has no session.
 */
void session_free(struct conn *conn, bool cut);
