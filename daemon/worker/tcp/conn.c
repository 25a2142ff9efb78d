#include "worker/tcp/conn.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/sockets.h"
#include "worker/http/session.h"
#include "worker/tcp/listen.h"
#include "worker/tcp/sniff.h"

enum {
    LINGER_MS = 2000,
    LINGER_READS_PER_TURN = 8
};

void conn_open(struct sandbox *sandbox, struct list *conns, int fd,
               const struct endpoint *destination, struct owner *owner)
{
    /* Starting from the time keeps numbers apart in a log that several workers have written. */
    static uint64_t last_id;
    if (last_id == 0)
        last_id = (uint64_t)time(NULL) * 1000000 + arc4random_uniform(1000000);

    struct conn *conn = calloc(1, sizeof *conn);
    if (!conn) {
        close(fd);
        return;
    }
    conn->sandbox = sandbox;
    conn->owner = owner_ref(owner);
    conn->id = ++last_id;
    conn->destination = *destination;
    list_append(conns, &conn->link);
    tcp_count(sandbox, 1);
    sniff_start(conn, fd);
}

struct audit_record conn_record(const struct conn *conn, enum audit_event event,
                                const struct decision *decision)
{
    struct audit_record record = sandbox_record(conn->sandbox, event, decision->verdict);
    if (decision->policy)
        record.policy = policy_hash(decision->policy);
    owner_describe(conn->owner, &record);
    record.conn = conn->id;
    record.host = decision->host;
    record.port = conn->destination.port;
    record.destination = conn->destination;
    record.protocol = protocol_name(decision->protocol);
    record.ech = decision->ech;
    record.nameless = decision->nameless && decision->host[0] && decision->protocol != PROTOCOL_TCP;
    record.inspected = conn->session && conn->session->name[0];
    return record;
}

static void log_close(const struct conn *conn, enum reason reason, const char *detail)
{
    struct audit_record record = conn_record(conn, AUDIT_CLOSE, &conn->decision);
    record.verdict = AUDIT_NO_VERDICT;
    record.rule = NULL;
    record.reason = reason;
    record.detail = detail;
    record.upstream = conn->upstream;
    record.status = conn->status;
    record.has_bytes = true;
    record.bytes_up = conn->up.bytes;
    record.bytes_down = conn->down.bytes;
    audit_append(&record);
}

/* Lets go of everything but the client and what waits to be sent to it. */
static void release_origin(struct conn *conn, enum reason reason, const char *detail)
{
    bool cut = reason != REASON_NONE || detail;
    sniff_free(conn);
    session_free(conn, cut);
    memory_account_set(conn, 0);
    quota_release(&conn->usage);
    quota_slots_free(&conn->slots);
    if (cut)
        socket_reset(&conn->origin);
    else
        socket_finish(&conn->origin);
    task_cancel(&conn->task);
    timeout_stop(&conn->timeout);
    if (conn->let_out)
        log_close(conn, reason, detail);
    conn->let_out = false;
}

void conn_close(struct conn *conn, enum reason reason, const char *detail)
{
    release_origin(conn, reason, detail);
    if (reason != REASON_NONE || detail)
        socket_reset(&conn->client);
    else
        socket_finish(&conn->client);
    half_free(&conn->up);
    half_free(&conn->down);
    decision_clear(&conn->decision);
    list_remove(&conn->link);
    tcp_count(conn->sandbox, -1);
    free(conn->said);
    owner_unref(conn->owner);
    free(conn);
}

static void on_linger_turn(struct task *task);

/* Closing with bytes unread would send a reset, which can overtake the refusal. */
static void on_lingering(struct watch *client)
{
    struct conn *conn = CONTAINER_OF(client, struct conn, client);
    if (socket_flush(client, &conn->down.pending) < 0) {
        conn_close(conn, REASON_NONE, NULL);
        return;
    }
    if (buf_size(&conn->down.pending) > 0)
        return;
    if (!conn->down.shut)
        shutdown(client->fd, SHUT_WR);
    conn->down.shut = true;

    for (int reads = 0; reads < LINGER_READS_PER_TURN; reads++) {
        const uint8_t *data;
        ssize_t size = socket_read(client, &data);
        if (size == -EAGAIN)
            return;
        if (size <= 0) {
            conn_close(conn, REASON_NONE, NULL);
            return;
        }
    }
    task_post(&conn->task, on_linger_turn);
}

static void on_linger_turn(struct task *task)
{
    on_lingering(&CONTAINER_OF(task, struct conn, task)->client);
}

static void on_linger_over(struct timeout *timeout)
{
    conn_close(CONTAINER_OF(timeout, struct conn, timeout), REASON_NONE, NULL);
}

void conn_linger(struct conn *conn)
{
    release_origin(conn, conn->decision.verdict.allow ? REASON_NONE : conn->decision.verdict.reason,
                   NULL);
    conn->client.on_ready = on_lingering;
    timeout_start(&conn->timeout, LINGER_MS, on_linger_over);
    on_lingering(&conn->client);
}

void conn_count_upload(const struct conn *conn, struct uploads *uploads)
{
    if (conn->session) {
        session_count_upload(conn->session, uploads);
        return;
    }
    uploads->bytes += conn->up.bytes;
    /* Before its origin has answered, a TLS client has sent nothing but a hello. */
    bool only_hello = conn->decision.protocol == PROTOCOL_TLS && conn->down.bytes == 0;
    if (conn->up.shut || only_hello || conn->client.on_ready == on_lingering)
        return;
    if (conn->client.readable || conn->up.pipe || buf_size(&conn->up.pending) > 0)
        uploads->count++;
    else
        uploads->open++;
}

void conn_abandon(struct conn *conn)
{
    if (conn->up.shut)
        socket_finish(&conn->origin);
    if (conn->session)
        session_finish_uploads(conn->session);
    bool answered = conn->client.on_ready == on_lingering;
    conn_close(conn, REASON_NONE, answered ? NULL : "the sandbox ended");
}

static void log_denial(const struct conn *conn, const char *detail)
{
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &conn->decision);
    record.upstream = conn->upstream;
    record.detail = detail;
    sandbox_log_denial(conn->sandbox, &record);
}

void conn_cut(struct conn *conn, const char *detail)
{
    log_denial(conn, detail);
    conn_close(conn, conn->decision.verdict.reason, detail);
}

void conn_refuse(struct conn *conn, const char *detail)
{
    enum {
        FATAL = 2,
        ACCESS_DENIED = 49,
        INTERNAL_ERROR = 80
    };
    enum reason reason = conn->decision.verdict.reason;
    bool denied = reason != REASON_CONNECT_FAILED;
    if (denied)
        log_denial(conn, detail);
    if (conn->decision.protocol != PROTOCOL_TLS) {
        conn_close(conn, reason, detail);
        return;
    }
    const uint8_t alert[] = {21, 3, 3, 0, 2, FATAL, denied ? ACCESS_DENIED : INTERNAL_ERROR};
    buf_append(&conn->down.pending, alert, sizeof alert);
    release_origin(conn, reason, detail);
    conn_linger(conn);
}
