/* What the fuzz targets share. A property that does not hold aborts, so that the input is kept. */
#pragma once

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "policy/policy.h"
#include "wire/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the bytes before the next `mark`, or all that are left, and drops the mark. */
struct reader take_until(struct reader *input, char mark);

/* The same, as a string that the caller frees. */
char *take_string(struct reader *input, char mark);

/* Whether it is all printable ASCII, apart from the characters in `others`. */
bool is_printable(const void *data, size_t size, const char *others);

bool is_canonical(const char *name);
bool same_bytes(const struct buf *a, const struct buf *b);

/* Checks that a failure was explained, in text that is safe for a terminal, and frees the text. */
void check_explained(int result, struct buf *error);

/* For a text that is valid. */
struct policy *parse_policy(const char *text);

/* An unnamed file in memory that holds these bytes. The caller closes it. */
int memory_file(const void *data, size_t size);
