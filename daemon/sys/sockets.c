#include "sys/sockets.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

/* Well inside the four to six minutes after which cloud NAT gateways forget a silent flow. */
enum {
    KEEPALIVE_IDLE_S = 60
};

static uint8_t shared[SOCKET_READ_MAX];

int socket_set(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) < 0 ? -errno : 0;
}

int socket_listen(struct endpoint *local, struct listen_options options)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(local, &address);
    bool stream = options.type == SOCK_STREAM, v6 = local->addr.family == AF_INET6;
    int fd = socket(local->addr.family, options.type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    /* The kernel lowers the backlog to somaxconn. */
    if ((v6 && socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, !options.dual_stack)) ||
        (stream && local->port && socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
        (options.ifindex && socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)options.ifindex)) ||
        (options.filter &&
         setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, options.filter, sizeof *options.filter)) ||
        (options.tuned && socket_tune(fd)) || bind(fd, &address.any, size) ||
        (stream && listen(fd, UINT16_MAX)) || getsockname(fd, &address.any, &size)) {
        int error = -errno;
        close(fd);
        return error;
    }
    endpoint_from_socket(local, &address);
    return fd;
}

int socket_reset_on_close(int fd, bool reset)
{
    const struct linger linger = {.l_onoff = reset, .l_linger = 0};
    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger) < 0 ? -errno : 0;
}

int socket_tune(int fd)
{
    if (socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1) ||
        socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S) ||
        socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1))
        return -errno;
    return socket_reset_on_close(fd, true);
}

void socket_stop_pacing(int fd)
{
    /* The one algorithm that every kernel has and, unless told otherwise, lets anyone choose. */
    static const char reno[] = "reno";
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof reno - 1);
}

void socket_delay_ack(int fd, bool delay)
{
    socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, !delay);
}

ssize_t socket_read(struct watch *watch, const uint8_t **data)
{
    *data = shared;
    if (!watch->readable)
        return -EAGAIN;
    if (watch->layer)
        return watch->layer->read(watch, shared, sizeof shared, false);
    ssize_t size = recv(watch->fd, shared, sizeof shared, 0);
    if (size < 0)
        size = -errno;
    /* A write may already have taken the socket's error, after which a reset reads as an end. */
    else if (size == 0 && watch->broken)
        size = -ECONNRESET;
    /* A short read emptied the socket, which saves asking again, unless more was announced. */
    if (size == -EAGAIN ||
        (size > 0 && (size_t)size < sizeof shared && !watch->hung_up && !watch->urgent))
        watch->readable = false;
    return size;
}

static ssize_t receive(struct watch *watch, size_t capacity, bool peek)
{
    assert(capacity > 0 && capacity <= sizeof shared);
    if (watch->layer)
        return watch->layer->read(watch, shared, capacity, peek);
    ssize_t size = recv(watch->fd, shared, capacity, peek ? MSG_PEEK : 0);
    if (size < 0 && errno == EAGAIN)
        watch->readable = false;
    return size < 0 ? -errno : size;
}

ssize_t socket_peek(struct watch *watch, const uint8_t **data, size_t capacity)
{
    *data = shared;
    return watch->readable ? receive(watch, capacity, true) : -EAGAIN;
}

int socket_skip(struct watch *watch, size_t size)
{
    return receive(watch, size, false) == (ssize_t)size ? 0 : -ECONNRESET;
}

ssize_t socket_write(struct watch *watch, const void *data, size_t size)
{
    if (!watch->writable || size == 0)
        return 0;
    if (watch->layer)
        return watch->layer->write(watch, data, size);
    ssize_t sent = send(watch->fd, data, size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        watch->broken = watch->readable = true;
        return -errno;
    }
    watch->writable = sent == (ssize_t)size;
    return sent < 0 ? 0 : sent;
}

ssize_t socket_flush(struct watch *watch, struct buf *pending)
{
    if (pending->failed)
        return -ENOMEM;
    ssize_t sent = socket_write(watch, buf_data(pending), buf_size(pending));
    if (sent > 0)
        buf_consume(pending, (size_t)sent);
    return sent;
}

void socket_finish(struct watch *watch)
{
    if (watch->on_ready)
        socket_reset_on_close(watch->fd, false);
    watch_close(watch);
}

void socket_reset(struct watch *watch)
{
    watch_close(watch);
}
