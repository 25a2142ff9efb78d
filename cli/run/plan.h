/* What `run` is asked to build, apart from the files (layout.h). The caller owns all of it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "nft/nft.h"
#include "policy/policy.h"

enum {
    PLAN_FAILED_STATUS = 125 /* the exit status when it cannot be built */
};

struct plan {
    char **argv;
    uint32_t sandbox_id;
    struct nft_ranges loopback; /* TCP ports of its loopback that lead to the host's */
    struct nft_ranges udp;      /* UDP that the worker relays; empty if none is allowed */
    const struct policy *policy;
    const struct buf *ca, *roots; /* in PEM; NULL if nothing is inspected */
};
