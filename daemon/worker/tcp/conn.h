/*
 * One TCP connection from a sandbox. Its state says which file drives it, and what it may do:
 *
 *   ACCEPTED   sniff.h    Judged by its destination, which may take lookups. Nothing is read,
 *                         except at a company proxy's port (proxy_client.h). It may wait here
 *                         for a person to approve its host (ask.h).
 *   SNIFFING   sniff.c    The client's first bytes are read for a name. Nothing is dialled.
 *   DIALLING   dial.c     Allowed. Each address is logged and then dialled. Nothing is read.
 *   RELAYING   relay.c    Allowed and logged. The only state in which bytes pass unparsed.
 *   HTTP       http/      Each request is judged, logged and sent on by itself.
 *   LINGERING  conn.c     No origin is left. The client gets its last bytes, such as a refusal.
 *
 *   ACCEPTED --> SNIFFING --> DIALLING --> RELAYING
 *       '------------------------^
 *
 * ACCEPTED skips SNIFFING where no name could change the verdict. SNIFFING, DIALLING and RELAYING
 * can each lead to HTTP, since the need to read requests may show late. Those four can lead to
 * LINGERING. conn_enter() asserts this.
 *
 * Every state can end in conn_close(). It and the other functions that end a connection may free it
 * at once, so their callers must return without touching it again.
 */
#pragma once

#include "audit/audit.h"
#include "policy/connection.h"
#include "sys/loop.h"
#include "worker/owner/owner.h"
#include "worker/quota/quota.h"
#include "worker/sandbox/sandbox.h"
#include "worker/tcp/relay.h"

#define CONN_POLICY_CHANGED "the policy changed"

enum {
    CONN_NAME_TIMEOUT_MS = 10000, /* for the client to name a host */
    CONN_POOLED_MS = 60000,       /* the same, for a silent one that may be in a pool */
};

enum conn_state {
    CONN_ACCEPTED,
    CONN_SNIFFING,
    CONN_DIALLING,
    CONN_RELAYING,
    CONN_HTTP,
    CONN_LINGERING,
};

struct conn {
    struct list link; /* in the sandbox's list */
    struct sandbox *sandbox;
    struct owner *owner; /* a reference, or NULL */
    uint64_t id;
    enum conn_state state;
    enum protocol protocol;
    struct endpoint destination, upstream;
    struct decision decision; /* in HTTP, the latest request's; it is then only for the log */
    char *sni;                /* NULL unless it differs from the decision's host */
    char *short_sni;          /* NULL unless the SNI was short for the name that is judged */
    bool ech;
    bool unread;          /* no name was looked for, and it may be TLS or HTTP */
    bool dial_logged;     /* a `connect` record allowed it, so a `close` record is owed */
    bool offers_http;     /* its ClientHello does, by ALPN */
    bool addressed_proxy; /* the destination is a target that the client named to a proxy */
    bool single_request;  /* that target was its first request's, so it may make no other */
    unsigned status;      /* of the last HTTP response */

    struct list memory_link; /* memory_account.c's */
    size_t memory_bytes;
    struct quota_slot *slots;
    struct quota_usage usage; /* unless each request has its own */

    struct watch client, origin;
    struct half up, down;
    struct task task;
    struct timeout timeout;
    struct sniff *sniff;               /* until no more of the client's bytes need judging */
    struct session *session;           /* in HTTP */
    struct proxy_client *proxy_client; /* in ACCEPTED, at a proxy's port */
    struct conn_ask *ask;              /* if a person is, or was, asked about its host */
};

/* What `run` waits for when its command has exited. */
struct uploads {
    size_t count;   /* connections that hold bytes which an origin is yet to get */
    size_t open;    /* others whose client may send more */
    uint64_t bytes; /* changes while any of them makes progress */
};

/* What drives the HTTP state. http/ builds on tcp/, so the worker passes this to tcp_open(). */
struct conn_handler {
    /*
     * Sets `conn->session` and takes the client's watch. `received` is all that the client has
     * sent. The names are those of struct connection_facts.
     */
    int (*start)(struct conn *conn, const char *resolved, const char *sni,
                 const struct buf *received);

    /* The session's part of conn_recheck(), conn_count_upload() and conn_abandon(). */
    void (*recheck)(struct session *session, bool reloaded);
    void (*count_upload)(struct session *session, struct uploads *uploads);
    void (*finish_uploads)(struct session *session);

    /* Gives the client's watch back. `cut` resets the origins, which drops what is unsent. */
    void (*free)(struct session *session, bool cut);
};

void conn_start_numbers(unsigned slot);

/* Takes `fd` and a descriptors_take(), adds the connection to `conns` and starts it. */
void conn_open(struct sandbox *sandbox, struct list *conns, int fd,
               const struct endpoint *destination, struct owner *owner);

void conn_enter(struct conn *conn, enum conn_state state);

/* connection_judge() under the sandbox's present policy. */
struct decision conn_judge(const struct conn *conn, const char *resolved, const char *name,
                           const struct http_head *request);

/* connection_rejudge() for a decision that allows; or that decision, if its policy still holds. */
struct decision conn_rejudge(const struct conn *conn, const struct decision *decision,
                             const struct endpoint *upstream);

/* Replaces the connection's decision with one that was made for `sni`, which may be empty. */
void conn_decide(struct conn *conn, struct decision decision, const char *sni);

/*
 * Judges a live connection again, and cuts it, or those of its requests, that may not go on. It is
 * called when the policy is `reloaded`, a `duration` ends, or a restricted host gains an address.
 */
void conn_recheck(struct conn *conn, bool reloaded);

/* Starts a record about the connection, with the verdict and host of `decision`. */
struct audit_record conn_record(const struct conn *conn, enum audit_event event,
                                const struct decision *decision);

static inline struct quota_subject conn_subject(struct conn *conn, const struct decision *decision)
{
    return (struct quota_subject){conn->sandbox, decision->verdict.rule, &conn->slots};
}

void conn_count_upload(const struct conn *conn, struct uploads *uploads);

/* With a reason, or a `detail` of what broke, both peers get a reset. */
void conn_close(struct conn *conn, enum reason reason, const char *detail);

/* Sends the client what is in `down.pending` and a FIN, and closes once it has had them. */
void conn_linger(struct conn *conn);

/* When its sandbox ends. The kernel still delivers what ended in good order; the rest is cut. */
void conn_abandon(struct conn *conn);

/* Each logs the denial. The first resets both peers, and the second tells a TLS client why. */
void conn_cut(struct conn *conn, struct verdict denial, const char *detail);
void conn_refuse(struct conn *conn, struct verdict denial, const char *detail);

/*
 * Whether a silent client may be keeping the connection for a later request. Any other is more
 * likely waiting for a server's greeting, and is better refused soon.
 */
bool conn_may_be_pooled(const struct conn *conn);

/* Counts a stream against its budgets, or else refuses it and returns false. */
bool conn_admit(struct conn *conn);

/* The client's callback during a lookup or a dial, when its bytes stay in the kernel. */
void conn_on_client_waiting(struct watch *client);
