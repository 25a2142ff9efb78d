/*
 * Process 1 of the sandbox. It builds the network and the mounts, forks the command, and then reaps
 * children and keeps the mounts true. It dies with postern, and the whole sandbox with it.
 */
#pragma once

#include "cli/run/init_channel.h"
#include "sys/spawn.h"

enum {
    INIT_FAILED_STATUS = 125 /* the exit status when the sandbox cannot be built */
};

/* The descriptors that it is started with. */
enum {
    INIT_FD_REPORTS,   /* to postern (init_channel.h) */
    INIT_FD_ORDERS,    /* from postern */
    INIT_FD_UNIX_DIAG, /* lists the host's sockets; negative if the kernel cannot */
    INIT_FD_COUNT
};

/* `spawn->identity` is the caller's. Never returns. */
int init_main(const struct spawn *spawn);

/* network.c: lo, a default route over it, and the rules. The caller owns the descriptors. */
int network_build(const struct init_network *network, struct report *built);

/* The rules alone, also from outside. */
struct nft;
int network_apply(struct nft *nft, const struct init_network *network,
                  const struct listeners *listeners, struct buf *cause);

/* userns.c: maps the caller's user and group to themselves. Says why it fails. */
int userns_claim(const struct identity *caller);

/* Says why user namespaces failed with the positive `error`, and what would make them work. */
void userns_explain(int error);
