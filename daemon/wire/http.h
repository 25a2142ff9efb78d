/*
 * One HTTP request or response, whatever its version and framing. Parsers fill it in and writers
 * drain it, so nothing reaches a peer that was not parsed, checked and written anew.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"
#include "wire/name.h"

#define HTTP_HEAD_MAX_BYTES (64 * KIB)

enum {
    HTTP_METHOD_SIZE = 24,
    HTTP_AUTHORITY_SIZE = NAME_SIZE + 8,
    HTTP_UPGRADE_SIZE = 64
};

/* A list of fields is a buf of NUL-terminated names and values, in turn. */
struct http_field {
    const char *name, *value;
};

/* Steps to the next field; `field` starts zeroed. */
bool http_fields_next(const struct buf *fields, struct http_field *field);
void http_fields_add(struct buf *fields, const char *name, const char *value);

/* The first value of that name, in any letter case; NULL if there is none. */
const char *http_fields_get(const struct buf *fields, const char *name);

/* Removes the fields whose names `unwanted` picks. */
void http_fields_drop(struct buf *fields, bool (*unwanted)(const char *name, const void *context),
                      const void *context);

/* Compares names as CGI and PHP do: in any letter case, and with all punctuation equal. */
bool http_names_alike(const char *name, const char *other);
bool http_is_token_char(uint8_t c);
bool http_is_token(const char *text);

/* The length of the token that `text` starts with. */
size_t http_token_size(const char *text);

/* Whether it holds a control character other than a tab. */
bool http_has_control(const char *text);

/* Whether the field is hop-by-hop, Host or about framing: postern writes those itself. */
bool http_is_hop_field(const char *name);

/* A zeroed head is empty. */
struct http_head {
    /* A request: */
    char method[HTTP_METHOD_SIZE];
    char authority[HTTP_AUTHORITY_SIZE]; /* as the client wrote it; may be empty */
    char host[NAME_SIZE];                /* its canonical name; empty for an address */
    struct buf target;                   /* a path and query, or "*" */

    /* A response: */
    struct buf phrase;
    unsigned status;

    /* http_finish_*() removes the hop fields: see http_is_hop_field(). */
    struct buf fields;
    uint64_t length;
    char upgrade[HTTP_UPGRADE_SIZE]; /* the protocol to switch to, if any */
    bool has_length;
    bool has_body;      /* a body may follow, though it may prove empty */
    bool ends_at_close; /* it has neither a length nor chunks (RFC 9112, 6.3) */
};

struct http_message {
    struct http_head head;
    struct buf body;     /* received, and not yet forwarded */
    uint64_t body_total; /* bytes received in all */
    struct buf trailers;
    struct buf lines; /* of HTTP/1: received, and not yet parsed */
    bool head_received, received;
    bool truncated;  /* with `received`: it ended only because TLS closed without close_notify */
    bool is_spooled; /* with `received`: more of it waits on disk, and is yet to come to `body` */
    bool head_sent, sent;
};

/* Whether nothing but trailers is left to send. */
static inline bool http_body_is_over(const struct http_message *message)
{
    return message->received && !message->is_spooled && buf_size(&message->body) == 0;
}

static inline void http_body_append(struct http_message *message, const void *data, size_t size)
{
    buf_append(&message->body, data, size);
    message->body_total += size;
}

/*
 * Each checks what a parser collected and brings it into the form above. It returns NULL, or a
 * clause that says what is wrong.
 */
const char *http_finish_request(struct http_head *head);
const char *http_finish_response(struct http_head *head);
const char *http_finish_trailers(struct buf *trailers);

/* `answers_head`: the request was a HEAD (RFC 9112, 6.3). */
bool http_response_has_body(const struct http_head *head, bool answers_head);

/* The usual reason phrase; "" for an uncommon status. */
const char *http_phrase(unsigned status);

/* The target without its query, which may hold secrets. The caller frees it. */
char *http_path(const struct http_head *head);

void http_head_free(struct http_head *head);
void http_message_free(struct http_message *message);
