/* What postern must know of the machine, kept current: its addresses, links and DNS servers. */
#pragma once

#include "base/buf.h"
#include "supervisor/config.h"
#include "sys/loop.h"
#include "sys/netlink.h"
#include "sys/state_dir.h"

struct machine {
    struct buf addresses; /* an array of struct addr */
    struct buf upstreams; /* an array of struct endpoint */
    bool upstreams_fixed; /* by --resolver, or since a workload might change them */
    struct mnl_socket *netlink;
    struct watch notices;
    struct timeout tick;
    bool addresses_stale;
    void (*on_addresses)(struct machine *machine);
    void (*on_links)(struct machine *machine); /* they may have changed; may be NULL */
    void (*on_upstreams)(struct machine *machine);
};

/* `machine` starts zeroed. Says why it failed; -EINVAL is a bad --resolver. */
int machine_open(struct machine *machine, const struct supervisor_config *config);

/*
 * Whoever writes resolv.conf chooses what allowed names resolve to. If a workload could, the
 * servers of the first start are kept in the state directory, and used from then on. Says why it
 * failed.
 */
int machine_keep_upstreams(struct machine *machine, const struct supervisor_config *config,
                           const struct state_dir *dir);

/* From now on the callbacks report each change. */
int machine_follow(struct machine *machine);
