/* HTTP/1 on the wire: llhttp reads it into an http_message, and it is written anew from one. */
#pragma once

#include <llhttp.h>

#include "wire/http.h"
#include "wire/reader.h"

/*
 * Whether a stream starts like an HTTP/1 request. With `needs_target`, a method alone is not
 * enough: that is for a stream that may be another protocol with the same verbs, such as Redis.
 * Such a stream is also not kept waiting for the rest of a method that llhttp does not know.
 */
enum wire_status http1_recognize(const uint8_t *data, size_t size, bool needs_target);

/* What the next bytes of a message are. */
enum http1_part {
    HTTP1_START_LINE,
    HTTP1_FIELDS, /* of the head, or trailers */
    HTTP1_DATA,   /* of the body, or of a chunk */
    HTTP1_CHUNK_SIZE,
    HTTP1_CHUNK_END,
};

/* It owns no memory: what it has yet to parse is in the message's `lines`. */
struct http1_parser {
    llhttp_t llhttp;
    struct http_message *message;
    enum http1_part part;
    size_t head_size;
    size_t line_start;  /* offset of the unfinished line in `lines` */
    uint64_t data_left; /* in HTTP1_DATA, unless the body ends at close */
    bool doubtful;      /* the framing was repaired, so the connection is not to be used again */
    size_t value_start; /* offset of the current value in the list of fields */
    bool in_value;

    bool answers_head; /* set by the caller: this is the response to a HEAD request */
    bool is_1_0;       /* known once the head is received */
    bool keeps_alive;  /* known once the head is received */
    const char *fault; /* with WIRE_INVALID */
    bool too_large;    /* with WIRE_INVALID: the head is over HTTP_HEAD_MAX_BYTES */
};

/* Readies the parser for one message. */
void http1_parser_start(struct http1_parser *parser, llhttp_type_t type,
                        struct http_message *message);

/* Adds to the message, and stops at its end with WIRE_DONE. `*used` becomes the bytes taken. */
enum wire_status http1_parse(struct http1_parser *parser, const uint8_t *data, size_t size,
                             size_t *used);

/* The stream has ended, which completes a response that has no framing. */
enum wire_status http1_parse_end(struct http1_parser *parser);

/* Always HTTP/1.1. `chunked` must be the same for a head and for all of its body. */
void http1_write_head(struct buf *out, const struct http_head *head, bool chunked, bool close);
void http1_write_body(struct buf *out, const uint8_t *data, size_t size, bool chunked);
void http1_write_last_chunk(struct buf *out, const struct buf *trailers);
