#include "sys/egress.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/list.h"
#include "base/macros.h"
#include "sys/fdpass.h"
#include "sys/loop.h"

enum {
    BATCH_MAX = FDPASS_MAX_FDS,
    ORDERS_AHEAD_MAX = 16, /* so that neither side's queue fills */
    MARKER_TIMEOUT_MS = 2000
};

/*
 * The next batch is ordered while one is still in stock, so that the worker seldom waits. Batches
 * start small and double, so that a pod which seldom dials holds few descriptors.
 */
struct stock {
    int fds[2 * BATCH_MAX];
    size_t count, batch;
    bool ordered;
    int error; /* why the last delivery was empty */
};

struct egress {
    struct list link;
    uint32_t id;
    int network;
    struct stock stocks[EGRESS_KINDS];
};

static struct egress own = {.link = {&own.link, &own.link}};
static int marker = -1;
static size_t orders_ahead;
static uint64_t heard_ms; /* when it last delivered, or got an order with none waiting */

int egress_make_socket(enum egress_kind kind)
{
    int type = kind & EGRESS_UDP ? SOCK_DGRAM : SOCK_STREAM;
    int fd =
        socket(kind & EGRESS_IPV6 ? AF_INET6 : AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static int send_order(const struct egress_order *order, int network)
{
    ssize_t sent = fdpass_send(marker, order, sizeof *order, &network, network >= 0);
    if (sent < 0)
        return (int)sent;
    if (orders_ahead++ == 0)
        heard_ms = loop_awake_ms();
    return 0;
}

static int order(struct egress *from, enum egress_kind kind)
{
    struct stock *stock = &from->stocks[kind];
    if (stock->ordered || stock->count > stock->batch)
        return 0;
    stock->batch = MIN(2 * stock->batch + 1, (size_t)BATCH_MAX);
    struct egress_order order = {from->id, kind, .count = (uint32_t)stock->batch};
    int error = send_order(&order, from == &own ? -1 : from->network);
    stock->ordered = !error;
    return error;
}

static struct egress *find(uint32_t id)
{
    list_each (node, &own.link)
        if (CONTAINER_OF(node, struct egress, link)->id == id)
            return CONTAINER_OF(node, struct egress, link);
    return id ? NULL : &own;
}

static int take_delivery(void)
{
    struct egress_order delivery;
    int fds[BATCH_MAX];
    size_t count = BATCH_MAX;
    if (fdpass_receive(marker, &delivery, sizeof delivery, fds, &count) != sizeof delivery)
        return -EPIPE;
    orders_ahead--;
    heard_ms = loop_awake_ms();
    struct egress *to = delivery.count ? find(delivery.network) : NULL;
    if (!to) {
        fdpass_close(fds, count);
        return 0;
    }
    struct stock *stock = &to->stocks[delivery.kind];
    memcpy(stock->fds + stock->count, fds, count * sizeof(int));
    stock->count += count;
    stock->ordered = false;
    stock->error = delivery.error ? delivery.error : -EMFILE;
    return 0;
}

void egress_collect(void)
{
    while (orders_ahead && take_delivery() == 0)
        continue;
}

static int restock(struct egress *from, enum egress_kind kind)
{
    struct stock *stock = &from->stocks[kind];
    int error = order(from, kind);
    while (!error && stock->ordered) {
        struct pollfd wanted = {.fd = marker, .events = POLLIN};
        /* A marker that has stalled holds up the loop once, and not for each connection. */
        int left_ms = MARKER_TIMEOUT_MS - (int)MIN(loop_awake_ms() - heard_ms, MARKER_TIMEOUT_MS);
        error = RETRY_ON_EINTR(poll(&wanted, 1, left_ms)) > 0 ? take_delivery() : -ETIMEDOUT;
    }
    if (stock->count)
        return 0;
    return error ? error : stock->error;
}

int egress_socket(struct egress *from, int family, int type)
{
    enum egress_kind kind =
        (family == AF_INET6 ? EGRESS_IPV6 : 0) | (type == SOCK_DGRAM ? EGRESS_UDP : 0);
    if (marker < 0 && !from)
        return egress_make_socket(kind);
    from = from ? from : &own;
    struct stock *stock = &from->stocks[kind];
    int error = stock->count ? 0 : restock(from, kind);
    if (error)
        return error;
    int fd = stock->fds[--stock->count];
    if (orders_ahead < ORDERS_AHEAD_MAX)
        order(from, kind); /* if this fails, the next restock says so */
    return fd;
}

static void empty(struct egress *egress)
{
    for (size_t kind = 0; kind < EGRESS_KINDS; kind++) {
        fdpass_close(egress->stocks[kind].fds, egress->stocks[kind].count);
        egress->stocks[kind] = (struct stock){0};
    }
}

struct egress *egress_new(int network)
{
    static uint32_t last_id;
    struct egress *egress = malloc(sizeof *egress);
    if (!egress) {
        close(network);
        return NULL;
    }
    *egress = (struct egress){.id = ++last_id, .network = network};
    list_append(&own.link, &egress->link);
    return egress;
}

void egress_free(struct egress *egress)
{
    if (!egress)
        return;
    list_remove(&egress->link);
    empty(egress);
    close(egress->network);
    free(egress);
}

int egress_open(int fd)
{
    marker = fd;
    orders_ahead = 0;
    for (struct list *node = &own.link; node; node = node->next == &own.link ? NULL : node->next)
        for (int kind = 0; kind < EGRESS_KINDS; kind++)
            CONTAINER_OF(node, struct egress, link)->stocks[kind].ordered = false;
    for (int kind = 0; kind < EGRESS_KINDS; kind++) {
        own.stocks[kind].batch = BATCH_MAX;
        order(&own, kind);
    }
    return restock(&own, 0);
}

/* An order for nothing shows whether an idle marker lives. */
bool egress_has_stalled(void)
{
    if (marker < 0)
        return false;
    egress_collect();
    if (!orders_ahead)
        return send_order(&(struct egress_order){0}, -1) < 0;
    return loop_awake_ms() - heard_ms > MARKER_TIMEOUT_MS;
}

void egress_close(void)
{
    empty(&own);
    marker = -1;
}
