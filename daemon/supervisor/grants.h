/* `allow RULE --for`: rules that expire. They outlast `postern restart`, and no stop. */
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

/* Sets each sandbox's `granted` and `grants_applied`, after a change to its files or grants. */
void grants_apply(struct supervisor *supervisor, const struct sandbox_entry *only);
json_t *grants_describe(const struct supervisor *supervisor);

/* For a handover. */
json_t *grants_export(const struct supervisor *supervisor);
void grants_import(struct supervisor *supervisor, const json_t *all);

void grants_drop(struct supervisor *supervisor, const struct sandbox_entry *only);
