/* The sockets to which one sandbox's traffic is redirected. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Plain data, so it can be sent to another process along with the descriptors. */
struct listeners {
    int tcp[2], udp[2]; /* IPv4, then IPv6; non-blocking and close-on-exec */
    size_t count;       /* of each: 1 where IPv6 is disabled, 0 when closed */
    uint16_t tcp_port, udp_port;

    /* For worker/udp.h: for each family, a listener and the socket that replies. */
    int relay[4];
    uint16_t relay_port;
};

/* Binds free ports in the current network namespace, whose loopback must be up. */
int listeners_open(struct listeners *listeners);

/* Binds `port`, or for zero free ones, where only packets from this interface reach. */
int listeners_open_guest(struct listeners *listeners, uint32_t ifindex, uint16_t port);

/* Adds the sockets that relay UDP under `run`. Needs NET_ADMIN and NET_RAW. */
int listeners_open_relay(struct listeners *listeners);

/* Adds those that relay it under `daemon`. `ifindex` is a guest's, or zero. Needs Linux 5.19. */
int listeners_open_redirect(struct listeners *listeners, uint32_t ifindex, uint16_t port);

/* How many of `relay` are open. */
size_t listeners_relay_count(const struct listeners *listeners);

/* Does nothing to listeners that are zeroed or closed. */
void listeners_close(struct listeners *listeners);
