/*
 * The only source of the worker's outbound sockets, which the ruleset lets pass.
 *
 * Where the worker shares a network namespace with the rules, they know its sockets by uid and
 * mark. Setting a mark takes NET_ADMIN, which could also change the rules, so the worker does not
 * have it: a process that reads nothing but short orders, the marker, makes the sockets. It also
 * makes those that dial for a pod, in the pod's gate.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A network namespace to dial from. NULL stands for the worker's own. */
struct egress;

/* Returns a new non-blocking SOCK_STREAM or SOCK_DGRAM socket, or a negative errno. */
int egress_socket(struct egress *from, int family, int type);

/*
 * From now on sockets come from the marker at the other end of `fd`, a SOCK_SEQPACKET socket that
 * the caller keeps. Fails if the marker cannot make them. It may be called again, for a new marker.
 * Call egress_collect() when `fd` is readable.
 */
int egress_open(int fd);
void egress_collect(void);
void egress_close(void);

/* To be asked now and then. */
bool egress_has_stalled(void);

/* The first takes the descriptor of a namespace, even if it returns NULL. The second takes NULL. */
struct egress *egress_new(int network);
void egress_free(struct egress *egress);

enum egress_kind {
    EGRESS_UDP = 1,
    EGRESS_IPV6 = 2,
    EGRESS_KINDS = 4
};

/*
 * An order to the marker (helpers/marker.c), with the descriptor of a namespace unless `network` is
 * zero. It comes back with up to FDPASS_MAX_FDS sockets, and any error.
 */
struct egress_order {
    uint32_t network;
    uint32_t kind;
    uint32_t count;
    int32_t error;
};

int egress_make_socket(enum egress_kind kind);
