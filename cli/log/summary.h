/* A log's totals by host. A zeroed summary is empty. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

struct summary {
    json_t *hosts; /* from each host to its row */
};

int summary_add(struct summary *summary, const json_t *record);

/* Appends a table, or a JSON array, with the busiest host first. */
void summary_write(struct buf *out, const struct summary *summary, bool json, bool coloured);
void summary_free(struct summary *summary);
