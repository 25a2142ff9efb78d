/*
 * JSON from a log or from another process. None of it is trusted: a field may be absent or of
 * another type, and a string may hold any byte.
 */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* A field that is absent, or of another type, reads as "", zero or false. */
const char *field_text(const json_t *object, const char *key);
uint64_t field_number(const json_t *object, const char *key);
bool field_flag(const json_t *object, const char *key);
bool field_is(const json_t *object, const char *key, const char *text);

/* The length of an array. */
size_t field_count(const json_t *object, const char *key);

/* The first object in the array `key` whose "name" is `name`, or NULL. */
const json_t *field_find_named(const json_t *object, const char *key, const char *name);

/* Adds to a number, which stops at the largest that JSON readers keep exact. */
void field_add(json_t *object, const char *key, uint64_t amount);

/* A new string of any bytes, through text_escape(). NULL without memory. */
json_t *escaped_string(const void *data, size_t size);

/* As text_escape(), but a backslash stays single: the worker has written its own \xNN already. */
void append_printable(struct buf *out, const char *text, size_t size);

/* Appends the strings of the array `key` in that way, with `separator` between them. */
void append_joined(struct buf *out, const json_t *object, const char *key, const char *separator);

/* Appends a value as JSON in printable ASCII. `flags` are those of json_dumps(). */
void append_json(struct buf *out, const json_t *value, size_t flags);
