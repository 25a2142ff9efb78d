/* The fields of a record that was read back. The file may have been edited: none is trusted. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "wire/addr.h"

/* A field that is absent, or of another type, reads as "", zero or false. */
const char *record_text(const json_t *record, const char *key);
uint64_t record_number(const json_t *record, const char *key);
bool record_flag(const json_t *record, const char *key);
bool record_is(const json_t *record, const char *key, const char *text);

/* How many events it stands for. */
uint64_t record_count(const json_t *record);

/* The address in `destination` or `upstream`; false if there is none. */
bool record_address(const json_t *record, const char *key, struct addr *address);

/* Its host, or else the address that it was aimed at, or else "". */
const char *record_host(const json_t *record, char address[ADDR_TEXT_SIZE]);

/* Appends that, with the port, as printable text. */
void record_append_target(struct buf *out, const json_t *record);

/* As text_escape(), but a backslash stays single: the log has its own \xNN already. */
void append_printable(struct buf *out, const char *text, size_t size);

/* Appends a value as one line of JSON in printable ASCII. */
void append_json(struct buf *out, const json_t *value, size_t flags);

/* Adds to a number in an object, which stops at the largest that JSON readers keep exact. */
void counter_add(json_t *object, const char *key, uint64_t amount);
