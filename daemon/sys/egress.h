/*
 * The only source of the worker's outbound sockets, which the ruleset lets pass.
 *
 * Where the worker shares a network namespace with the rules, they know its sockets by uid and
 * mark. Setting a mark takes NET_ADMIN, which could also change the rules, so the worker does not
 * have it: a process that reads nothing but one-byte orders, the marker, makes the sockets.
 */
#pragma once

#include <stdint.h>

/* Returns a new non-blocking SOCK_STREAM or SOCK_DGRAM socket, or a negative errno. */
int egress_socket(int family, int type);

/*
 * From now on sockets come from the marker at the other end of `fd`, a SOCK_SEQPACKET socket that
 * this takes. Fails if the marker cannot make them.
 */
int egress_open(int fd);
void egress_close(void);

/* An order to the marker (helpers/marker.c) is one byte, of these bits. */
enum egress_kind {
    EGRESS_UDP = 1,
    EGRESS_IPV6 = 2,
    EGRESS_KINDS = 4
};

/* Its answer, which comes with up to FDPASS_MAX_FDS sockets. */
struct egress_delivery {
    uint32_t kind;
    int32_t error;
};

int egress_make_socket(enum egress_kind kind);
