/* What postern must know of the machine, kept current: its addresses, links and name files. */
#pragma once

#include "base/buf.h"
#include "supervisor/name_files.h"
#include "sys/loop.h"
#include "sys/netlink.h"

struct machine {
    struct buf addresses; /* an array of struct addr */
    struct name_files names;
    struct mnl_socket *netlink;
    struct watch notices;
    struct timeout tick;
    bool addresses_stale;
    void (*on_addresses)(struct machine *machine);
    void (*on_links)(struct machine *machine); /* they may have changed; may be NULL */
    void (*on_names)(struct machine *machine);
};

/* `machine` starts zeroed. Says why it failed; -EINVAL is a bad --resolver. */
int machine_open(struct machine *machine, const struct supervisor_config *config);

/* From now on the callbacks report each change. */
int machine_follow(struct machine *machine);
