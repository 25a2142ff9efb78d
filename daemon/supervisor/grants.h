/* `allow RULE --for`: rules that expire. They are held in memory only. */
#pragma once

#include <jansson.h>

#include "supervisor/sandbox_table.h"

struct grants {
    struct list list;
    struct timeout tick;
};

/* Takes `actor`. Returns a report, or else NULL and the `cause`. A NULL `only` is every sandbox. */
json_t *grants_add(struct supervisor *supervisor, struct sandbox_entry *only, const char *rule,
                   int64_t duration_ms, json_t *actor, struct buf *cause);

/* Appends those that the sandbox's files admit, and returns its `grants_applied`. */
uint64_t grants_write(const struct supervisor *supervisor, const struct sandbox_entry *sandbox,
                      struct buf *source);
json_t *grants_describe(const struct supervisor *supervisor);
void grants_drop(struct supervisor *supervisor, const struct sandbox_entry *only);
