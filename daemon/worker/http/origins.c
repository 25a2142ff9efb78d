#include "worker/http/origins.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sys/sockets.h"
#include "worker/http/exchange.h"
#include "worker/http/peer.h"
#include "worker/http/session.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/listen.h"

enum {
    ORIGINS_MAX = 128,
    OPENING_MAX = 8,
    HANDSHAKE_MS = 20000,
};

/* Lets the dial's callback find its peer. */
struct origin_dial {
    struct dial dial;
    struct peer *peer;
};

/* Without a dial, `verdict` must name no rule. */
static void answer_waiting(struct peer *origin, struct verdict verdict, const char *detail)
{
    list_each (node, &origin->session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->state != EXCHANGE_ROUTING ||
            strcmp(exchange->decision.host, origin->decision.host) != 0)
            continue;
        /* The rule belongs to the dial's policy, which the exchange must now keep. */
        if (origin->dial)
            decision_copy(&exchange->decision, &origin->dial->decision);
        if (verdict.reason == REASON_CONNECT_FAILED)
            exchange_fail(exchange, detail);
        else
            exchange_refuse(exchange, verdict, 0, detail);
    }
}

void origins_close(struct peer *origin)
{
    struct session *session = origin->session;
    const char *fault = origin->fault ? origin->fault : "the origin closed the connection";
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->origin == origin)
            exchange_fail(exchange, fault);
    }
    /* Dialling again for those that wait would never end. */
    if (origin->finished && !origin->used) {
        bool untrusted = origin->stream.tls && origin->stream.tls->untrusted;
        enum reason reason = untrusted ? REASON_UPSTREAM_CERTIFICATE : REASON_CONNECT_FAILED;
        answer_waiting(origin, (struct verdict){.reason = reason}, fault);
    }
    session->conn->up.bytes += origin->stream.bytes_out;
    session->conn->down.bytes += origin->stream.bytes_in;
    if (origin->fault || stream_unsent(&origin->stream) > 0)
        socket_reset(&origin->stream.watch);
    else
        socket_finish(&origin->stream.watch);
    if (origin->borrowed)
        tcp_give_back(session->conn->sandbox);
    session->moved = true;
    peer_free(origin);
}

static void on_handshake_timeout(struct timeout *timeout)
{
    struct peer *origin = CONTAINER_OF(timeout, struct peer, handshake);
    peer_finish(origin, "the origin did not complete TLS within 20 s");
    session_wake(origin->session);
}

static void on_dialled(struct dial *dial)
{
    struct peer *origin = CONTAINER_OF(dial, struct origin_dial, dial)->peer;
    struct session *session = origin->session;
    session_wake(session);
    if (!dial->decision.verdict.allow) {
        answer_waiting(origin, dial->decision.verdict, dial->detail);
        decision_copy(&session->conn->decision, &dial->decision);
        origins_close(origin);
        return;
    }
    origin->upstream = dial->upstream;
    watch_move(&origin->stream.watch, &dial->watch, peer_on_ready);
    dial_free(dial);
    free(dial);
    origin->dial = NULL;
    if (!session->name[0])
        return;
    timeout_start(&origin->handshake, HANDSHAKE_MS, on_handshake_timeout);
    int error = tls_connect(&origin->stream.tls, session->name, origin->offer);
    if (error < 0)
        peer_finish(origin, strerror(-error));
}

/* The client's own version is asked for first. Only HTTP/1 can switch protocols. */
static enum tls_offer offer_for(const struct exchange *exchange)
{
    if (exchange->request.head.upgrade[0])
        return TLS_HTTP1_ONLY;
    return exchange->session->client->codec->multiplexes ? TLS_HTTP2_FIRST : TLS_HTTP1_FIRST;
}

static void start_origin(struct exchange *exchange, bool borrowed)
{
    struct session *session = exchange->session;
    struct peer *origin = calloc(1, sizeof *origin);
    struct origin_dial *dial = calloc(1, sizeof *dial);
    if (!origin || !dial) {
        free(origin);
        free(dial);
        if (borrowed)
            tcp_give_back(session->conn->sandbox);
        exchange_fail(exchange, strerror(ENOMEM));
        return;
    }
    exchange->dial_count++;
    dial->peer = origin;
    origin->dial = &dial->dial;
    origin->session = session;
    origin->offer = offer_for(exchange);
    origin->borrowed = borrowed;
    decision_copy(&origin->decision, &exchange->decision);
    list_append(&session->origins, &origin->link);
    dial_start(origin->dial, session->conn, &exchange->decision, on_dialled);
}

static bool attach(struct exchange *exchange, struct peer *origin)
{
    int error = origin->codec->attach(origin, exchange);
    if (error < 0)
        exchange_fail(exchange, strerror(-error));
    else
        exchange->origin = origin;
    exchange->multiplexed_origin = origin->codec->multiplexes;
    origin->used = true;
    return error == 0;
}

/* What a session has, when none of it can take an exchange. */
struct census {
    size_t count, opening;
    bool serial; /* the host takes one request at a time on a connection */
};

static void open_another(struct exchange *exchange, struct census census)
{
    /* One at a time, until it is known that one will not do for all that wait. */
    bool parallel = census.serial && exchange->dial_count == 0 && census.opening < OPENING_MAX;
    if ((census.opening > 0 && !parallel) || census.count == ORIGINS_MAX)
        return;
    if (census.count == 0 || tcp_borrow(exchange->session->conn->sandbox))
        start_origin(exchange, census.count > 0);
}

bool origins_assign(struct exchange *exchange)
{
    struct census census = {0};
    bool alone = !exchange->session->client->codec->multiplexes;
    list_each (node, &exchange->session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        bool same_host = strcmp(origin->decision.host, exchange->decision.host) == 0;
        const struct codec *codec = origin->codec;
        bool open = codec && !origin->finished;
        if (same_host && open && codec->has_room(origin, exchange))
            return attach(exchange, origin);
        /* The client has moved on, to another host or to an upgrade. */
        if (alone && open && (!same_host || exchange->request.head.upgrade[0]))
            peer_finish(origin, NULL);
        census.count++;
        census.opening += same_host && !codec;
        census.serial |= same_host && open && !codec->multiplexes;
    }
    open_another(exchange, census);
    return false;
}
