/*
 * --publish: ports on the host's loopback that lead to servers on the sandbox's.
 *
 * A socket of the host's network can be aimed anew, so none may ever be in the sandbox. A process
 * of its own, the publisher, holds them. It joins the sandbox's network but not its PID namespace,
 * so the command cannot name it, and it is confined as the worker is.
 *
 * A function that fails has already said why.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct published_port {
    uint16_t host, inside;
};

/* Zeroed, there is none. */
struct publisher {
    pid_t pid;
    int channel;
};

/* Takes PORT or HOSTPORT:PORT. */
int publish_parse(struct published_port *port, const char *text);

/*
 * Returns once the ports are served. Call it after the sandbox is built, and before any thread or
 * loop exists. `inside` is any socket of the sandbox's network, and stays the caller's.
 */
int publish_start(struct publisher *publisher, const struct published_port *ports, size_t count,
                  int inside);

/* Once the sandbox is dead: waits briefly while what it sent is delivered, and frees the ports. */
void publish_stop(struct publisher *publisher);
