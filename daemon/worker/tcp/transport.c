#include "worker/tcp/transport.h"

#include <errno.h>
#include <unistd.h>

#include "sys/sockets.h"

static void on_ready(struct watch *watch)
{
    struct transport *transport = CONTAINER_OF(watch, struct transport, watch);
    if (watch->broken) {
        int error = 0;
        getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        /* A reset after the handshake is the origin's answer, and bytes may have come before it. */
        if (error != ECONNRESET && error != EPIPE) {
            transport->on_done(transport, error ? -error : -ECONNREFUSED);
            return;
        }
    }
    if (watch->writable)
        transport->on_done(transport, 0);
}

int transport_start(struct transport *transport, struct egress *from,
                    const struct endpoint *upstream, bool sends_first,
                    void (*on_done)(struct transport *transport, int error))
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(upstream, &address);
    int fd = egress_socket(from, upstream->addr.family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* Otherwise the server may speak first, and would wait for the acknowledgement. */
    if (sends_first)
        socket_delay_ack(fd, true);
    int error = socket_tune(fd);
    if (error == 0 && connect(fd, &address.any, size) < 0 && errno != EINPROGRESS)
        error = -errno;
    if (error < 0) {
        close(fd);
        return error;
    }
    transport->on_done = on_done;
    return watch_start(&transport->watch, fd, on_ready);
}
