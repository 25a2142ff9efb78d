/*
 * Blanks secrets in a stream of bytes. Each byte of a match becomes '*', so no length changes. Any
 * byte of a secret may be escaped, as in a URL, JSON or HTML.
 */
#pragma once

#include "base/buf.h"

enum {
    REDACT_SECRET_MIN = 6 /* a shorter one would match ordinary data by chance, and is ignored */
};

/* A zeroed redactor has no secret. An allocation that failed marks the output as failed. */
struct redactor {
    struct buf secrets;     /* each ends with a NUL */
    size_t match_max_bytes; /* the longest match: the longest secret, fully escaped */
    bool first_bytes[256];  /* the bytes that a match can start with */
    struct buf pending;     /* fed, and not yet released */
    size_t settled;         /* leading bytes of `pending` that no later match can include */
};

void redactor_add(struct redactor *redactor, const char *secret);

/* Blanks a complete buffer in place, such as a head. The stream is not affected. */
void redactor_blank(const struct redactor *redactor, void *data, size_t size);

void redactor_feed(struct redactor *redactor, const void *data, size_t size);

/*
 * If only real prefixes of a secret were held back, whoever can put text in the stream could guess
 * the secret a byte at a time, by watching where the output pauses. So the last word is held back
 * whatever it is, for as long as more bytes are expected soon.
 */
enum release {
    RELEASE_WORDS,   /* all but a last word, and what could begin a secret */
    RELEASE_SETTLED, /* all but what could begin a secret */
    RELEASE_ALL,     /* the stream has ended; another may follow */
};

/* Moves pending bytes to `out`. */
void redactor_release(struct redactor *redactor, enum release how, struct buf *out);
void redactor_free(struct redactor *redactor);

enum framing {
    FRAMING_NONE,
    FRAMING_WEBSOCKET,
    FRAMING_GRPC,
};

/* The position in a server's stream of messages. Starts zeroed, except for `framing`. */
struct frames {
    enum framing framing;
    uint64_t left;  /* bytes left of the current frame's payload */
    bool last;      /* the frame ends its message */
    uint8_t opcode; /* of the next WebSocket fragment to be written */
};

/*
 * Blanks secrets in WebSocket or gRPC messages, even one that is split between frames. Nothing
 * stays pending once a message is complete. Consumes all of `in` but an incomplete frame header.
 * Returns NULL, or why the rest cannot be read.
 */
const char *redact_frames(struct frames *frames, struct redactor *redactor, struct buf *in,
                          struct buf *out);
