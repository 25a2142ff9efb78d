#include "worker/http/session.h"

#include <errno.h>
#include <stdlib.h>

#include "sys/sockets.h"
#include "worker/http/echo.h"
#include "worker/http/exchange.h"
#include "worker/http/origins.h"
#include "worker/http/peer.h"
#include "worker/http/reuse.h"
#include "worker/http/tool_list.h"
#include "worker/tcp/memory_account.h"

enum {
    ROUNDS_PER_TURN = 8,
    UNUSED_MS = 60000,
    HALF_CLOSED_MS = 5000,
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

static void on_half_closed_timeout(struct timeout *timeout)
{
    conn_close(CONTAINER_OF(timeout, struct session, timeout)->conn, REASON_NONE,
               "the client had closed its side, and the response fell silent");
}

/* An HTTP/1 origin is passed the client's half-close, and decides. HTTP/2 has no way to say it. */
static bool is_half_closed(const struct exchange *exchange)
{
    return exchange->client_ended && exchange->origin && exchange->origin->codec->multiplexes &&
           exchange->reply->head_sent && stream_unsent(&exchange->session->client->stream) == 0;
}

/* A client may take as long as it likes to read what an origin sent before it left. */
static bool holds_response(const struct session *session)
{
    const struct peer *client = session->client;
    return session->conn->dial_logged && !client->fault && stream_unsent(&client->stream) > 0;
}

/* A stream may be silent for as long as its origin allows. A head, or no origin at all, may not. */
static void update_timeout(struct session *session)
{
    bool reading = !session->client->codec, all_refused = true, half_closed = false;
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        reading |= exchange->state == EXCHANGE_READING;
        all_refused &= exchange->refused;
        half_closed |= is_half_closed(exchange);
    }

    if (reading && !session->awaiting_head)
        timeout_start(&session->timeout, CONN_NAME_TIMEOUT_MS, on_head_timeout);
    else if (half_closed)
        timeout_start(&session->timeout, HALF_CLOSED_MS, on_half_closed_timeout);
    else if (!reading && list_empty(&session->origins) && !holds_response(session) &&
             (all_refused || session->client->finished))
        timeout_start(&session->timeout, UNUSED_MS, on_unused);
    else if (!reading)
        timeout_stop(&session->timeout);
    session->awaiting_head = reading;
}

static void account_memory(struct session *session)
{
    size_t bytes = peer_memory(session->client);
    list_each (node, &session->origins)
        bytes += peer_memory(CONTAINER_OF(node, struct peer, link));
    list_each (node, &session->exchanges)
        bytes += exchange_memory(CONTAINER_OF(node, struct exchange, link));
    memory_account_set(session->conn, bytes);
}

static void advance_origins(struct session *session)
{
    list_each (node, &session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        peer_advance(origin);
        if (origin->stream.tls && origin->stream.tls->ticket)
            reuse_keep_ticket(origin);
        if (origin->finished && (origin->fault || stream_unsent(&origin->stream) == 0))
            origins_close(origin);
    }
}

void session_log_denial(struct session *session, enum reason reason, const char *detail)
{
    struct conn *conn = session->conn;
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &(struct decision){0});
    record.reason = reason;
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
        list_each (node, &session->exchanges) {
            echo_advance(CONTAINER_OF(node, struct exchange, link));
            tool_list_advance(CONTAINER_OF(node, struct exchange, link));
        }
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
        update_timeout(session);
        account_memory(session);
    }
}

void session_wake(struct session *session)
{
    task_post(&session->task, on_pump);
}

static int start(struct conn *conn, const char *resolved, const char *sni,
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
    session->task.share = &conn->sandbox->share;
    memcpy(session->resolved, resolved, strlen(resolved) + 1);
    list_init(&session->origins);
    list_init(&session->exchanges);

    watch_move(&client->stream.watch, &conn->client, peer_on_ready);
    if (conn->protocol == PROTOCOL_TLS) {
        memcpy(session->name, sni, strlen(sni) + 1);
        session->by_address = !sni[0];
        if (session->by_address)
            addr_format(&conn->destination.addr, session->name);
        int error =
            tls_accept(&client->stream.tls, conn->short_sni ? conn->short_sni : session->name,
                       conn->sandbox->id);
        if (error < 0)
            return error;
    }
    stream_take(&client->stream, buf_data(received), buf_size(received));
    session_wake(session);
    return 0;
}

static void recheck(struct session *session, bool reloaded)
{
    struct conn *conn = session->conn;
    struct decision decision = conn_judge(conn, session->resolved, session_sni(session), NULL);
    /* In the clear each request names its own host, so the connection needs no rule itself. */
    if (session->name[0] ? !decision.verdict.allow : verdict_forbids(decision.verdict)) {
        decision_store(&conn->decision, decision);
        conn_cut(conn, decision.verdict, CONN_POLICY_CHANGED);
        return;
    }
    list_each (node, &session->exchanges)
        exchange_recheck(CONTAINER_OF(node, struct exchange, link), reloaded);
    list_each (node, &session->origins)
        origins_recheck(CONTAINER_OF(node, struct peer, link));

    /* HTTP/1 has no way to stop one response but to end the connection. */
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->broken && !exchange->decision.verdict.allow &&
            !session->client->codec->multiplexes) {
            conn_close(conn, exchange->decision.verdict.reason, exchange->broken);
            return;
        }
    }
    session_wake(session);
}

static void count_upload(struct session *session, struct uploads *uploads)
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

static void finish_uploads(struct session *session)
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

static void free_session(struct session *session, bool cut)
{
    bool is_whole = !cut && list_empty(&session->exchanges);
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        session->client->codec->detach(session->client, exchange);
        exchange_free(exchange);
    }
    list_each (node, &session->origins) {
        struct peer *origin = CONTAINER_OF(node, struct peer, link);
        if (cut)
            socket_reset(&origin->stream.watch);
        if (!is_whole || !reuse_park(origin))
            origins_close(origin);
    }
    watch_move(&session->conn->client, &session->client->stream.watch, peer_on_ready);
    peer_free(session->client);
    task_cancel(&session->task);
    timeout_stop(&session->timeout);
    free(session);
}

const struct conn_handler session_handler = {start, recheck, count_upload, finish_uploads,
                                             free_session};
