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

/* The marker's side: fills orders until the worker has gone. */
void egress_serve(int fd, uint32_t mark);
