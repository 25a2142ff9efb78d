/*
 * A gate is a network namespace between a pod and its node:
 *
 *     pod                      gate                           node
 *     eth0 ------------------- in0: REDIRECT, listeners
 *     (a stand-in)             eth0: the CNI's own link ----- any CNI
 *
 * Both links named eth0 have the pod's addresses. The CNI plugin builds the gate (cli/cni/), and a
 * bind mount in the state directory, its pin, keeps it while no daemon runs. nft/gate.c has its
 * rules. Functions return a negative errno.
 */
#pragma once

#include "sys/netlink.h"

#define GATE_INSIDE "in0"
#define GATE_UPLINK "eth0"

/* They never change, so that a flow which conntrack remembers finds the next daemon too. */
enum {
    GATE_PORT = 15001, /* TCP, and DNS over UDP */
    GATE_RELAY_PORT = 15002
};

/* Leaves nothing at `pin` if it fails. */
int gate_pin(int network, const char *pin);

/* Returns a descriptor, or -ENOENT if no gate is pinned there, as after a reboot. */
int gate_open(const char *pin);

/* Opens a NETLINK_ROUTE socket in any namespace. */
int gate_open_netlink(struct mnl_socket **socket, int network);

/* Deletes the CNI's link and the pin, of which either may be gone. The pod has no network then. */
int gate_remove(const char *pin);
