/* The path and the parameters of a URL, and percent-encoding. */
#pragma once

#include "wire/http.h"
#include "wire/reader.h"

/* What precedes the '?' of the request's target, and what follows it, which may be nothing. */
struct reader path_of(const struct http_head *request);
struct reader query_of(const struct http_head *request);

/* Replaces `name` and `value` with those of the next parameter, decoded. False past the last. */
bool query_next(struct reader *query, struct buf *name, struct buf *value);

/* Decodes each valid escape once, in place, and returns the new size. */
size_t percent_decode(char *text, size_t size);

/* The byte that the escape at `text` stands for, or -1 if there is none. */
int percent_byte(const char *text, size_t size);
