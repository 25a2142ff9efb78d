/* HTTP/1.1 towards an origin. The connection is reused only after a whole, well-framed exchange. */
#include <string.h>

#include "worker/http/http1.h"
#include "worker/http/request_quota.h"
#include "worker/http/session.h"

/* It fits in the first window of an HTTP/2 stream, so its owner never waits. */
#define SMALL_BODY_MAX (32 * KIB)

static void expect_response(struct http1 *http1)
{
    struct exchange *exchange = http1->exchange;
    http1_parser_start(&http1->parser, HTTP_RESPONSE, &exchange->response);
    http1->parser.answers_head = strcmp(exchange->request.head.method, "HEAD") == 0;
}

static bool has_room(const struct peer *peer, const struct exchange *exchange)
{
    (void)exchange;
    const struct http1 *http1 = peer->state;
    return !http1->exchange && !peer->stream.ended && !peer->stream.shut;
}

static int attach(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    http1->exchange = exchange;
    expect_response(http1);
    return 0;
}

static void detach(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    http1->exchange = NULL;
    if (!exchange->request.head_sent)
        return;
    peer->reused = true;
    if (!exchange->response.received || !exchange->request.sent)
        peer_finish(peer, "the exchange was cut short");
    else if (http1->tunnel || !http1->parser.keeps_alive || peer->stream.shut)
        peer_finish(peer, NULL);
}

/* From here on both messages are endless bodies. */
static const char *begin_tunnel(struct http1 *http1, struct exchange *exchange)
{
    if (!exchange->request.head.upgrade[0] || !exchange->response.head.upgrade[0] ||
        !exchange->request.sent)
        return "the origin switched protocols unasked";
    http1->tunnel = true;
    exchange->request.received = exchange->request.sent = exchange->response.received = false;
    exchange->response.head.has_length = false;
    return NULL;
}

static const char *receive_response(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *response = &exchange->response;
    if (exchange->interim.status)
        return NULL;
    enum wire_status status = http1_receive(peer, response);
    if (status == WIRE_INVALID)
        return http1->parser.fault;
    if (response->truncated && peer->session->client->codec->multiplexes) {
        response->received = false;
        return "the origin ended TLS without close_notify, in a body that has no length";
    }
    if (status != WIRE_DONE || http1->tunnel || response->head.status >= 200)
        return NULL;
    if (response->head.status == 101)
        return begin_tunnel(http1, exchange);

    exchange->interim = response->head;
    response->head = (struct http_head){0};
    http_message_free(response);
    expect_response(http1);
    return NULL;
}

static void fail(struct peer *peer, struct exchange *exchange, const char *fault)
{
    const struct http1 *http1 = peer->state;
    bool unanswered = peer->reused && http1->parser.head_size == 0;
    if (exchange->response.head.status == 101 && !http1->tunnel)
        http_message_free(&exchange->response);
    peer_finish(peer, fault);
    if (!unanswered) {
        exchange_fail(exchange, fault);
        return;
    }
    /*
     * An origin may close an idle connection just as it is used again. HTTP/1 clients know to retry
     * when that happens to them, so it must look the same, and not like a 502. HTTP/2 clients
     * cannot be shown that.
     */
    bool multiplexed = peer->session->client->codec->multiplexes;
    bool ours = !exchange->request.head_sent || (multiplexed && exchange_is_repeatable(exchange));
    if (!ours || !exchange_retry(exchange))
        exchange_break(exchange, fault);
}

/* Returns false if the request is refused, or is small and yet to show whether it has trailers. */
static bool choose_framing(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *request = &exchange->request;
    const struct http_head *head = &request->head;
    if (peer->session->client->codec->multiplexes) {
        if (http1_make_room_for_trailers(request, false) && !request_quota_chunks(exchange))
            return false;
        if (!request->received && head->has_length && head->length <= SMALL_BODY_MAX &&
            !http_fields_get(&head->fields, "expect"))
            return false;
    }
    http1->chunked = head->has_body && !head->has_length;
    return true;
}

/* Returns NULL, or why the request cannot arrive whole. */
static const char *send_request(struct peer *peer, struct exchange *exchange)
{
    const struct http1 *http1 = peer->state;
    struct http_message *request = &exchange->request;
    if (!http1->chunked && request->received && buf_size(&request->trailers) > 0)
        return "HTTP/1.1 cannot carry the request's trailers: announce them in a Trailer header";
    if (http1->tunnel && peer->stream.write_error < 0 && exchange->response.received &&
        buf_size(&request->body) > 0)
        return stream_fault(&peer->stream);
    http1_send(peer, request);
    if (request->sent && (http1->tunnel || exchange->client_ended)) {
        peer->stream.truncates = peer->session->client->stream.truncated;
        stream_shut(&peer->stream);
    }
    return NULL;
}

/* Whether the origin has all of the request, or will take no more of it. */
static bool is_request_over(const struct peer *peer, const struct exchange *exchange)
{
    const struct http1 *http1 = peer->state;
    if (exchange->request.sent && stream_unsent(&peer->stream) == 0)
        return true;
    return !http1->tunnel && (peer->stream.write_error < 0 || peer->stream.ended);
}

static void advance(struct peer *peer)
{
    struct http1 *http1 = peer->state;
    struct exchange *exchange = http1->exchange;
    bool heard = peer->stream.ended || buf_size(&peer->stream.in) > 0;
    if (!exchange || !exchange->request.head_sent) {
        /* Whatever an origin says unasked could be taken for the answer to the next request. */
        if (heard && exchange)
            fail(peer, exchange, "the origin closed the connection");
        else if (heard)
            peer_finish(peer, NULL);
        if (heard || !exchange || exchange->state != EXCHANGE_FORWARDING ||
            !choose_framing(peer, exchange))
            return;
    }

    const char *fault = send_request(peer, exchange);
    if (fault) {
        exchange_fail(exchange, fault);
        return;
    }
    fault = receive_response(peer, exchange);
    if (fault)
        fail(peer, exchange, fault);
    else if (exchange->response.received && is_request_over(peer, exchange))
        exchange_leave_origin(exchange);
}

int http1_origin_open(struct peer *peer)
{
    static const struct codec codec = {.advance = advance,
                                       .has_room = has_room,
                                       .attach = attach,
                                       .detach = detach,
                                       .free = http1_free};
    return http1_open(peer, &codec);
}
