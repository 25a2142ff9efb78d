/*
 * What the HTTP/2 codecs for the client and for an origin have in common. nghttp2 keeps the frames
 * and the stream states; this joins each of its streams to an exchange.
 *
 * A stream's window is given back only as its body is passed on, which is the back-pressure. The
 * connection's is given back at once, so that one stalled stream stalls no other. Windows start
 * small, and those of streams that keep up grow, out of a budget that the connection shares.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "worker/http/exchange.h"
#include "worker/http/peer.h"

enum {
    HTTP2_STREAMS_MAX = 128
};

struct http2_stream {
    struct list link;
    int32_t id; /* zero until a request is submitted */
    struct exchange *exchange;
    struct http_message *incoming, *outgoing;
    struct buf fields; /* of the head or trailers that are arriving */
    bool too_large;    /* likewise */
    size_t unconsumed; /* received, and not yet given back to the window */
    size_t window, passed;
    bool starved; /* nghttp2 waits to be told of more to send */
    bool spent;   /* some of the outgoing body is gone */
    bool reset;   /* by us */
    bool closed;  /* by nghttp2, with `error` */
    uint32_t error;
};

/* What differs between the two sides. These run inside nghttp2's callbacks. */
struct http2_side {
    struct codec codec;
    bool serves;
    void (*on_request)(struct peer *peer, int32_t id);

    /* A head or trailers are in `stream->fields`. `ended` says that nothing follows. */
    void (*on_fields)(struct peer *peer, struct http2_stream *stream, bool ended);
    void (*on_closed)(struct peer *peer, struct http2_stream *stream);
};

/* A peer's `state`. */
struct http2 {
    const struct http2_side *side;
    nghttp2_session *session;
    struct list streams;
    size_t stream_count;
    size_t growth;     /* of all windows */
    const char *fault; /* how the peer broke the protocol, if it did */
};

int http2_open(struct peer *peer, const struct http2_side *side);
void http2_free(struct peer *peer);
size_t http2_memory(const struct peer *peer);

/* NULL if memory ran out. */
struct http2_stream *http2_stream_new(struct peer *peer, struct exchange *exchange);
struct http2_stream *http2_stream_of(const struct peer *peer, const struct exchange *exchange);
void http2_stream_free(struct peer *peer, struct http2_stream *stream);

/* The three steps of a codec's turn: before its streams, for each of them, and after them. */
void http2_receive(struct peer *peer);
void http2_stream_flow(struct peer *peer, struct http2_stream *stream);
void http2_send(struct peer *peer);

/* Submits the outgoing head, after which its body and trailers follow by themselves. */
void http2_submit(struct peer *peer, struct http2_stream *stream);
void http2_submit_interim(struct peer *peer, struct http2_stream *stream,
                          struct http_head *interim);
void http2_reset(struct peer *peer, struct http2_stream *stream, uint32_t error);

/* Moves `stream->fields` to the incoming trailers. Returns NULL, or what is wrong with them. */
const char *http2_take_trailers(struct http2_stream *stream);

/* Ends the peer if `result` is one of nghttp2's errors. */
void http2_check(struct peer *peer, ssize_t result);
