/*
 * Joins each client of a port on the host's loopback to a server on the sandbox's, unread.
 *
 * A socket of the host's network can be aimed anew, so none may ever be in the sandbox. This
 * process holds them. It joins the sandbox's network but not its PID namespace, so the command
 * cannot name it, and it is confined as the worker is.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "helpers/helpers.h"
#include "policy/localhost.h"
#include "sys/log.h"
#include "sys/loopback.h"
#include "sys/privilege.h"
#include "sys/sockets.h"

enum {
    PAIRS_MAX = 512, /* further clients wait in the listener's queue */
    FULL_PAUSE_MS = 50,
    READS_PER_TURN = 4,
    DRAIN_MS = 10000, /* of silence */
};

struct listener {
    struct watch watch;
    struct endpoint server;
    struct timeout pause;
};

/* One direction. It reads only when it has nothing left to write. */
struct direction {
    struct buf pending;
    bool ended;
};

struct pair {
    struct list link;
    struct watch client, server;
    struct endpoint target;
    bool second_try;
    struct direction in, out;
    struct task turn;
};

static struct {
    uv_loop_t uv;
    struct watch channel;
    struct listener *listeners;
    size_t listener_count;
    struct list pairs;
    size_t pair_count;
    struct timeout drain; /* active once the sandbox is dead */
} publisher;

static void pair_close(struct pair *pair, void (*close_socket)(struct watch *watch))
{
    close_socket(&pair->client);
    close_socket(&pair->server);
    task_cancel(&pair->turn);
    buf_free(&pair->in.pending);
    buf_free(&pair->out.pending);
    list_remove(&pair->link);
    free(pair);
    if (--publisher.pair_count == 0 && timeout_active(&publisher.drain))
        uv_stop(&publisher.uv);
}

/* Returns zero if there is more to do at once, -EAGAIN if not, or a socket's error. */
static int pump(struct direction *direction, struct watch *source, struct watch *sink)
{
    for (int reads = 0; reads < READS_PER_TURN; reads++) {
        ssize_t sent = socket_flush(sink, &direction->pending);
        if (sent < 0)
            return (int)sent;
        if (direction->ended || buf_size(&direction->pending) > 0)
            return -EAGAIN;
        const uint8_t *data;
        ssize_t size = socket_read(source, &data);
        sent = size > 0 ? socket_write(sink, data, (size_t)size) : size;
        if (sent < 0)
            return (int)sent;
        buf_append(&direction->pending, data + sent, (size_t)(size - sent));
        direction->ended = size == 0;
        if (direction->ended)
            shutdown(sink->fd, SHUT_WR);
    }
    return 0;
}

static void on_drain_over(struct timeout *timeout);

static void on_turn(struct task *task)
{
    struct pair *pair = CONTAINER_OF(task, struct pair, turn);
    bool can_take_more = pair->client.writable && buf_size(&pair->out.pending) > 0;
    if (can_take_more && timeout_active(&publisher.drain))
        timeout_start(&publisher.drain, DRAIN_MS, on_drain_over);
    int out = pump(&pair->out, &pair->server, &pair->client);
    int in = pump(&pair->in, &pair->client, &pair->server);
    if (pair->out.ended && (pair->in.ended || timeout_active(&publisher.drain)))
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
    bool again = !pair->second_try && localhost_twin(&pair->target, &pair->target);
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

static void pair_open(const struct listener *listener, int client)
{
    struct pair *pair = calloc(1, sizeof(*pair));
    if (!pair) {
        close(client);
        return;
    }
    pair->target = listener->server;
    list_append(&publisher.pairs, &pair->link);
    publisher.pair_count++;
    if (watch_start(&pair->client, client, on_client) < 0)
        pair_close(pair, socket_reset);
    else if (dial(pair) < 0)
        dial_failed(pair);
}

static void on_pause_over(struct timeout *timeout)
{
    struct listener *listener = CONTAINER_OF(timeout, struct listener, pause);
    listener->watch.on_ready(&listener->watch);
}

static void on_acceptable(struct watch *watch)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    while (publisher.pair_count < PAIRS_MAX) {
        int client = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client >= 0)
            pair_open(listener, client);
        else if (errno == EAGAIN)
            return;
        else if (errno != ECONNABORTED)
            break;
    }
    timeout_start(&listener->pause, FULL_PAUSE_MS, on_pause_over);
}

static void on_drain_over(struct timeout *timeout)
{
    (void)timeout;
    list_each (node, &publisher.pairs)
        pair_close(CONTAINER_OF(node, struct pair, link), socket_reset);
    uv_stop(&publisher.uv);
}

/* A server that answers and exits leaves its answer in the sockets, to be delivered still. */
static void on_channel(struct watch *watch)
{
    if (!watch->hung_up)
        return;
    watch_close(watch);
    for (size_t i = 0; i < publisher.listener_count; i++) {
        watch_close(&publisher.listeners[i].watch);
        timeout_stop(&publisher.listeners[i].pause);
    }
    timeout_start(&publisher.drain, publisher.pair_count ? DRAIN_MS : 0, on_drain_over);
    list_each (node, &publisher.pairs)
        on_client(&CONTAINER_OF(node, struct pair, link)->client);
}

/* A host without IPv6 gets no listener for it. */
static int open_listener(const char *ports, int family)
{
    struct listener *listener = &publisher.listeners[publisher.listener_count];
    struct endpoint local = {.addr = loopback_address(family)};
    listener->server.addr = local.addr;
    int fd = port_pair_parse(&local.port, &listener->server.port, ports)
                 ? -EINVAL
                 : socket_listen(&local, (struct listen_options){SOCK_STREAM, .tuned = true});
    if (family == AF_INET6 && (fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL))
        return 0;
    publisher.listener_count++;
    errno = fd < 0 ? -fd : -watch_start(&listener->watch, fd, on_acceptable);
    char text[ENDPOINT_TEXT_SIZE];
    return errno ? cannot("publish on %s", endpoint_format(&local, text)) : 0;
}

int publisher_main(const struct spawn *spawn)
{
    int channel = spawn->fds[0];
    list_init(&publisher.pairs);
    publisher.listeners = calloc(2 * spawn->argument_count, sizeof(*publisher.listeners));
    if (!publisher.listeners || (errno = -syscalls_init_loop(&publisher.uv)) ||
        (errno = -loop_open(&publisher.uv)) ||
        (errno = -watch_start(&publisher.channel, channel, on_channel)))
        return cannot("serve the published ports");
    for (size_t i = 0; i < spawn->argument_count; i++)
        if (open_listener(spawn->arguments[i], AF_INET) ||
            open_listener(spawn->arguments[i], AF_INET6))
            return -EIO;
    if (privilege_join_network(spawn->fds[1]) || privilege_drop(spawn) || write(channel, "", 1) < 0)
        return -EIO;
    uv_run(&publisher.uv, UV_RUN_DEFAULT);
    return 0;
}
