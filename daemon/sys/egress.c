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

/* An order is an index into this table. */
static const struct {
    int family, type;
} kinds[] = {
    {AF_INET, SOCK_STREAM},
    {AF_INET, SOCK_DGRAM},
    {AF_INET6, SOCK_STREAM},
    {AF_INET6, SOCK_DGRAM},
};

/* Comes with up to a batch of sockets. */
struct delivery {
    uint32_t kind;
    int32_t error;
};

/* The next batch is ordered while one is still in stock, so that the worker seldom waits. */
static struct stock {
    int fds[2 * BATCH];
    size_t count;
    bool ordered;
    int error; /* why the last delivery was empty */
} stocks[COUNT_OF(kinds)];

static int marker = -1;

static int make_socket(int family, int type)
{
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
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
    if (TEMP_FAILURE_RETRY(poll(&wanted, 1, MARKER_TIMEOUT_MS)) <= 0)
        return -ETIMEDOUT;
    struct delivery delivery;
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
    if (marker < 0)
        return make_socket(family, type);
    for (uint8_t kind = 0; kind < (uint8_t)COUNT_OF(kinds); kind++) {
        if (kinds[kind].family != family || kinds[kind].type != type)
            continue;
        struct stock *stock = &stocks[kind];
        int error = stock->count ? 0 : restock(kind);
        if (error)
            return error;
        int fd = stock->fds[--stock->count];
        order(kind); /* if this fails, the next restock says so */
        return fd;
    }
    return -EAFNOSUPPORT;
}

int egress_open(int fd)
{
    marker = fd;
    for (uint8_t kind = 0; kind < (uint8_t)COUNT_OF(kinds); kind++)
        order(kind);
    return restock(0);
}

static void close_sockets(const int *fds, size_t count)
{
    while (count)
        close(fds[--count]);
}

void egress_close(void)
{
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        close_sockets(stocks[kind].fds, stocks[kind].count);
        stocks[kind] = (struct stock){0};
    }
    if (marker >= 0)
        close(marker);
    marker = -1;
}

static int make_marked(uint8_t kind, uint32_t mark)
{
    int fd = make_socket(kinds[kind].family, kinds[kind].type);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_MARK, &mark, sizeof mark) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

void egress_serve(int fd, uint32_t mark)
{
    uint8_t kind;
    while (TEMP_FAILURE_RETRY(recv(fd, &kind, sizeof kind, 0)) == 1 && kind < COUNT_OF(kinds)) {
        struct delivery delivery = {.kind = kind};
        int fds[BATCH];
        size_t count = 0;
        while (count < BATCH && !delivery.error) {
            int made = make_marked(kind, mark);
            if (made < 0)
                delivery.error = made;
            else
                fds[count++] = made;
        }
        ssize_t sent = fdpass_send(fd, &delivery, sizeof delivery, fds, count);
        close_sockets(fds, count);
        /* Descriptors in transit are counted for the whole user, whose other processes vary. */
        if (sent == -ETOOMANYREFS) {
            delivery.error = -EMFILE;
            sent = fdpass_send(fd, &delivery, sizeof delivery, NULL, 0);
        }
        if (sent < 0)
            return;
    }
}
