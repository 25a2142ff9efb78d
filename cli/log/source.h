/* Reads log files. This is the only I/O in evidence/. */
#pragma once

#include "cli/log/lines.h"

struct source {
    const char *const *paths; /* "-" is standard input */
    size_t count;
    bool follow; /* the last one, as it grows and is rotated, until a failure */
    int (*on_line)(void *context, const struct line *line);
    void *context;
};

/*
 * Says why it failed, unless `on_line` returned -ECANCELED. -ENOENT stands for any file that cannot
 * be opened.
 */
int source_read(const struct source *source);
