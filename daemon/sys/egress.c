#include "sys/egress.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/fdpass.h"

enum {
    BATCH = FDPASS_MAX_FDS,
    MARKER_TIMEOUT_MS = 2000
};

/* The next batch is ordered while one is still in stock, so that the worker seldom waits. */
static struct stock {
    int fds[2 * BATCH];
    size_t count;
    bool ordered;
    int error; /* why the last delivery was empty */
} stocks[EGRESS_KINDS];

static int marker = -1;

int egress_make_socket(enum egress_kind kind)
{
    int type = kind & EGRESS_UDP ? SOCK_DGRAM : SOCK_STREAM;
    int fd =
        socket(kind & EGRESS_IPV6 ? AF_INET6 : AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static int order(uint8_t kind)
{
    struct stock *stock = &stocks[kind];
    if (stock->ordered || stock->count > BATCH)
        return 0;
    if (send(marker, &kind, sizeof kind, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return -errno;
    stock->ordered = true;
    return 0;
}

static int take_delivery(void)
{
    struct pollfd wanted = {.fd = marker, .events = POLLIN};
    if (RETRY_ON_EINTR(poll(&wanted, 1, MARKER_TIMEOUT_MS)) <= 0)
        return -ETIMEDOUT;
    struct egress_delivery delivery;
    int fds[BATCH];
    size_t count = BATCH;
    if (fdpass_receive(marker, &delivery, sizeof delivery, fds, &count) != sizeof delivery)
        return -EPIPE;

    struct stock *stock = &stocks[delivery.kind];
    memcpy(stock->fds + stock->count, fds, count * sizeof(int));
    stock->count += count;
    stock->ordered = false;
    stock->error = delivery.error ? delivery.error : -EMFILE;
    return 0;
}

static int restock(uint8_t kind)
{
    struct stock *stock = &stocks[kind];
    int error = order(kind);
    while (!error && stock->ordered)
        error = take_delivery();
    if (stock->count)
        return 0;
    return error ? error : stock->error;
}

int egress_socket(int family, int type)
{
    uint8_t kind = (family == AF_INET6 ? EGRESS_IPV6 : 0) | (type == SOCK_DGRAM ? EGRESS_UDP : 0);
    if (marker < 0)
        return egress_make_socket(kind);
    struct stock *stock = &stocks[kind];
    int error = stock->count ? 0 : restock(kind);
    if (error)
        return error;
    int fd = stock->fds[--stock->count];
    order(kind); /* if this fails, the next restock says so */
    return fd;
}

int egress_open(int fd)
{
    marker = fd;
    for (int kind = 0; kind < EGRESS_KINDS; kind++)
        order((uint8_t)kind);
    return restock(0);
}

void egress_close(void)
{
    for (size_t kind = 0; kind < EGRESS_KINDS; kind++) {
        fdpass_close(stocks[kind].fds, stocks[kind].count);
        stocks[kind] = (struct stock){0};
    }
    if (marker >= 0)
        close(marker);
    marker = -1;
}
