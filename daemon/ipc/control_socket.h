/* The control socket in a state directory. Functions return a descriptor or a negative errno. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* The caller holds the directory's lock, so a socket that is already there is a dead one. */
int control_listen(int dir_fd);

/* Returns a client that is root or this user; any other is turned away with -EACCES. */
int control_accept(int listener, struct ucred *peer);

/* `dir` is relative to `at_fd`, as for openat(). -ESRCH means that no instance is there. */
int control_connect(int at_fd, const char *dir);

/* Who is at the other end; nobody's uid if that cannot be told. */
struct ucred control_peer(int fd);
bool control_has_peer(int fd, struct ucred peer);

/* Whether two sockets are in one network namespace. An accepted one is in its client's. */
bool control_same_network(int one, int other);

/*
 * A beacon is a listener with an abstract name, which no cleaning of /tmp removes and which the
 * kernel lists. Anything in the network namespace can reach it, so it takes no request: it only
 * tells root or its own user where the control socket is.
 */
enum {
    BEACON_NAME_SIZE = 32
};
int beacon_listen(void);
int beacon_connect(const char *name); /* -ESRCH if that is no beacon's name */

/* The most that one `credential` request may ask the supervisor to search. */
#define CONTROL_SAMPLE_MAX_BYTES (1 << 20)

/*
 * How a client shows that it holds NET_ADMIN over the instance's network namespace, which no
 * workload does. The instance lends it a socket of that namespace, which leads nowhere; the client
 * sets an option that takes the capability; and the instance reads the option back.
 *
 * So the kernel judges, whatever namespaces the client is in, and there is no pid to race with.
 */
int cap_check_open(void);
int cap_check_answer(int fd);
bool cap_check_passed(int fd);
