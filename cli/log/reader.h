/* Reads an audit log, one parsed line at a time. This is the only I/O in this folder. */
#pragma once

#include "base/text.h"
#include "cli/common/json.h"

#define LINE_MAX_BYTES (4 * MIB)

struct position {
    const char *file;
    uint64_t line; /* from 1; zero for no position */
};

/* Valid during the callback that is given it. */
struct line {
    struct position position;
    const char *text; /* without a byte order mark, CR or LF; not terminated */
    size_t size;
    bool ended;     /* by a newline */
    json_t *record; /* NULL unless the line is a JSON object */
};

/* An error ends the reading. */
typedef int line_visitor(void *context, const struct line *line);

/* Whether the line is blank, or a message that postern wrote to standard error. */
bool line_is_message(const struct line *line);

/*
 * Reads each file; "-" is standard input. With `follow`, it reads the last as it grows and is
 * rotated. Says why it failed, unless `on_line` returned -ECANCELED. -ENOENT stands for any file
 * that cannot be opened.
 */
int reader_read_files(struct text_list paths, bool follow, line_visitor *on_line, void *context);

/* Splits bytes into lines, for a caller that reads them itself. Set the first three members. */
struct lines {
    struct position position;
    line_visitor *on_line;
    void *context;
    struct buf partial;
    const char *fault; /* after -EBADMSG: why this cannot be read as a log */
};

int lines_feed(struct lines *lines, const void *data, size_t size);

/* Delivers a last line that has no newline, and starts again at line 1. */
int lines_finish(struct lines *lines);
void lines_free(struct lines *lines);
