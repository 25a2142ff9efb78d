#include "worker/http/origins.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "sys/sockets.h"
#include "worker/http/forward.h"
#include "worker/http/reuse.h"
#include "worker/sandbox/descriptors.h"

enum {
    ORIGINS_MAX = 128,
    CONNECTING_MAX = 8,
    HANDSHAKE_MS = 20000,
};

/* Without a dial, `verdict` must name no rule. */
static void answer_waiting(struct peer *origin, struct verdict verdict, const char *detail)
{
    list_each (node, &origin->session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->state != EXCHANGE_CONNECTING ||
            strcmp(exchange->decision.host, origin->decision.host) != 0)
            continue;
        /* The rule belongs to the dial's policy, which the exchange must now keep. */
        if (origin->dial)
            decision_store(&exchange->decision, origin->dial->decision);
        if (stream_lacks_certificate(&origin->stream))
            exchange_refuse(exchange, verdict, 0, STREAM_NO_CERTIFICATE);
        else if (verdict.reason == REASON_CONNECT_FAILED)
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
        descriptors_give_back(session->conn->sandbox);
    session->moved = true;
    peer_free(origin);
}

void origins_recheck(struct peer *origin)
{
    struct session *session = origin->session;
    struct decision decision = conn_rejudge(session->conn, &origin->decision, &origin->upstream);
    decision_store(&origin->decision, decision);
    if (decision.verdict.allow)
        return;
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->origin != origin)
            continue;
        decision_store(&exchange->decision, decision);
        exchange_refuse(exchange, decision.verdict, 0, CONN_POLICY_CHANGED);
    }
    peer_finish(origin, CONN_POLICY_CHANGED);
    origins_close(origin);
}

static void on_handshake_timeout(struct timeout *timeout)
{
    struct peer *origin = CONTAINER_OF(timeout, struct peer, handshake);
    peer_finish(origin, "the origin did not complete TLS within 20 s");
    session_wake(origin->session);
}

static bool claim_open_connection(struct dial *dial)
{
    struct peer *origin = dial->context;
    return (origin->spare = reuse_take(origin, &dial->upstream)) != NULL;
}

static void replace_with_spare(struct peer *origin)
{
    struct peer *spare = origin->spare;
    origin->spare = NULL;
    spare->session = origin->session;
    spare->borrowed = origin->borrowed;
    spare->is_inherited = true;
    spare->stream.watch.on_ready = peer_on_ready;
    decision_store(&spare->decision, origin->decision);
    list_append(&origin->session->origins, &spare->link);
    peer_free(origin);
}

static void on_dialled(struct dial *dial)
{
    struct peer *origin = dial->context;
    struct session *session = origin->session;
    session_wake(session);
    if (!dial->decision.verdict.allow) {
        answer_waiting(origin, dial->decision.verdict, dial->decision.detail);
        decision_store(&session->conn->decision, dial->decision);
        origins_close(origin);
        return;
    }
    if (origin->spare) {
        replace_with_spare(origin);
        return;
    }
    origin->upstream = dial->upstream;
    origin->forwarder = dial->forwarder;
    watch_move(&origin->stream.watch, &dial->watch, peer_on_ready);
    dial_free(dial);
    free(dial);
    origin->dial = NULL;
    if (!session->name[0])
        return;
    timeout_start(&origin->handshake, HANDSHAKE_MS, on_handshake_timeout);
    int error =
        tls_connect(&origin->stream.tls, session->name, origin->offer, reuse_find_ticket(origin));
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
    struct dial *dial = calloc(1, sizeof *dial);
    if (!origin || !dial) {
        free(origin);
        free(dial);
        if (borrowed)
            descriptors_give_back(session->conn->sandbox);
        exchange_fail(exchange, strerror(ENOMEM));
        return;
    }
    /* An origin may be closing an idle connection, so only what can be repeated risks one. */
    if (exchange->dial_count++ == 0 && exchange->retry_count == 0 && session->name[0] &&
        exchange_is_repeatable(exchange))
        dial->claim_open = claim_open_connection;
    dial->context = origin;
    dial->may_forward = forward_suits(exchange);
    origin->dial = dial;
    origin->session = session;
    origin->offer = offer_for(exchange);
    origin->borrowed = borrowed;
    decision_store(&origin->decision, exchange->decision);
    list_append(&session->origins, &origin->link);
    dial_start(origin->dial, session->conn, &exchange->decision, on_dialled);
}

/* These schemes authenticate the connection, and not the request (RFC 4559, section 6). */
static bool logs_in(const struct http_head *request)
{
    const char *value = http_fields_get(&request->fields, "authorization");
    return value &&
           (strncasecmp(value, "NTLM ", 5) == 0 || strncasecmp(value, "Negotiate ", 10) == 0);
}

static bool attach(struct exchange *exchange, struct peer *origin)
{
    origin->is_personal |= logs_in(&exchange->request.head);
    int error = origin->codec->attach(origin, exchange);
    if (error < 0)
        exchange_fail(exchange, strerror(-error));
    else
        exchange->origin = origin;
    exchange->multiplexed_origin = origin->codec->multiplexes;
    origin->used = true;
    return error == 0;
}

/* A session's origins, when none of them can take an exchange. */
struct pool {
    size_t count, connecting;
    bool serial; /* the host takes one request at a time on a connection */
};

static void open_another(struct exchange *exchange, struct pool pool)
{
    /* One at a time, until it is known that one will not do for all that wait. */
    bool parallel = pool.serial && exchange->dial_count == 0 && pool.connecting < CONNECTING_MAX;
    if ((pool.connecting > 0 && !parallel) || pool.count == ORIGINS_MAX)
        return;
    if (pool.count == 0 || descriptors_take(exchange->session->conn->sandbox))
        start_origin(exchange, pool.count > 0);
}

bool origins_assign(struct exchange *exchange)
{
    struct pool pool = {0};
    bool alone = !exchange->session->client->codec->multiplexes;
    list_each (node, &exchange->session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        bool same_host = strcmp(origin->decision.host, exchange->decision.host) == 0 &&
                         (!origin->forwarder || forward_suits(exchange));
        const struct codec *codec = origin->codec;
        bool open = codec && !origin->finished;
        if (same_host && open && codec->has_room(origin, exchange))
            return attach(exchange, origin);
        /* The client has moved on, to another host or to an upgrade. */
        if (alone && open && (!same_host || exchange->request.head.upgrade[0]))
            peer_finish(origin, NULL);
        pool.count++;
        pool.connecting += same_host && !codec;
        pool.serial |= same_host && open && !codec->multiplexes;
    }
    open_another(exchange, pool);
    return false;
}
