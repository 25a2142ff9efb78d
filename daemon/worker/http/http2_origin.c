/* HTTP/2 towards an origin. */
#include <errno.h>
#include <string.h>

#include "wire/http2.h"
#include "worker/http/http2.h"

static bool takes_requests(const struct peer *peer)
{
    const struct http2 *http2 = peer->state;
    return !peer->finished && !peer->stream.ended &&
           nghttp2_session_check_request_allowed(http2->session);
}

static bool has_room(const struct peer *peer, const struct exchange *exchange)
{
    const struct http2 *http2 = peer->state;
    return !exchange->request.head.upgrade[0] && takes_requests(peer) &&
           http2->stream_count < nghttp2_session_get_remote_settings(
                                     http2->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

static int attach(struct peer *peer, struct exchange *exchange)
{
    return http2_stream_new(peer, exchange) ? 0 : -ENOMEM;
}

/* The reset also keeps nghttp2 from sending a head that is still in its queue. */
static void detach(struct peer *peer, struct exchange *exchange)
{
    struct http2_stream *stream = http2_stream_of(peer, exchange);
    peer->reused |= exchange->response.received;
    http2_reset(peer, stream, NGHTTP2_CANCEL);
    http2_stream_free(peer, stream);
}

static const char *take_head(struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    struct http_message *response = &exchange->response;
    if (stream->too_large)
        return "the head is over 64 KiB";
    const char *fault = http2_read_response(&response->head, &stream->fields,
                                            strcmp(exchange->request.head.method, "HEAD") == 0);
    if (fault || response->head.status >= 200) {
        response->head_received = !fault;
        return fault;
    }
    /* Of those that arrive together only one is kept. A client may be waiting for a 100. */
    if (exchange->interim.status != 100 && !(exchange->invited && response->head.status == 100)) {
        http_head_free(&exchange->interim);
        exchange->interim = response->head;
        response->head = (struct http_head){0};
    }
    http_head_free(&response->head);
    return NULL;
}

static void on_fields(struct peer *peer, struct http2_stream *stream, bool ended)
{
    (void)peer, (void)ended;
    const char *fault =
        stream->incoming->head_received ? http2_take_trailers(stream) : take_head(stream);
    if (fault)
        exchange_fail(stream->exchange, fault);
}

/* The origin is known not to have acted on the request (RFC 9113, 8.7). */
static void turn_back(struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    if (!stream->spent && exchange_retry(exchange))
        return;
    exchange->unprocessed = true;
    exchange_break(exchange, "the origin refused the stream");
}

static void on_closed(struct peer *peer, struct http2_stream *stream)
{
    (void)peer;
    struct exchange *exchange = stream->exchange;
    if (exchange->response.received)
        exchange_enter(exchange, EXCHANGE_OVER);
    else if (stream->error == NGHTTP2_REFUSED_STREAM && !exchange->response.head_received)
        turn_back(stream);
    else
        exchange_fail(exchange, "the origin reset the stream, or broke HTTP/2's rules on it");
}

/* Those that are left fail when the peer is closed. */
static void settle_streams(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    list_each (node, &http2->streams) {
        struct http2_stream *stream = CONTAINER_OF(node, struct http2_stream, link);
        struct exchange *exchange = stream->exchange;
        if (exchange->response.received)
            exchange_enter(exchange, EXCHANGE_OVER);
        else if (stream->id == 0 || (peer->reused && exchange_is_repeatable(exchange)))
            exchange_retry(exchange);
    }
}

static void advance(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    http2_receive(peer);
    list_each (node, &http2->streams) {
        struct http2_stream *stream = CONTAINER_OF(node, struct http2_stream, link);
        if (stream->id != 0)
            http2_stream_flow(peer, stream);
        else if (stream_lacks_certificate(&peer->stream))
            exchange_fail(stream->exchange, STREAM_NO_CERTIFICATE);
        else if (!takes_requests(peer))
            turn_back(stream);
        else if (stream->exchange->state == EXCHANGE_FORWARDING)
            http2_submit(peer, stream);
    }
    http2_send(peer);
    if (peer->finished)
        settle_streams(peer);
}

int http2_origin_open(struct peer *peer)
{
    static const struct http2_side side = {
        .codec = {.advance = advance,
                  .has_room = has_room,
                  .attach = attach,
                  .detach = detach,
                  .free = http2_free,
                  .memory = http2_memory,
                  .multiplexes = true},
        .on_fields = on_fields,
        .on_closed = on_closed,
    };
    return http2_open(peer, &side);
}
