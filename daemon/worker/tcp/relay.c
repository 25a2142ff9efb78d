#include "worker/tcp/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "sys/sockets.h"
#include "wire/hello.h"
#include "wire/http1.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/pipes.h"
#include "worker/tcp/sniff.h"

/* A half starts to splice after a read of the first size, and stops after one below the second. */
#define BULK_START_SIZE (16 * KIB)
#define BULK_STOP_SIZE KIB

enum {
    READS_PER_TURN = 4
};

/* What the steps below return, besides zero for "go on" and a socket's error. */
enum {
    WAIT = -EAGAIN,
    TAKEN = -ECANCELED /* the connection is no longer the relay's */
};

void half_free(struct half *half)
{
    buf_free(&half->pending);
    pipe_return(half->pipe);
    half->pipe = NULL;
}

static int drain_pipe(struct half *half, struct watch *sink)
{
    while (half->pipe->filled > 0) {
        if (!sink->writable)
            return WAIT;
        ssize_t size = splice(half->pipe->read_fd, NULL, sink->fd, NULL, half->pipe->filled,
                              SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
        if (size < 0) {
            sink->writable = errno != EAGAIN;
            sink->broken |= errno != EAGAIN;
            return -errno;
        }
        half->pipe->filled -= (size_t)size;
        half->bytes += (size_t)size;
    }
    half_free(half);
    return 0;
}

static int drain(struct half *half, struct watch *sink)
{
    if (half->pipe)
        return drain_pipe(half, sink);
    ssize_t sent = socket_flush(sink, &half->pending);
    if (sent < 0)
        return (int)sent;
    half->bytes += (size_t)sent;
    return buf_size(&half->pending) > 0 ? WAIT : 0;
}

/* What the budget still covers is sent before the cut. */
static int pay(struct conn *conn)
{
    struct half *up = &conn->up;
    struct quota_denial denial;
    size_t uncovered = up->unpaid - (size_t)quota_spend(&conn->usage, up->unpaid, &denial);
    up->unpaid = 0;
    if (uncovered == 0 || up->pending.failed)
        return 0;
    ssize_t sent =
        socket_write(&conn->origin, buf_data(&up->pending), buf_size(&up->pending) - uncovered);
    up->bytes += sent > 0 ? (size_t)sent : 0;
    conn->decision.verdict = decision_over_limit(&conn->decision, &denial);
    conn_cut(conn, denial.detail);
    return TAKEN;
}

/* Anything but a good read falls back to copying, which finds out whether the source has ended. */
static int fill_pipe(struct half *half, struct watch *source)
{
    ssize_t size = splice(source->fd, NULL, half->pipe->write_fd, NULL, PIPE_SIZE,
                          SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
    int error = size < 0 ? -errno : 0;
    if (size > 0)
        half->pipe->filled = (size_t)size;
    else
        half_free(half);
    if (error == WAIT && !source->urgent) {
        source->readable = false;
        return WAIT;
    }
    half->bulk = size >= (ssize_t)BULK_STOP_SIZE;
    return error == WAIT ? 0 : error;
}

static int copy(struct conn *conn, struct half *half, struct watch *source, struct watch *sink)
{
    const uint8_t *data;
    ssize_t size = socket_read(source, &data);
    if (size <= 0) {
        half->ended = size == 0;
        return (int)size;
    }
    if (conn->unread && half == &conn->up && half->bytes == 0)
        conn->unread =
            data[0] == TLS_HANDSHAKE || http1_recognize(data, (size_t)size, true) != WIRE_INVALID;
    if (conn->opening && half == &conn->up)
        return sniff_screen_client(conn, data, (size_t)size) ? 0 : TAKEN;
    if (conn->opening)
        sniff_see_origin(conn, data, (size_t)size);
    if (half == &conn->up && quota_limits_upload(&conn->usage)) {
        buf_append(&half->pending, data, (size_t)size);
        half->unpaid += (size_t)size;
        return 0;
    }

    half->bulk = (size_t)size >= BULK_START_SIZE;
    ssize_t sent = socket_write(sink, data, (size_t)size);
    if (sent < 0)
        return (int)sent;
    half->bytes += (size_t)sent;
    buf_append(&half->pending, data + sent, (size_t)(size - sent));
    return 0;
}

/* Returns zero if there is more to do at once. */
static int advance(struct conn *conn, struct half *half, struct watch *source, struct watch *sink)
{
    for (int reads = 0; !half->shut; reads++) {
        int result = half->unpaid ? pay(conn) : 0;
        if (result == 0)
            result = drain(half, sink);
        if (result < 0)
            return result;
        if (half->ended) {
            /* If the other half is over too, closing says the same. */
            if (!conn->up.shut && !conn->down.shut)
                shutdown(sink->fd, SHUT_WR);
            half->shut = true;
            break;
        }
        if (!source->readable)
            break;
        if (reads == READS_PER_TURN)
            return 0;
        bool screened = conn->opening || quota_limits_upload(&conn->usage);
        if (half->bulk && (!screened || half == &conn->down))
            half->pipe = pipe_take();
        result = half->pipe ? fill_pipe(half, source) : copy(conn, half, source, sink);
        if (result < 0)
            return result;
    }
    return WAIT;
}

static void on_turn(struct task *task);

static void relay(struct conn *conn)
{
    int down = advance(conn, &conn->down, &conn->origin, &conn->client);
    int up = advance(conn, &conn->up, &conn->client, &conn->origin);
    if (up == TAKEN)
        return;
    sniff_weigh(conn);

    /* What a peer sent just before its reset, often the reason for it, is passed on first. */
    int error = down < 0 && down != WAIT ? down : up < 0 && up != WAIT ? up : 0;
    bool last_words = up == 0 ? conn->client.broken : conn->origin.broken;
    if (conn->up.shut && conn->down.shut)
        conn_close(conn, REASON_NONE, NULL);
    else if ((up == 0 || down == 0) && (error == 0 || last_words))
        task_post(&conn->task, on_turn);
    else if (error < 0 || conn->client.broken || conn->origin.broken)
        conn_close(conn, REASON_NONE, strerror(error < 0 ? -error : ECONNRESET));
}

static void on_turn(struct task *task)
{
    relay(CONTAINER_OF(task, struct conn, task));
}

static void on_client(struct watch *watch)
{
    relay(CONTAINER_OF(watch, struct conn, client));
}

static void on_origin(struct watch *watch)
{
    relay(CONTAINER_OF(watch, struct conn, origin));
}

void relay_start(struct conn *conn)
{
    conn->client.on_ready = on_client;
    conn->origin.on_ready = on_origin;
    relay(conn);
}
