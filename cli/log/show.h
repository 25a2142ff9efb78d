/* Records and their totals, for a person. Apart from colours, all that is appended is printable. */
#pragma once

#include "cli/log/reader.h"

/* Appends one line, with its newline. */
void show_line(struct buf *out, const struct line *line, bool coloured);

/* `summary` is an object from each host to its totals, which starts empty. */
int summary_add(json_t *summary, const json_t *record);

/* Appends a table, or a JSON array, with the busiest host first. */
void summary_write(struct buf *out, json_t *summary, bool json, bool coloured);
