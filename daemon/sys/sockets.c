#include "sys/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* Well inside the four to six minutes after which cloud NAT gateways forget a silent flow. */
enum {
    KEEPALIVE_IDLE_S = 60
};

int socket_reset_on_close(int fd, bool reset)
{
    const struct linger linger = {.l_onoff = reset, .l_linger = 0};
    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger) < 0 ? -errno : 0;
}

int socket_tune(int fd)
{
    const int on = 1, idle_s = KEEPALIVE_IDLE_S;
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof idle_s) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) < 0)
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
    const int quick = !delay;
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &quick, sizeof quick);
}

ssize_t socket_read(struct watch *watch, const uint8_t **data)
{
    static uint8_t shared[SOCKET_READ_MAX];
    *data = shared;
    if (!watch->readable)
        return -EAGAIN;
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

ssize_t socket_write(struct watch *watch, const void *data, size_t size)
{
    if (!watch->writable || size == 0)
        return 0;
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
