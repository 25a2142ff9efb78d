#include "worker/http/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sys/sockets.h"
#include "worker/http/echo.h"
#include "worker/http/exchange.h"
#include "worker/http/origins.h"
#include "worker/http/peer.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/listen.h"

enum {
    ROUNDS_PER_TURN = 8,
    UNUSED_MS = 60000,
    FORSAKEN_MS = 5000,
};

static void on_head_timeout(struct timeout *timeout)
{
    struct session *session = CONTAINER_OF(timeout, struct session, timeout);
    if (!session->client->codec)
        peer_finish(session->client, "the TLS handshake was not complete within 10 s");
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->state != EXCHANGE_READING)
            continue;
        const char *detail = "the head was not complete within 10 s";
        /* No other frame can follow an unfinished header block (RFC 9113, 4.3). */
        if (session->client->codec->multiplexes && !exchange->request.head.method[0])
            peer_finish(session->client, detail);
        exchange_refuse(exchange, (struct verdict){.reason = REASON_NO_NAME}, 408, detail);
    }
    session_wake(session);
}

static void on_unused(struct timeout *timeout)
{
    const struct session *session = CONTAINER_OF(timeout, struct session, timeout);
    conn_close(session->conn, REASON_NONE,
               stream_unsent(&session->client->stream) > 0 ? "the client read nothing" : NULL);
}

static void on_forsaken(struct timeout *timeout)
{
    conn_close(CONTAINER_OF(timeout, struct session, timeout)->conn, REASON_NONE,
               "the client had closed its side, and the response fell silent");
}

/* An HTTP/1 origin is passed the client's half-close, and decides. HTTP/2 has no way to say it. */
static bool is_forsaken(const struct exchange *exchange)
{
    return exchange->client_ended && exchange->origin && exchange->origin->codec->multiplexes &&
           exchange->reply->head_sent && stream_unsent(&exchange->session->client->stream) == 0;
}

/* A client may take as long as it likes to read what an origin sent before it left. */
static bool holds_response(const struct session *session)
{
    const struct peer *client = session->client;
    return session->conn->let_out && !client->fault && stream_unsent(&client->stream) > 0;
}

/* A stream may be silent for as long as its origin allows. A head, or no origin at all, may not. */
static void keep_time(struct session *session)
{
    bool reading = !session->client->codec, all_refused = true, forsaken = false;
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        reading |= exchange->state == EXCHANGE_READING;
        all_refused &= exchange->refused;
        forsaken |= is_forsaken(exchange);
    }

    if (reading && !session->awaiting_head)
        timeout_start(&session->timeout, CONN_NAMING_MS, on_head_timeout);
    else if (forsaken)
        timeout_start(&session->timeout, FORSAKEN_MS, on_forsaken);
    else if (!reading && list_empty(&session->origins) && !holds_response(session) &&
             (all_refused || session->client->finished))
        timeout_start(&session->timeout, UNUSED_MS, on_unused);
    else if (!reading)
        timeout_stop(&session->timeout);
    session->awaiting_head = reading;
}

static void weigh(struct session *session)
{
    size_t weight = peer_weight(session->client);
    list_each (node, &session->origins)
        weight += peer_weight(CONTAINER_OF(node, struct peer, link));
    list_each (node, &session->exchanges)
        weight += exchange_weight(CONTAINER_OF(node, struct exchange, link));
    memory_account_set(session->conn, weight);
}

static void advance_origins(struct session *session)
{
    list_each (node, &session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        peer_advance(origin);
        if (origin->finished && (origin->fault || stream_unsent(&origin->stream) == 0))
            origins_close(origin);
    }
}

void session_log_denial(struct session *session, enum reason reason, const char *detail)
{
    struct conn *conn = session->conn;
    struct decision decision = {.verdict.reason = reason, .protocol = session_protocol(session)};
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &decision);
    record.host = session_sni(session);
    record.detail = detail;
    sandbox_log_denial(conn->sandbox, &record);
}

static void on_pump(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, task);
    struct peer *client = session->client;
    session->moved = true;
    for (int round = 0; session->moved && round < ROUNDS_PER_TURN; round++) {
        session->moved = false;
        advance_origins(session);
        list_each (node, &session->exchanges)
            echo_advance(CONTAINER_OF(node, struct exchange, link));
        peer_advance(client);
        list_each (node, &session->exchanges)
            exchange_advance(CONTAINER_OF(node, struct exchange, link));
    }

    const char *fault = stream_fault(&client->stream);
    bool flushed = stream_unsent(&client->stream) == 0;
    if (client->finished && !client->codec) {
        session_log_denial(session, REASON_HANDSHAKE_FAILED, client->fault);
        conn_linger(session->conn);
    } else if (fault || client->stream.watch.broken) {
        conn_close(session->conn, REASON_NONE, fault ? fault : strerror(ECONNRESET));
    } else if (client->finished && flushed && client->fault) {
        conn_close(session->conn, REASON_NONE, client->fault);
    } else if (client->finished && flushed) {
        conn_linger(session->conn);
    } else {
        if (session->moved)
            session_wake(session);
        keep_time(session);
        weigh(session);
    }
}

void session_wake(struct session *session)
{
    task_post(&session->task, on_pump);
}

int session_start(struct conn *conn, const struct decision *bare, const struct hello *hello,
                  const struct buf *received)
{
    struct session *session = calloc(1, sizeof *session);
    struct peer *client = calloc(1, sizeof *client);
    if (!session || !client) {
        free(session);
        free(client);
        return -ENOMEM;
    }
    conn->session = client->session = session;
    session->conn = conn;
    session->client = client;
    decision_copy(&session->bare, bare);
    list_init(&session->origins);
    list_init(&session->exchanges);

    watch_move(&client->stream.watch, &conn->client, peer_on_ready);
    if (hello) {
        memcpy(session->name, hello->name, sizeof session->name);
        session->by_address = !hello->name[0];
        if (session->by_address)
            addr_format(&conn->destination.addr, session->name);
        session->ech = hello->ech;
        int error = tls_accept(&client->stream.tls, session->name);
        if (error < 0)
            return error;
    }
    stream_take(&client->stream, buf_data(received), buf_size(received));
    session_wake(session);
    return 0;
}

void session_count_upload(struct session *session, struct uploads *uploads)
{
    bool uploading = false;
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        uploading |= exchange->state != EXCHANGE_OVER && !exchange->hold && !exchange->request.sent;
    }
    list_each (node, &session->origins) {
        const struct peer *origin = CONTAINER_OF(node, struct peer, link);
        uploading |= stream_unsent(&origin->stream) > 0;
        uploads->bytes += origin->stream.bytes_out;
    }
    uploads->count += uploading;
    uploads->open += !uploading && !session->client->stream.ended;
}

void session_finish_uploads(struct session *session)
{
    const struct stream *client = &session->client->stream;
    if (!client->ended && !client->watch.hung_up)
        return;
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        struct peer *origin = exchange->origin;
        if (origin && exchange->request.sent && stream_unsent(&origin->stream) == 0)
            socket_finish(&origin->stream.watch);
    }
}

void session_free(struct conn *conn, bool cut)
{
    struct session *session = conn->session;
    if (!session)
        return;
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        session->client->codec->detach(session->client, exchange);
        exchange_free(exchange);
    }
    list_each (node, &session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        if (cut)
            socket_reset(&origin->stream.watch);
        origins_close(origin);
    }
    watch_move(&conn->client, &session->client->stream.watch, peer_on_ready);
    peer_free(session->client);
    decision_clear(&session->bare);
    task_cancel(&session->task);
    timeout_stop(&session->timeout);
    free(session);
    conn->session = NULL;
}
