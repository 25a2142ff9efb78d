/* A log's totals by host. Apart from colours, all that is appended is printable. */
#pragma once

#include "cli/log/reader.h"

enum totals_format {
    TOTALS_TEXT,
    TOTALS_JSON,
    TOTALS_MARKDOWN,
};

/* `totals` is an object from each host to its row, which starts empty. */
int totals_add(json_t *totals, const json_t *record);

/* Appends a table, or a JSON array, with the busiest host first. */
void totals_write(struct buf *out, json_t *totals, enum totals_format format, bool coloured);
