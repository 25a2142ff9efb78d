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

#include "worker/tcp/conn.h"

struct session {
    struct conn *conn;
    char resolved[NAME_SIZE]; /* as in struct connection_facts */
    char name[NAME_SIZE];     /* that TLS is served and verified for; empty in the clear */
    bool by_address; /* the ClientHello had no SNI, so `name` is the destination's address */
    struct peer *client;
    struct list origins;   /* of peers */
    struct list exchanges; /* oldest first */
    bool moved;            /* something changed in this round of the pump */
    bool awaiting_head;
    struct task task;
    struct timeout timeout;
};

extern const struct conn_handler session_handler;

/* The host that the ClientHello named; empty if there is none. */
static inline const char *session_sni(const struct session *session)
{
    return session->by_address ? "" : session->name;
}

/* For a fault of the client's that belongs to no one request. */
void session_log_denial(struct session *session, enum reason reason, const char *detail);

/* Has the pump run later in this turn. */
void session_wake(struct session *session);
