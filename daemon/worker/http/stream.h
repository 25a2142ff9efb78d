/* A socket, with or without TLS, and a queue of plain bytes each way. An empty queue is freed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"
#include "sys/loop.h"
#include "worker/http/tls.h"

/* A queue or a body takes no more while it holds this much. */
#define STREAM_FULL (64 * KIB)

#define STREAM_NO_CERTIFICATE                                                                     \
    "the origin wants a client certificate, which cannot pass through inspection: give the host " \
    "a rule with `inspect: false` and no request terms, and no credential"

struct stream {
    struct watch watch;
    struct tls *tls; /* NULL in the clear */
    struct buf in, out;
    uint64_t bytes_in, bytes_out; /* on the socket */
    int read_error, write_error;
    bool ended;     /* nothing more will be added to `in`; with `read_error`, not cleanly */
    bool truncated; /* with `ended`: by a FIN in place of TLS's close_notify */
    bool truncates; /* stream_shut() is to end it in that way too */
    bool shut;
};

/* Takes bytes that came from the socket. */
void stream_take(struct stream *stream, const uint8_t *data, size_t size);

/* Each returns whether anything changed. stream_fill() reads only into an empty queue. */
bool stream_fill(struct stream *stream);
bool stream_flush(struct stream *stream);

/* Half-closes, once `out` is written. */
void stream_shut(struct stream *stream);

/* A constant clause for `read_error` or `write_error`; NULL if there is neither. */
const char *stream_fault(const struct stream *stream);

/* Whether an origin asked for a client certificate, and left with no word when it got none. */
bool stream_lacks_certificate(const struct stream *stream);

static inline bool stream_is_spent(const struct stream *stream)
{
    return stream->ended && buf_size(&stream->in) == 0;
}

static inline size_t stream_unsent(const struct stream *stream)
{
    return buf_size(&stream->out) + (stream->tls ? buf_size(&stream->tls->sealed) : 0);
}

static inline bool stream_has_room(const struct stream *stream)
{
    return stream_unsent(stream) < STREAM_FULL;
}

void stream_close(struct stream *stream);
