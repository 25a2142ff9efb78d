/*
 * Allow rules by which a workload can get round a denial or a restriction of a name. Offline, no
 * name's addresses are known, so any rule that may reach the same server counts.
 */
#pragma once

#include <jansson.h>

#include "policy/report.h"

struct bypasses {
    struct buf ways;         /* of struct way */
    struct buf stream_ports; /* struct port_range, sorted: where a stream needs no name */
    json_t *fronts;          /* for each domain, the first rule that leaves its TLS unread */
    bool failed;             /* for want of memory */
};

void bypasses_collect(struct bypasses *all, const struct policy *policy);
void bypasses_free(struct bypasses *all);

/*
 * The first few ways round `rule` on `ports`, which holds struct port_range, as an array of objects
 * with `rule` and `detail`. `address` is the server's, or NULL if it is not known.
 */
json_t *bypasses_find(struct bypasses *all, const struct rule *rule, const struct buf *ports,
                      const struct addr *address);

/* Divides the ports of a deny rule into those where it stops every stream, and the rest. */
void bypasses_split(const struct bypasses *all, const struct reach *denial, struct buf *closed,
                    struct buf *open);
