/*
 * Addresses that stand for names which postern does not resolve, or not yet. They are in
 * 198.18.0.0/15, which is set aside for benchmarks (RFC 2544) and not routed on the internet. An
 * address follows from its name, so that a client's cached one still holds after the worker
 * restarts.
 */
#pragma once

#include "worker/dns/answer_history.h"

enum {
    RESERVED_TTL_S = 60
};

/* postern itself answers HTTP for this name, at these two addresses, and no other name gets them.
 */
#define INTERNAL_HOST "postern.internal"
#define INTERNAL_CA_PATH "/ca.pem"
#define INTERNAL_GREETING "This is postern, the sandbox's firewall."
struct addr reserved_internal(int family);

bool reserved_contains(const struct addr *address);

/* The address that `host` gets unless another name of the same sandbox has it. */
struct addr reserved_address(const char *host);

/* Chooses an address for `host` that no other name in `history` has, or returns -EADDRINUSE. */
int reserved_choose(struct addr *address, const char *host, const struct answer_history *history);
