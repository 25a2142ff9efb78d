/* What postern must know of the machine, kept current: its addresses, links and DNS servers. */
#pragma once

#include <uv.h>

#include "base/buf.h"
#include "supervisor/supervisor.h"
#include "sys/netlink.h"
#include "sys/state_dir.h"

struct host {
    struct buf addresses; /* an array of struct addr */
    struct buf upstreams; /* an array of struct endpoint */
    bool upstreams_fixed; /* by --resolver, or since a workload might change them */
    struct mnl_socket *netlink;
    uv_poll_t netlink_poll;
    uv_timer_t tick;
    bool addresses_stale;
    void (*on_addresses)(struct host *host);
    void (*on_links)(struct host *host); /* they may have changed; may be NULL */
    void (*on_upstreams)(struct host *host);
};

/* `host` starts zeroed. Says why it failed; -EINVAL is a bad --resolver. Close it either way. */
int host_open(struct host *host, const struct supervisor_config *config);

/*
 * Whoever writes resolv.conf chooses what allowed names resolve to. If a workload could, the
 * servers of the first start are kept in the state directory, and used from then on. Says why it
 * failed.
 */
int host_keep_upstreams(struct host *host, const struct supervisor_config *config,
                        const struct state_dir *dir);

/* From now on the callbacks report each change. */
int host_follow(struct host *host, uv_loop_t *loop);

/* After the loop's handles have been closed. */
void host_close(struct host *host);
