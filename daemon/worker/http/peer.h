/*
 * One end of a session: the client, or a connection to an origin, and the protocol that it speaks.
 * It has no codec until it is connected and any TLS handshake is over.
 */
#pragma once

#include "worker/http/exchange.h"
#include "worker/http/stream.h"
#include "worker/tcp/dial.h"

struct codec {
    bool multiplexes;

    /* Parses what has arrived and writes what is ready. Sets `session->moved` if it did either. */
    void (*advance)(struct peer *peer);

    /* Of an origin: whether it can take this exchange now, and the taking of it. */
    bool (*has_room)(const struct peer *peer, const struct exchange *exchange);
    int (*attach)(struct peer *peer, struct exchange *exchange);

    /* The exchange is going away, finished or not. */
    void (*detach)(struct peer *peer, struct exchange *exchange);
    void (*free)(struct peer *peer);

    /* The bytes that it holds besides the stream and the exchanges. May be NULL. */
    size_t (*memory)(const struct peer *peer);
};

struct peer {
    struct list link; /* in the session's origins */
    struct session *session;
    struct stream stream;
    const struct codec *codec;
    void *state; /* the codec's */

    /* The codec sets these, and the pump acts on them once the stream is written. */
    bool finished;
    const char *fault; /* with `finished`: close with a reset */

    /* Of an origin: */
    struct dial *dial; /* until it is connected */
    struct timeout handshake;
    enum tls_offer offer;
    struct decision decision; /* that allowed its dial */
    struct endpoint upstream;
    const struct proxy_server *forwarder; /* if its socket leads to a proxy, and is no tunnel */
    bool borrowed;                        /* from the sandbox's share of connections */
    bool used;                            /* it has taken an exchange */
    bool reused;                          /* it has given a whole response */
    bool is_personal;                     /* it may be logged in as the client's user */
    bool is_inherited;  /* from another session, and it has not answered this one yet */
    struct peer *spare; /* an open connection that takes this one's place once the dial is logged */
};

/* Each gives the peer a codec. After a failure the peer can only be freed. */
int http1_client_open(struct peer *peer);
int http1_origin_open(struct peer *peer);
int http2_client_open(struct peer *peer);
int http2_origin_open(struct peer *peer);

/* Reads, lets the codec work, and writes. */
void peer_advance(struct peer *peer);

/* Ends the peer; `fault` is NULL if that is in good order. The first call counts. */
void peer_finish(struct peer *peer, const char *fault);

size_t peer_memory(const struct peer *peer);

/* The callback for a peer's watch. */
void peer_on_ready(struct watch *watch);
void peer_free(struct peer *peer);
