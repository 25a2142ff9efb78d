/* What postern must know of the machine, kept current: its addresses, links and name files. */
#pragma once

#include "base/buf.h"
#include "supervisor/name_files.h"
#include "sys/loop.h"
#include "sys/netlink.h"

struct machine {
    struct buf addresses; /* an array of struct addr */
    struct buf links;     /* an array of struct cidr: the public prefixes on its links */
    struct buf nat64;     /* likewise: the network's own, as a worker found them (nat64_poll.h) */
    struct timeout nat64_poll;
    struct name_files names;
    struct mnl_socket *netlink;
    struct watch notices;
    struct timeout tick;
    bool addresses_stale, polls_nat64;
    void (*on_addresses)(struct machine *machine);
    void (*on_links)(struct machine *machine); /* they may have changed; may be NULL */
    void (*on_names)(struct machine *machine);
};

/* `machine` starts zeroed. Says why it failed; -EINVAL is a bad --resolver. */
int machine_open(struct machine *machine, const struct supervisor_config *config);

/* From now on the callbacks report each change. */
int machine_follow(struct machine *machine);
