#include "helpers/publisher.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sys/log.h"
#include "sys/loopback.h"
#include "sys/sockets.h"

enum {
    PAIRS_MAX = 512, /* further clients wait in the listener's queue */
    FULL_PAUSE_MS = 50,
    READS_PER_TURN = 4,
    FAREWELL_MS = 10000, /* of silence */
};

struct door {
    struct watch watch;
    struct endpoint server;
    struct timeout pause;
};

/* One direction. It reads only when it has nothing left to write. */
struct way {
    struct buf pending;
    bool ended;
};

struct pair {
    struct list link;
    struct watch client, server;
    struct endpoint target;
    bool second_try;
    struct way in, out;
    struct task turn;
};

static struct {
    uv_loop_t uv;
    struct watch channel;
    struct door *doors;
    size_t door_count;
    struct list pairs;
    size_t pair_count;
    struct timeout farewell; /* active once the sandbox is dead */
} inbound;

static void pair_close(struct pair *pair, void (*close_socket)(struct watch *watch))
{
    close_socket(&pair->client);
    close_socket(&pair->server);
    task_cancel(&pair->turn);
    buf_free(&pair->in.pending);
    buf_free(&pair->out.pending);
    list_remove(&pair->link);
    free(pair);
    if (--inbound.pair_count == 0 && timeout_active(&inbound.farewell))
        uv_stop(&inbound.uv);
}

/* Returns zero if there is more to do at once, -EAGAIN if not, or a socket's error. */
static int pump(struct way *way, struct watch *source, struct watch *sink)
{
    for (int reads = 0; reads < READS_PER_TURN; reads++) {
        ssize_t sent = socket_flush(sink, &way->pending);
        if (sent < 0)
            return (int)sent;
        if (way->ended || buf_size(&way->pending) > 0)
            return -EAGAIN;
        const uint8_t *data;
        ssize_t size = socket_read(source, &data);
        sent = size > 0 ? socket_write(sink, data, (size_t)size) : size;
        if (sent < 0)
            return (int)sent;
        buf_append(&way->pending, data + sent, (size_t)(size - sent));
        way->ended = size == 0;
        if (way->ended)
            shutdown(sink->fd, SHUT_WR);
    }
    return 0;
}

static void on_farewell_over(struct timeout *timeout);

static void on_turn(struct task *task)
{
    struct pair *pair = CONTAINER_OF(task, struct pair, turn);
    bool can_take_more = pair->client.writable && buf_size(&pair->out.pending) > 0;
    if (can_take_more && timeout_active(&inbound.farewell))
        timeout_start(&inbound.farewell, FAREWELL_MS, on_farewell_over);
    int out = pump(&pair->out, &pair->server, &pair->client);
    int in = pump(&pair->in, &pair->client, &pair->server);
    if (pair->out.ended && (pair->in.ended || timeout_active(&inbound.farewell)))
        pair_close(pair, socket_finish);
    else if (in == 0 || out == 0) /* what a peer sent before its reset is passed on first */
        task_post(task, on_turn);
    else if (in != -EAGAIN || out != -EAGAIN || pair->client.broken || pair->server.broken)
        pair_close(pair, socket_reset);
}

static void on_server(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct pair, server)->turn, on_turn);
}

static void on_client(struct watch *watch)
{
    struct pair *pair = CONTAINER_OF(watch, struct pair, client);
    if (pair->server.on_ready == on_server)
        task_post(&pair->turn, on_turn);
}

static void on_dialled(struct watch *watch);

static int dial(struct pair *pair)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&pair->target, &address);
    int fd = socket(pair->target.addr.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (socket_tune(fd) == 0 && (connect(fd, &address.any, size) == 0 || errno == EINPROGRESS))
        return watch_start(&pair->server, fd, on_dialled);
    close(fd);
    return -ECONNREFUSED;
}

static void dial_failed(struct pair *pair)
{
    watch_close(&pair->server);
    bool again = !pair->second_try && loopback_twin(&pair->target, &pair->target);
    pair->second_try = true;
    if (!again || dial(pair) < 0)
        pair_close(pair, socket_reset);
}

static void on_dialled(struct watch *watch)
{
    int error = 0;
    if (watch->broken)
        getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    /* A reset after the handshake is the server's answer. */
    if (error && error != ECONNRESET && error != EPIPE) {
        dial_failed(CONTAINER_OF(watch, struct pair, server));
    } else if (watch->writable) {
        watch->on_ready = on_server;
        on_server(watch);
    }
}

static void pair_open(const struct door *door, int client)
{
    struct pair *pair = calloc(1, sizeof(*pair));
    if (!pair) {
        close(client);
        return;
    }
    pair->target = door->server;
    list_append(&inbound.pairs, &pair->link);
    inbound.pair_count++;
    if (watch_start(&pair->client, client, on_client) < 0)
        pair_close(pair, socket_reset);
    else if (dial(pair) < 0)
        dial_failed(pair);
}

static void on_pause_over(struct timeout *timeout)
{
    struct door *door = CONTAINER_OF(timeout, struct door, pause);
    door->watch.on_ready(&door->watch);
}

static void on_knock(struct watch *watch)
{
    struct door *door = CONTAINER_OF(watch, struct door, watch);
    while (inbound.pair_count < PAIRS_MAX) {
        int client = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client >= 0)
            pair_open(door, client);
        else if (errno == EAGAIN)
            return;
        else if (errno != ECONNABORTED)
            break;
    }
    timeout_start(&door->pause, FULL_PAUSE_MS, on_pause_over);
}

static void on_farewell_over(struct timeout *timeout)
{
    (void)timeout;
    list_each (node, &inbound.pairs)
        pair_close(CONTAINER_OF(node, struct pair, link), socket_reset);
    uv_stop(&inbound.uv);
}

/* A server that answers and exits leaves its answer in the sockets, to be delivered still. */
static void on_channel(struct watch *watch)
{
    if (!watch->hung_up)
        return;
    watch_close(watch);
    for (size_t i = 0; i < inbound.door_count; i++) {
        watch_close(&inbound.doors[i].watch);
        timeout_stop(&inbound.doors[i].pause);
    }
    timeout_start(&inbound.farewell, inbound.pair_count ? FAREWELL_MS : 0, on_farewell_over);
    list_each (node, &inbound.pairs)
        on_client(&CONTAINER_OF(node, struct pair, link)->client);
}

int inbound_serve(const struct inbound_port *ports, size_t count, int channel)
{
    list_init(&inbound.pairs);
    inbound.doors = calloc(count, sizeof(*inbound.doors));
    inbound.door_count = count;
    int error = inbound.doors ? uv_loop_init(&inbound.uv) : -ENOMEM;
    if (!error)
        error = loop_open(&inbound.uv);
    for (size_t i = 0; !error && i < count; i++) {
        inbound.doors[i].server = ports[i].server;
        error = watch_start(&inbound.doors[i].watch, ports[i].listener, on_knock);
    }
    if (!error)
        error = watch_start(&inbound.channel, channel, on_channel);
    if (!error && write(channel, "", 1) < 0)
        error = -errno;
    if (error)
        log_msg("cannot serve the published ports: %s", strerror(-error));
    else
        uv_run(&inbound.uv, UV_RUN_DEFAULT);
    free(inbound.doors);
    return error;
}
