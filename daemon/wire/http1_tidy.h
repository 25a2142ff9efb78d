/*
 * Rewrites the lines of an HTTP/1 message for llhttp, which runs with no leniency. Private to
 * http1.c.
 *
 * llhttp knows a fixed list of methods, and refuses some valid requests and many responses that
 * curl and browsers take. So a request loses only what has no meaning, and a response is repaired.
 *
 * Folded lines are joined before they come here. Each function takes text without its line ending,
 * and appends whole lines to `out`. It returns NULL, or a clause that says what is wrong.
 */
#pragma once

#include "wire/http.h"

/* The method and the target go to `head`, and llhttp is given stand-ins for them. */
const char *http1_tidy_request_line(struct buf *out, const char *line, struct http_head *head);
const char *http1_tidy_status_line(struct buf *out, const char *line);

/* Chunk extensions are dropped (RFC 9112, 7.1.1). */
const char *http1_tidy_chunk_size(struct buf *out, const char *line);

/* `lines` holds the field lines, each ended by a NUL. The blank line is appended after them. */
const char *http1_tidy_request_fields(struct buf *out, const struct buf *lines);
const char *http1_tidy_response_trailers(struct buf *out, const struct buf *lines);

/* Sets `*doubtful` if the origin may have meant the body to end elsewhere. */
const char *http1_tidy_response_fields(struct buf *out, const struct buf *lines, bool *doubtful);
