/* What of a sandbox follows its policy while it runs: forwarded loopback ports, and its CA. */
#pragma once

#include "cli/common/options.h"
#include "cli/run/child.h"
#include "supervisor/attach/namespace.h"

/* Zeroed, it can be closed. */
struct live {
    const struct options *options;
    struct supervisor *supervisor;
    struct child *child;
    struct nft *nft;
    struct init_network network; /* as its rules now are */
    struct buf first_loopback;
    bool trusts_ca;
};

/* Fills in `network` and `trusts_ca` for the start. Says why it fails. */
int live_plan(struct live *live);

struct namespace_hooks live_hooks(struct live *live);
void live_close(struct live *live);
