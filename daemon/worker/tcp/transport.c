#include "worker/tcp/transport.h"

#include <errno.h>
#include <unistd.h>

#include "base/random.h"
#include "sys/egress.h"
#include "sys/sockets.h"

enum {
    BUSY_DIALS = 512, /* to one origin, within the time that TIME_WAIT lasts */
    TIME_WAIT_MS = 60000,
    OWN_PORTS_FIRST = 61000, /* past the kernel's default range */
    OWN_PORTS_COUNT = UINT16_MAX - OWN_PORTS_FIRST + 1,
    OWN_PORT_ATTEMPTS = 3,
    RESTING_DIALS = 64,
};

struct pace {
    uint64_t until_ms;
    unsigned count;
};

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

/* Origins that share a counter only count as busy sooner. */
static struct pace *count_dial(const struct endpoint *upstream)
{
    static struct pace origins[UINT8_MAX + 1];
    uint8_t hash = (uint8_t)upstream->port;
    for (size_t i = 0; i < sizeof upstream->addr.bytes; i++)
        hash = (uint8_t)(31 * hash + upstream->addr.bytes[i]);
    uint64_t now_ms = loop_now_ms();
    if (now_ms >= origins[hash].until_ms) {
        origins[hash].until_ms = now_ms + TIME_WAIT_MS;
        origins[hash].count = 0;
    }
    origins[hash].count++;
    return &origins[hash];
}

/*
 * The kernel never chooses a port whose last connection to that origin is in TIME_WAIT, and its
 * search gets slow once half of them are. A socket that is bound may take such a port, if TCP
 * timestamps make that safe (RFC 6191). So dials to a busy origin go round a range of their own.
 */
static int bind_own_port(int fd, int family)
{
    static uint32_t turn;
    turn = turn ? turn + 1 : 1 + random_below(OWN_PORTS_COUNT);
    struct endpoint local = {{.family = (uint16_t)family},
                             (uint16_t)(OWN_PORTS_FIRST + turn % OWN_PORTS_COUNT)};
    union socket_address address;
    socklen_t size = endpoint_to_socket(&local, &address);
    return socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) || bind(fd, &address.any, size)
               ? -EADDRNOTAVAIL
               : 0;
}

/* Returns the socket. */
static int start_connect(struct sandbox *sandbox, const struct endpoint *upstream, bool sends_first,
                         bool own_port)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(upstream, &address);
    int fd = egress_socket(sandbox->egress, upstream->addr.family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* Otherwise the server may speak first, and would wait for the acknowledgement. */
    if (sends_first)
        socket_delay_ack(fd, true);
    int error = socket_tune(fd);
    if (error == 0 && own_port)
        error = bind_own_port(fd, upstream->addr.family);
    if (error == 0 && connect(fd, &address.any, size) < 0 && errno != EINPROGRESS)
        error = -errno;
    if (error < 0)
        close(fd);
    return error < 0 ? error : fd;
}

int transport_start(struct transport *transport, struct sandbox *sandbox,
                    const struct endpoint *upstream, bool sends_first,
                    void (*on_done)(struct transport *transport, int error))
{
    struct pace *pace = count_dial(upstream);
    bool is_busy = pace->count > BUSY_DIALS;
    int fd = -EADDRNOTAVAIL;
    for (int i = 0; is_busy && fd == -EADDRNOTAVAIL && i < OWN_PORT_ATTEMPTS; i++)
        fd = start_connect(sandbox, upstream, sends_first, true);
    /* Live connections have filled that range, so it gets a rest. */
    if (is_busy && fd == -EADDRNOTAVAIL)
        pace->count = BUSY_DIALS - RESTING_DIALS;
    if (fd == -EADDRNOTAVAIL)
        fd = start_connect(sandbox, upstream, sends_first, false);
    if (fd < 0)
        return fd;
    transport->on_done = on_done;
    int error = watch_start(&transport->watch, fd, on_ready);
    transport->watch.share = &sandbox->share;
    return error;
}
