/* Puts a gate (sys/gate.h) between a pod and its node. Functions that fail explain in `cause`. */
#pragma once

#include "sys/rtnetlink.h"

/* The caller sets the first three members, zeroes the rest, and frees it whatever happens. */
struct gate_build {
    int pod;            /* its network namespace; borrowed */
    const char *ifname; /* of the link that the CNI gave it */
    const char *pin;

    int gate;
    struct mnl_socket *in_pod, *in_gate;
    struct rtnl_link link; /* with the next three, as the CNI left it */
    struct buf addresses, routes, neighbours;
};

int gate_build(struct gate_build *build, struct buf *cause);

/* For a pod in which nothing runs yet: gives it its link back, as the CNI left it. */
void gate_build_undo(struct gate_build *build);
void gate_build_free(struct gate_build *build);

/* Fails if the pod has a link that does not lead to the gate. */
int gate_check(int gate, int pod, const char *ifname, struct buf *cause);

/*
 * Before the gate goes: leaves the pod a link that leads nowhere, and not none. The plugins before
 * this one read its addresses, to remove their rules for them.
 */
void gate_detach(int gate, int pod);
