/*
 * Gets one reply from whichever upstream will give it. An upstream that fails is left for the next
 * at once. One that is silent gets company after a while, and its late reply still counts.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "audit/audit.h"
#include "base/list.h"
#include "sys/loop.h"
#include "wire/addr.h"
#include "wire/dns_upstream.h"

enum {
    INQUIRY_UPSTREAMS_MAX = 32
};

/* Keeps the first INQUIRY_UPSTREAMS_MAX, and returns whether the list changed. */
bool inquiry_set_upstreams(const struct endpoint *upstreams, size_t count);

/* Zeroed at first. The owner sets the deadline. */
struct inquiry {
    const char *host; /* NULL while stopped */
    int family;
    struct list attempts;
    struct timeout retry;
    size_t first, turn; /* turn N goes to upstream `first` + N, in a circle */
    uint32_t ruled_out; /* a bit for each upstream */
    bool looped;        /* an upstream was ruled out for forwarding back into postern */
    void (*on_reply)(struct inquiry *inquiry, const struct dns_reply *reply);
};

/*
 * `host` must outlive the inquiry. `on_reply` is called once, perhaps before this returns, with the
 * inquiry stopped. Its reply is as in exchange.h: NULL if every upstream failed.
 */
void inquiry_start(struct inquiry *inquiry, const char *host, int family,
                   void (*on_reply)(struct inquiry *inquiry, const struct dns_reply *reply));
void inquiry_stop(struct inquiry *inquiry);

/*
 * The same question has come in again, perhaps from an upstream on this machine, whose addresses
 * are `own`. Such upstreams are probed for a loop; `record` is as for probe_start().
 */
void inquiry_suspect_loop(struct inquiry *inquiry, struct addr_list own,
                          const struct audit_record *record);
