/* From the traffic in a log to a policy. No I/O. */
#pragma once

#include "cli/log/traffic.h"

/*
 * Returns the report that docs/learn.md describes, or NULL without memory. Its strings are
 * printable ASCII. Call it once, after traffic_finish().
 */
json_t *learn_report(struct traffic *traffic);

/* Appends the report as a policy file. */
void learn_write(struct buf *out, const json_t *report);

/* Parses a policy's text as `check` would, and explains a failure in `error`. */
int learn_validate(const char *text, struct buf *error);
