/*
 * Request paths, and the patterns of `paths`. Private to policy/.
 *
 * A path is forwarded as it came, and origins differ in what they make of it. So it is read in
 * several ways, and matches a pattern only if it does so in each of them.
 */
#pragma once

#include "base/buf.h"

enum {
    PATH_MAX_BYTES = 8192,
    PATTERN_MAX_BYTES = 512,
};

enum path_reading {
    PATH_LITERAL, /* only what no URL can hold unescaped is decoded, such as a space */
    PATH_DECODED, /* decoded until nothing changes */
    PATH_LIBERAL, /* then cut at '?' or '#', without ";parameters", and with slashes merged */
    PATH_READINGS,
};

/* In a pattern, "*" and "**" are held as control characters, which no path may have. */
enum {
    PATH_STAR = 1,
    PATH_DOUBLE_STAR = 2,
};

/* A path or a pattern. A zeroed one is empty. */
struct path {
    char *readings[PATH_READINGS];
};

/* For -EINVAL, `*fault` is a clause that says why the path is unsafe. Free it in any case. */
int path_read(struct path *path, const char *text, size_t size, bool is_pattern,
              const char **fault);
void path_free(struct path *path);

/* Reads a pattern as a person typed it, and explains -EINVAL in `cause`. */
int pattern_parse(struct path *pattern, const char *text, struct buf *cause);

/* Appends it as printable ASCII with no space; equal patterns give equal text. */
void pattern_format(struct buf *out, const struct path *pattern);

/*
 * Its time is at most the product of the two lengths. If `path` is a pattern too, true means that
 * `pattern` matches all that it does.
 */
bool pattern_matches(const struct path *pattern, const struct path *path);

/*
 * A loose match, for a pattern that a request must not evade: one reading is enough, and letter
 * case and a final slash do not count.
 */
bool pattern_resembles(const struct path *pattern, const struct path *path);
