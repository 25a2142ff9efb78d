/* Sockets: listening, tuning, and reads and writes that keep a watch's flags true. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "base/buf.h"
#include "sys/loop.h"
#include "wire/addr.h"

/* Options that older C libraries do not name. Only SPARC and PA-RISC number them otherwise. */
#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif
#ifndef SO_RCVMARK
#define SO_RCVMARK 75
#endif

#define SOCKET_READ_MAX (64 * KIB)

struct listen_options {
    int type;                        /* SOCK_STREAM or SOCK_DGRAM */
    bool tuned;                      /* by socket_tune() */
    bool dual_stack;                 /* an IPv6 socket takes IPv4 too */
    uint32_t ifindex;                /* the only interface to take packets from, or zero */
    const struct sock_fprog *filter; /* or NULL */
};

/* Returns a non-blocking socket, or a negative errno. A zero port becomes the kernel's choice. */
int socket_listen(struct endpoint *local, struct listen_options options);

/* setsockopt() for an int. */
int socket_set(int fd, int level, int name, int value);

/*
 * No delay, keepalive, and a reset on close. An accepted socket inherits them from its listener.
 * Only socket_finish() then ends the stream in good order, so that the death of this process cannot
 * make a cut stream look whole.
 */
int socket_tune(int fd);
int socket_reset_on_close(int fd, bool reset);

/*
 * For a listener, whose clients are all on this machine. Where BBR is the default, it would pace a
 * hop that cannot be congested. Connections to origins keep the machine's own algorithm.
 */
void socket_stop_pacing(int fd);

/*
 * Whether the next acknowledgement may wait for data to travel with, which saves a packet. It is
 * for the one that ends a dial's handshake, and, set on a listener, for that of a client's hello.
 */
void socket_delay_ack(int fd, bool delay);

/*
 * Returns the size read, zero at the end, -EAGAIN, or the error. `*data` is in a buffer that all
 * connections share, and is valid until the next read.
 */
ssize_t socket_read(struct watch *watch, const uint8_t **data);

/* As socket_read(), but the bytes stay until they are read, or dropped by socket_skip(). */
ssize_t socket_peek(struct watch *watch, const uint8_t **data, size_t capacity);
int socket_skip(struct watch *watch, size_t size);

/*
 * Returns how much the socket took, which may be nothing, or the error. The next write must start
 * with the rest.
 */
ssize_t socket_write(struct watch *watch, const void *data, size_t size);

/* As socket_write(), and consumes what was taken. A buffer that failed is an error. */
ssize_t socket_flush(struct watch *watch, struct buf *pending);

/* Each closes a tuned socket. The kernel delivers what is queued and a FIN, or sends a reset. */
void socket_finish(struct watch *watch);
void socket_reset(struct watch *watch);
