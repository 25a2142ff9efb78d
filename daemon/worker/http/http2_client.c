/* HTTP/2 towards the client. Each stream is judged alone, and a denial ends only that stream. */
#include <string.h>

#include "wire/http2.h"
#include "worker/http/http2.h"

static void refuse(struct exchange *exchange, unsigned status, const char *fault)
{
    if (!exchange->refused)
        exchange_refuse(exchange, (struct verdict){.reason = REASON_MALFORMED}, status, fault);
}

static void end_exchange(struct peer *peer, struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    http2_stream_free(peer, stream);
    exchange_free(exchange);
}

static void on_request(struct peer *peer, int32_t id)
{
    struct http2 *http2 = peer->state;
    /* nghttp2 does not count those that are closed, and still have a body on its way out. */
    struct exchange *exchange =
        http2->stream_count < (size_t)2 * HTTP2_STREAMS_MAX ? exchange_new(peer->session) : NULL;
    struct http2_stream *stream = exchange ? http2_stream_new(peer, exchange) : NULL;
    if (stream) {
        stream->id = id;
        return;
    }
    if (exchange)
        exchange_free(exchange);
    http2_check(peer, nghttp2_submit_rst_stream(http2->session, 0, id, NGHTTP2_REFUSED_STREAM));
}

/* Some clients end a GET with an empty frame, so its head alone does not say that it has a body. */
static bool is_undecided(const struct http_head *head)
{
    return head->has_body && !head->has_length &&
           (strcmp(head->method, "GET") == 0 || strcmp(head->method, "HEAD") == 0);
}

static void on_fields(struct peer *peer, struct http2_stream *stream, bool ended)
{
    (void)peer;
    struct exchange *exchange = stream->exchange;
    struct http_message *request = &exchange->request;
    if (exchange->refused)
        return;
    bool is_head = !request->head.method[0];
    const char *fault = !is_head ? http2_take_trailers(stream)
                        : stream->too_large
                            ? "the head is over 64 KiB"
                            : http2_read_request(&request->head, &stream->fields, ended);
    if (fault)
        refuse(exchange, stream->too_large ? 431 : 0, fault);
    else if (is_head)
        request->head_received = !is_undecided(&request->head);
}

static void on_closed(struct peer *peer, struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    if (exchange->state == EXCHANGE_READING && !exchange->request.head_received)
        refuse(exchange, 0, "the stream was reset before it held a valid request");
    /* Otherwise an origin that answered early may still be taking the request. */
    if (!exchange->request.received || !exchange->reply->sent)
        end_exchange(peer, stream);
}

static void decide_body(struct exchange *exchange)
{
    struct http_message *request = &exchange->request;
    if (exchange->state != EXCHANGE_READING || request->head_received ||
        (buf_size(&request->body) == 0 && !request->received))
        return;
    request->head.has_body = buf_size(&request->body) > 0;
    request->head_received = true;
}

static void send_response(struct peer *peer, struct http2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    struct http_message *response = stream->outgoing = exchange->reply;
    if (!stream_has_room(&peer->stream))
        return;
    if (exchange->interim.status) {
        http2_submit_interim(peer, stream, &exchange->interim);
        http_head_free(&exchange->interim);
    }
    if (response->head_received && !response->head_sent) {
        peer->session->conn->status = response->head.status;
        http2_submit(peer, stream);
    }
    if (exchange->broken && buf_size(&response->body) == 0)
        http2_reset(peer, stream,
                    exchange->unprocessed ? NGHTTP2_REFUSED_STREAM : NGHTTP2_INTERNAL_ERROR);
}

static void advance(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    http2_receive(peer);
    list_each (node, &http2->streams) {
        struct http2_stream *stream = CONTAINER_OF(node, struct http2_stream, link);
        if (!stream->closed) {
            decide_body(stream->exchange);
            send_response(peer, stream);
            http2_stream_flow(peer, stream);
        } else if (stream->exchange->state == EXCHANGE_OVER) {
            end_exchange(peer, stream);
        }
    }
    http2_send(peer);
    if (peer->finished && http2->fault)
        session_log_denial(peer->session, REASON_MALFORMED, http2->fault);
}

static void detach(struct peer *peer, struct exchange *exchange)
{
    http2_stream_free(peer, http2_stream_of(peer, exchange));
}

int http2_client_open(struct peer *peer)
{
    static const struct http2_side side = {
        .codec = {.advance = advance,
                  .detach = detach,
                  .free = http2_free,
                  .memory = http2_memory,
                  .multiplexes = true},
        .serves = true,
        .on_request = on_request,
        .on_fields = on_fields,
        .on_closed = on_closed,
    };
    return http2_open(peer, &side);
}
