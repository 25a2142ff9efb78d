/* Printing to standard output. Whatever comes from JSON is escaped on the way: see json.h. */
#pragma once

#include "cli/common/json.h"

/* Prints `pattern`, with the object's string in place of {KEY}, and its number for {#KEY}. */
void print_fields(const json_t *object, const char *pattern);

/* The same, if the string `key` is not empty. */
void print_if_set(const json_t *object, const char *key, const char *pattern);

/* Prints the strings of the array `key`, with `separator` between them. */
void print_joined(const json_t *object, const char *key, const char *separator);

/* Prints at most `limit` bytes of a string, and nothing for any other value. */
void print_string(const json_t *string, size_t limit);

/* As a policy spells it, and to the second unless it is less. */
void print_duration(uint64_t ms);

/* Indented, in ASCII, and with a newline. */
void print_json(const json_t *value);

/* Prints and frees `text`. Prints nothing and returns -ENOMEM if it could not be built. */
int print_buf(struct buf *text);

/* Whether standard output is a terminal, and neither NO_COLOR nor TERM objects. */
bool print_wants_colour(void);
