#include "worker/tcp/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "sys/sockets.h"
#include "wire/hello.h"
#include "wire/http1.h"
#include "worker/tcp/sniff.h"

/* A half starts to splice after a read of the first size, and stops after one below the second. */
#define BULK_START_SIZE (16 * KIB)
#define BULK_STOP_SIZE KIB
#define PIPE_SIZE MIB

enum {
    READS_PER_TURN = 4,
    /* A quarter of the kernel's default allowance for a user, past which all their pipes shrink. */
    PIPES_MAX = 16,
    SPARE_PIPE_MS = 500,
    /* How long a peer may stall over the last bytes of one whose socket has broken. */
    STALL_AFTER_FIN_MS = 30000,
    STALL_AFTER_RESET_MS = 2000,
    DELIVERY_POLL_MS = 50,
};

/* What the steps below return, besides zero for "go on" and a socket's error. */
enum {
    WAIT = -EAGAIN,
    TAKEN = -ECANCELED /* the connection is no longer the relay's */
};

struct pipe {
    int read_fd, write_fd;
    size_t filled;
};

static struct {
    size_t count;
    struct pipe *spare;
    struct timeout spare_timeout;
    uint64_t retry_at_ms; /* after one could not be made */
} pipes;

static void pipe_free(struct pipe *pipe)
{
    close(pipe->read_fd);
    close(pipe->write_fd);
    free(pipe);
    pipes.count--;
}

static struct pipe *pipe_new(void)
{
    int fds[2];
    struct pipe *pipe = malloc(sizeof *pipe);
    if (!pipe || pipe2(fds, O_NONBLOCK | O_CLOEXEC) < 0) {
        free(pipe);
        return NULL;
    }
    *pipe = (struct pipe){.read_fd = fds[0], .write_fd = fds[1]};
    pipes.count++;
    /* Splicing through a small pipe is slower than copying. */
    if (fcntl(pipe->write_fd, F_SETPIPE_SZ, (int)PIPE_SIZE) < 0) {
        pipe_free(pipe);
        return NULL;
    }
    return pipe;
}

/* An empty pipe, or NULL if none can be had; the caller then copies. */
static struct pipe *pipe_take(void)
{
    struct pipe *pipe = pipes.spare;
    pipes.spare = NULL;
    if (pipe || pipes.count >= PIPES_MAX || loop_now_ms() < pipes.retry_at_ms)
        return pipe;
    pipe = pipe_new();
    if (!pipe)
        pipes.retry_at_ms = loop_now_ms() + SPARE_PIPE_MS;
    return pipe;
}

void relay_free_spare_pipe(void)
{
    if (pipes.spare)
        pipe_free(pipes.spare);
    pipes.spare = NULL;
    timeout_stop(&pipes.spare_timeout);
}

static void on_spare_unused(struct timeout *timeout)
{
    (void)timeout;
    relay_free_spare_pipe();
}

void half_free(struct half *half)
{
    buf_free(&half->pending);
    if (half->pipe && (half->pipe->filled > 0 || pipes.spare)) {
        pipe_free(half->pipe);
    } else if (half->pipe) {
        pipes.spare = half->pipe;
        timeout_start(&pipes.spare_timeout, SPARE_PIPE_MS, on_spare_unused);
    }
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
    conn_cut(conn, quota_verdict(&denial, conn->decision.verdict.rule), denial.detail);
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
    source->broken |= error < 0 && error != WAIT;
    return error == WAIT ? 0 : error;
}

static int copy(struct conn *conn, struct half *half, struct watch *source, struct watch *sink)
{
    const uint8_t *data;
    ssize_t size = socket_read(source, &data);
    if (size == -ECONNRESET && half->got_fin)
        size = 0;
    if (size == 0 && conn->sniff && half == &conn->up && !sniff_screen_client_end(conn))
        return TAKEN;
    if (size <= 0) {
        source->broken |= size < 0 && size != WAIT;
        half->ended = size == 0;
        return (int)size;
    }
    if (conn->unread && half == &conn->up && half->bytes == 0)
        conn->unread =
            data[0] == TLS_HANDSHAKE || http1_recognize(data, (size_t)size, true) != WIRE_INVALID;
    if (conn->sniff && half == &conn->up)
        return sniff_screen_client(conn, data, (size_t)size) ? 0 : TAKEN;
    if (conn->sniff)
        sniff_scan_origin(conn, data, (size_t)size);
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
        if (result < 0)
            return result;
        result = drain(half, sink);
        watch_mute(source, result == WAIT && half->pipe);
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
        bool screened = conn->sniff || quota_limits_upload(&conn->usage);
        if (half->bulk && (!screened || half == &conn->down) && !conn->origin.layer)
            half->pipe = pipe_take();
        result = half->pipe ? fill_pipe(half, source) : copy(conn, half, source, sink);
        if (result < 0)
            return result;
    }
    return WAIT;
}

/* Returns zero, WAIT or TAKEN. A half that fails keeps its error, and is not tried again. */
static int take_turn(struct conn *conn, struct half *half, struct watch *source, struct watch *sink)
{
    int result = half->error ? WAIT : advance(conn, half, source, sink);
    if (result == 0 || result == WAIT || result == TAKEN)
        return result;
    half->error = result;
    return WAIT;
}

/*
 * Whether `sink` is still receiving what `half`, whose source has broken, holds for it. A reset
 * would discard that, and also what the kernel has queued and the sink has not acknowledged.
 */
static bool is_delivering(const struct half *half, const struct watch *sink)
{
    uint32_t memory[SK_MEMINFO_VARS];
    struct tcp_info info;
    if (sink->broken ||
        getsockopt(sink->fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory}) < 0)
        return false;
    if ((half->shut || half->error) && memory[SK_MEMINFO_WMEM_QUEUED] == 0)
        return false;
    return getsockopt(sink->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           MIN(info.tcpi_last_data_sent, info.tcpi_last_data_recv) <
               (half->got_fin ? STALL_AFTER_FIN_MS : STALL_AFTER_RESET_MS);
}

static void on_turn(struct task *task);

/* No event tells that a send queue has emptied. */
static void on_delivery_poll(struct timeout *timeout)
{
    on_turn(&CONTAINER_OF(timeout, struct conn, timeout)->task);
}

static void relay(struct conn *conn)
{
    struct watch *client = &conn->client, *origin = &conn->origin;
    conn->up.got_fin |= client->hung_up && !client->broken;
    conn->down.got_fin |= origin->hung_up && !origin->broken;
    int down = take_turn(conn, &conn->down, origin, client);
    int up = take_turn(conn, &conn->up, client, origin);
    if (up == TAKEN)
        return;
    sniff_account_memory(conn);

    int error = conn->down.error ? conn->down.error : conn->up.error;
    if (conn->up.shut && conn->down.shut)
        conn_close(conn, REASON_NONE, NULL);
    else if (error == -ENOMEM)
        conn_close(conn, REASON_NONE, strerror(ENOMEM));
    else if (up == 0 || down == 0)
        task_post(&conn->task, on_turn);
    else if ((client->broken && is_delivering(&conn->up, origin)) ||
             (origin->broken && is_delivering(&conn->down, client)))
        timeout_start(&conn->timeout, DELIVERY_POLL_MS, on_delivery_poll);
    else if (client->broken || origin->broken)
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
    conn_enter(conn, CONN_RELAYING);
    conn->client.on_ready = on_client;
    conn->origin.on_ready = on_origin;
    relay(conn);
}
