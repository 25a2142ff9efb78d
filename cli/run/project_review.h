/* Names, after a run, the files that tools will run unasked and that are new or changed. */
#pragma once

#include <stdint.h>

#include "cli/run/layout.h"

/* `began` and `ended` are by the clock of the files. Appends to `summary`, if there are any. */
void project_review(const struct layout *layout, int64_t began_ns, int64_t ended_ns,
                    struct buf *summary);
