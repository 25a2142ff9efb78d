#include "worker/tcp/proxy_tunnel.h"

#include <errno.h>
#include <stdlib.h>

#include "sys/sockets.h"
#include "worker/tcp/proxy_tls.h"

#define HEAD_MAX_BYTES (16 * KIB)

enum {
    NEXT_ADDRESS_MS = 2500 /* long enough for one lost SYN */
};

struct proxy_tunnel {
    struct proxy_order order;
    struct transport *result;
    struct transport hop; /* to the proxy */

    struct lookup lookup;
    int family; /* of the proxy's addresses that are being tried: IPv4, and then IPv6 */
    size_t tried_count;
    bool found; /* any address at all */
    struct timeout timeout;

    struct buf request, head;
};

void proxy_tunnel_free(struct proxy_tunnel *tunnel)
{
    if (!tunnel)
        return;
    watch_close(&tunnel->hop.watch);
    resolver_cancel(&tunnel->lookup);
    timeout_stop(&tunnel->timeout);
    buf_free(&tunnel->request);
    buf_free(&tunnel->head);
    free(tunnel);
}

/* Each step returns zero when the tunnel is open, -EAGAIN to wait, or this function's error. */
static int fail(struct proxy_tunnel *tunnel, const char *fault, bool final)
{
    tunnel->result->fault = fault;
    tunnel->result->final = final;
    return -ECONNREFUSED;
}

static void report(struct proxy_tunnel *tunnel, int result)
{
    struct transport *transport = tunnel->result;
    if (result == -EAGAIN)
        return;
    if (result == 0)
        watch_move(&transport->watch, &tunnel->hop.watch, tunnel->hop.watch.on_ready);
    transport->on_done(transport, result);
}

/* Asking. */

/* Takes the head and not a byte more, since what follows is the origin's. */
static int read_head(struct proxy_tunnel *tunnel)
{
    struct watch *watch = &tunnel->hop.watch;
    struct buf *head = &tunnel->head;
    for (size_t head_size = 0; head_size == 0;) {
        const uint8_t *data;
        size_t known = buf_size(head);
        ssize_t size = socket_peek(watch, &data, HEAD_MAX_BYTES - known);
        if (size <= 0)
            return size == 0 ? -ECONNRESET : (int)size;
        buf_append(head, data, (size_t)size);
        if (head->failed)
            return -ENOMEM;
        head_size = proxy_head_size(buf_data(head), buf_size(head));
        if (head_size == 0 && buf_size(head) == HEAD_MAX_BYTES)
            return -EMSGSIZE;
        int error = socket_skip(watch, head_size ? head_size - known : (size_t)size);
        if (error < 0)
            return error;
    }
    return 0;
}

static int negotiate(struct proxy_tunnel *tunnel)
{
    const struct proxy_server *server = tunnel->order.server;
    struct watch *watch = &tunnel->hop.watch;
    const char *fault = NULL;
    int error = server->tls ? proxy_tls_handshake(watch, &fault) : 0;
    if (error < 0)
        return fault ? fail(tunnel, fault, true) : error;
    if (tunnel->order.forwards)
        return 0;

    ssize_t sent = socket_flush(watch, &tunnel->request);
    if (sent >= 0 && buf_size(&tunnel->request) > 0)
        return -EAGAIN;
    error = sent < 0 ? (int)sent : read_head(tunnel);
    if (error == -EAGAIN)
        return error;
    if (error < 0)
        return fail(tunnel, "the proxy gave no valid answer to CONNECT", true);
    unsigned status = proxy_read_status(buf_data(&tunnel->head), buf_size(&tunnel->head));
    /* It may reach another address of the host. Its refusal is not to be tried another way. */
    return status / 100 == 2 ? 0 : fail(tunnel, proxy_explain(server, status), status < 500);
}

static void on_ready(struct watch *watch)
{
    struct proxy_tunnel *tunnel = CONTAINER_OF(watch, struct proxy_tunnel, hop.watch);
    report(tunnel, negotiate(tunnel));
}

/* Reaching the proxy. */

static int connect_next(struct proxy_tunnel *tunnel);

static void on_connected(struct transport *hop, int error)
{
    struct proxy_tunnel *tunnel = CONTAINER_OF(hop, struct proxy_tunnel, hop);
    const struct proxy_server *server = tunnel->order.server;
    timeout_stop(&tunnel->timeout);
    if (error < 0) {
        watch_close(&hop->watch);
        report(tunnel, connect_next(tunnel));
        return;
    }
    hop->watch.on_ready = on_ready;
    if (server->tls && proxy_tls_start(&hop->watch, &server->at) < 0)
        report(tunnel, fail(tunnel, strerror(ENOMEM), true));
    else
        on_ready(&hop->watch);
}

static void on_silence(struct timeout *timeout)
{
    on_connected(&CONTAINER_OF(timeout, struct proxy_tunnel, timeout)->hop, -ETIMEDOUT);
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct proxy_tunnel *tunnel = CONTAINER_OF(lookup, struct proxy_tunnel, lookup);
    proxy_take_answer(tunnel->order.server, tunnel->family, answer);
    report(tunnel, connect_next(tunnel));
}

static int locate(struct proxy_tunnel *tunnel, int family)
{
    const struct proxy_order *order = &tunnel->order;
    tunnel->family = family;
    tunnel->tried_count = 0;
    if (!proxy_locate(order->server, family, order->sandbox, &tunnel->lookup, on_answer))
        return -EAGAIN;
    return connect_next(tunnel);
}

static int connect_next(struct proxy_tunnel *tunnel)
{
    const struct proxy_server *server = tunnel->order.server;
    struct addr_list addresses = proxy_addresses(server, tunnel->family);
    while (tunnel->tried_count < addresses.count) {
        struct endpoint proxy = {addresses.items[tunnel->tried_count++], server->at.port};
        tunnel->found = true;
        if (transport_start(&tunnel->hop, tunnel->order.sandbox, &proxy, true, on_connected) < 0)
            continue;
        if (tunnel->tried_count < addresses.count)
            timeout_start(&tunnel->timeout, NEXT_ADDRESS_MS, on_silence);
        return -EAGAIN;
    }
    if (tunnel->family == AF_INET)
        return locate(tunnel, AF_INET6);
    return fail(tunnel,
                tunnel->found ? "the proxy does not accept connections"
                              : "the proxy's name could not be resolved",
                true);
}

int proxy_tunnel_start(struct proxy_tunnel **tunnel, struct transport *transport,
                       const struct proxy_order *order,
                       void (*on_done)(struct transport *transport, int error))
{
    struct proxy_tunnel *made = *tunnel = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->order = *order;
    made->result = transport;
    transport->on_done = on_done;
    if (!order->forwards)
        proxy_write_connect(&made->request, order->server, &order->target);
    int result = locate(made, AF_INET);
    return result == -EAGAIN ? 0 : result;
}
