/* A transport through the company proxy: find it, connect, complete any TLS, and ask by CONNECT. */
#pragma once

#include "worker/tcp/proxy.h"
#include "worker/tcp/transport.h"

struct proxy_tunnel;

struct proxy_order {
    const struct proxy_server *server;
    struct sandbox *sandbox; /* in whose name the proxy is looked up */
    struct authority target;
    bool forwards; /* no CONNECT is sent: the caller will send its requests to the proxy itself */
};

/*
 * As transport_start(). A failure leaves its cause in the transport's `fault` and `final`. The
 * caller frees `*tunnel` in any case, which stops it, and may do so in `on_done`.
 */
int proxy_tunnel_start(struct proxy_tunnel **tunnel, struct transport *transport,
                       const struct proxy_order *order,
                       void (*on_done)(struct transport *transport, int error));

/* Takes NULL too. */
void proxy_tunnel_free(struct proxy_tunnel *tunnel);
