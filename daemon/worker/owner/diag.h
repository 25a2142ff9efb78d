/*
 * Finds a client's socket through sock_diag(7). The kernel answers within the call, so nothing here
 * waits. To destroy a socket that way takes NET_ADMIN in the caller, whoever opened the descriptor.
 */
#pragma once

#include "sys/netlink.h"
#include "wire/addr.h"

/* Traffic as its client addressed it. For UDP, the destination may be a port alone. */
struct flow {
    uint8_t protocol; /* IPPROTO_TCP or IPPROTO_UDP */
    struct endpoint source, destination;
};

/* Zeroed, it finds nothing. */
struct diag {
    struct mnl_socket *socket;
    bool has_tcp, has_udp;
};

struct diag_socket {
    uint32_t uid;
    uint32_t inode; /* zero if several sockets of that uid fit */
};

/* Returns a descriptor for the current network namespace, or warns. */
int diag_open(void);

/* Takes `fd`, as `diag->socket`. Warns if the kernel cannot look up TCP or UDP. */
void diag_start(struct diag *diag, int fd);

/*
 * False unless the owner is beyond doubt. TCP takes one look into a hash table. UDP takes a walk
 * over all UDP sockets, since the redirect hides the peer to which one may be connected.
 */
bool diag_find(const struct diag *diag, const struct flow *flow, struct diag_socket *found);
