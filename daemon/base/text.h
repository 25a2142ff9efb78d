/* Matches untrusted text, and makes it safe to print: escaped, in hex, or as a hash. */
#pragma once

#include "base/buf.h"

enum {
    SHA256_HEX_SIZE = 65
};

/* A view of strings that someone else owns. */
struct text_list {
    const char *const *items;
    size_t count;
};

/* Appends printable ASCII as it is, a backslash doubled, and every other byte as \xNN. */
void text_escape(struct buf *out, const void *data, size_t size);

/* Writes 2 * size lower-case digits and a NUL. */
void text_hex(char *out, const void *data, size_t size);

/* Whether any of the fnmatch() patterns matches. They end with NULL, and NULL stands for none. */
bool text_matches_any(const char *text, const char *const *patterns);

int text_sha256(char hex[SHA256_HEX_SIZE], const void *data, size_t size);
