/*
 * One TCP connection from a sandbox. It passes through these owners, in this order:
 *
 *   opening.c   reads the name, judges it and dials; nothing is forwarded
 *   relay.c     moves bytes untouched, or
 *   inspect/    parses HTTP, in the clear or inside TLS, and judges each request
 *   conn.c      lingers, so that a refusal is read before the connection goes
 *
 * Every path ends in conn_close(). It and the other functions that end a connection may free it at
 * once: their callers must return without touching it again.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "audit/audit.h"
#include "sys/loop.h"
#include "worker/owner/owner.h"
#include "worker/sandbox/sandbox.h"
#include "worker/tcp/decision.h"
#include "worker/tcp/memory_account.h"
#include "worker/tcp/relay.h"

/* How long a client has to name a host. */
enum {
    CONN_NAMING_MS = 10000
};

struct conn {
    struct list link; /* in the tcp's list */
    struct sandbox *sandbox;
    struct owner *owner; /* a reference, or NULL */
    uint64_t id;
    struct endpoint destination, upstream;
    struct decision decision;
    char *said;      /* the name in its hello, where the decision is not for that name */
    bool unread;     /* no name was looked for, and it may be TLS or HTTP */
    bool let_out;    /* a `connect` record allowed it, so a `close` record is owed */
    unsigned status; /* of the last HTTP response */

    struct weight weight;
    struct quota_slot *slots;
    struct quota_usage usage; /* unless each request has its own */

    struct watch client, origin;
    struct half up, down;
    struct task task;
    struct timeout timeout;
    struct opening *opening; /* until no more of the client's bytes need reading */
    struct session *session; /* for HTTP */
};

/* Takes `fd`, adds the connection to `conns` and starts it. */
void conn_open(struct sandbox *sandbox, struct list *conns, int fd,
               const struct endpoint *destination, struct owner *owner);

/* Starts a record about the connection, as judged by `decision`. */
struct audit_record conn_record(const struct conn *conn, enum audit_event event,
                                const struct decision *decision);

static inline struct quota_subject conn_subject(struct conn *conn, const struct decision *decision)
{
    return (struct quota_subject){conn->sandbox, decision->verdict.rule, &conn->slots};
}

/* With a reason, or a `detail` of what broke, both peers get a reset. */
void conn_close(struct conn *conn, enum reason reason, const char *detail);

/* Sends the client what is in `down.pending` and a FIN, and closes once it has had them. */
void conn_linger(struct conn *conn);

struct uploads;
void conn_count_upload(const struct conn *conn, struct uploads *uploads);

/* As its sandbox ends. The kernel still delivers what had ended in good order; the rest is cut. */
void conn_abandon(struct conn *conn);

/* Logs the denial in `conn->decision`, and resets both peers. */
void conn_cut(struct conn *conn, const char *detail);

/* Logs the denial in `conn->decision`, and tells the client in its protocol. */
void conn_refuse(struct conn *conn, const char *detail);
