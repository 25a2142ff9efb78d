/* The bytes of a log, cut into lines and parsed. No I/O; it holds one line at a time. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

#define LINE_MAX_BYTES (4 * MIB)

struct place {
    const char *file;
    uint64_t line; /* from 1; zero for no place */
};

/* Valid during the callback that is given it. */
struct line {
    struct place place;
    const char *text; /* without a byte order mark, CR or LF; not terminated */
    size_t size;
    bool ended;     /* by a newline */
    json_t *record; /* NULL unless the line is a JSON object */
};

/* Set the first three members and zero the rest. */
struct lines {
    struct place place;
    int (*on_line)(void *context, const struct line *line); /* an error ends the reading */
    void *context;
    struct buf partial;
    const char *fault; /* after -EBADMSG: why this cannot be read as a log */
};

int lines_feed(struct lines *lines, const void *data, size_t size);

/* Delivers a last line that has no newline, and starts again at line 1. */
int lines_finish(struct lines *lines);
void lines_free(struct lines *lines);

/* Whether the line is blank, or one that postern writes to standard error. */
bool line_is_chatter(const struct line *line);
