/*
 * Blanks secrets in a stream of WebSocket or gRPC messages from a server. Frame headers cannot hide
 * a secret that they split, and nothing is held back once a message is complete.
 */
#pragma once

#include "wire/redact.h"

enum framing {
    FRAMING_NONE,
    FRAMING_WEBSOCKET,
    FRAMING_GRPC,
};

/* Starts zeroed, but for `framing`. */
struct frames {
    enum framing framing;
    uint64_t left;  /* of the current frame's payload */
    bool last;      /* the frame ends its message */
    uint8_t opcode; /* of the next WebSocket fragment to be written */
};

/* Consumes `in`, but for the start of a header. Returns NULL, or why the rest cannot be read. */
const char *frames_redact(struct frames *frames, struct redactor *redactor, struct buf *in,
                          struct buf *out);
