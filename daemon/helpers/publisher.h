/* The publisher's loop: joins each client of a host's port to a server in the sandbox, unread. */
#pragma once

#include <stddef.h>

#include "wire/addr.h"

struct inbound_port {
    int listener;
    struct endpoint server; /* tried first; then the same port at the other loopback address */
};

/*
 * Writes a byte to `channel` once it serves, and returns soon after the channel's end. Servers are
 * dialled in the caller's network namespace. The caller must then exit. Says why it fails.
 */
int inbound_serve(const struct inbound_port *ports, size_t count, int channel);
