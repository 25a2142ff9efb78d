/* The HTTP/1 codec, towards the client and towards an origin. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "wire/http1.h"
#include "worker/http/forward.h"
#include "worker/http/peer.h"
#include "worker/http/request_quota.h"

/* It fits in the first window of an HTTP/2 stream, so its client never waits. */
#define SMALL_BODY_MAX (32 * KIB)

/* A peer's `state`. HTTP/1 carries one exchange at a time. */
struct http1 {
    struct exchange *exchange;
    struct http1_parser parser;
    bool chunked; /* the message that is being written */
    bool closing; /* the connection ends with this exchange */
    bool tunnel;  /* after a 101, all bytes either way are body */
};

static int open_codec(struct peer *peer, const struct codec *codec)
{
    peer->state = calloc(1, sizeof(struct http1));
    if (!peer->state)
        return -ENOMEM;
    peer->codec = codec;
    return 0;
}

static void free_codec(struct peer *peer)
{
    free(peer->state);
}

static enum wire_status receive_end(struct peer *peer, struct http_message *message)
{
    struct http1 *http1 = peer->state;
    peer->session->moved = true;
    if (peer->stream.read_error < 0) {
        http1->parser.fault = stream_fault(&peer->stream);
        return WIRE_INVALID;
    }
    if (!http1->tunnel && http1_parse_end(&http1->parser) != WIRE_DONE)
        return WIRE_INVALID;
    message->received = true;
    message->truncated = peer->stream.truncated;
    return WIRE_DONE;
}

/* Parses what has arrived into `message`, while that has room. */
static enum wire_status receive(struct peer *peer, struct http_message *message)
{
    struct http1 *http1 = peer->state;
    struct buf *in = &peer->stream.in;
    if (message->received)
        return WIRE_DONE;
    if (buf_size(in) == 0)
        return peer->stream.ended ? receive_end(peer, message) : WIRE_MORE;
    if (buf_size(&message->body) >= STREAM_FULL)
        return WIRE_MORE;

    size_t used = buf_size(in);
    enum wire_status status = WIRE_MORE;
    if (http1->tunnel)
        http_body_append(message, buf_data(in), used);
    else
        status = http1_parse(&http1->parser, buf_data(in), used, &used);
    buf_consume(in, used);
    peer->session->moved = true;
    return status;
}

/*
 * HTTP/2 can still reset a message, or add trailers, after all of its Content-Length. Until it has
 * ended, the byte that would complete it in HTTP/1 stays here.
 */
static size_t sendable_size(const struct http_message *message)
{
    size_t size = buf_size(&message->body);
    bool is_last = message->head.has_length && message->body_total == message->head.length;
    return size - (size > 0 && is_last && !message->received);
}

/*
 * Only chunks can be followed by trailers. Before the head of an HTTP/2 message is sent, this drops
 * its length if trailers are likely, and returns whether it did.
 */
static bool make_room_for_trailers(struct http_message *message, bool expected)
{
    struct http_head *head = &message->head;
    expected |= buf_size(&message->trailers) > 0 || http_fields_get(&head->fields, "trailer");
    if (!expected || !head->has_body || !head->has_length)
        return false;
    head->has_length = false;
    return true;
}

/* Writes what there is of `message`, while the stream has room. */
static void send_message(struct peer *peer, struct http_message *message)
{
    struct http1 *http1 = peer->state;
    struct buf *out = &peer->stream.out;
    if (!message->head_received || message->sent || !stream_has_room(&peer->stream))
        return;
    size_t size_before = buf_size(out);
    if (!message->head_sent && peer->forwarder)
        forward_write_head(peer, &message->head, http1->chunked);
    else if (!message->head_sent)
        http1_write_head(out, &message->head, http1->chunked, http1->closing);
    message->head_sent = true;

    out->failed |= message->body.failed;
    size_t size = MIN(sendable_size(message), STREAM_FULL);
    http1_write_body(out, buf_data(&message->body), size, http1->chunked);
    buf_consume(&message->body, size);
    message->sent = http_body_is_over(message);
    if (message->sent && http1->chunked)
        http1_write_last_chunk(out, &message->trailers);
    peer->session->moved |= message->sent || buf_size(out) != size_before;
}

/* The client. A pipelined request is not read until the one before it is over. */

static void begin_exchange(struct peer *peer)
{
    struct http1 *http1 = peer->state;
    struct buf *in = &peer->stream.in;
    /* Some clients send a blank line after a body (RFC 9112, 2.2). */
    while (buf_size(in) > 0 && (buf_data(in)[0] == '\r' || buf_data(in)[0] == '\n')) {
        buf_consume(in, 1);
        peer->session->moved = true;
    }
    if (buf_size(in) == 0) {
        if (peer->stream.ended)
            peer_finish(peer, NULL);
        return;
    }
    http1->exchange = exchange_new(peer->session);
    if (http1->exchange)
        http1_parser_start(&http1->parser, HTTP_REQUEST, &http1->exchange->request);
    else
        peer_finish(peer, strerror(ENOMEM));
}

static void receive_request(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    if (exchange->refused || exchange->broken)
        return;
    if (receive(peer, &exchange->request) == WIRE_INVALID) {
        /* A client that gives up an upload has sent nothing wrong. */
        if (exchange->state != EXCHANGE_READING && stream_is_spent(&peer->stream))
            peer_finish(peer, exchange->reply->sent ? NULL : http1->parser.fault);
        else
            exchange_refuse(exchange, (struct verdict){.reason = REASON_MALFORMED},
                            http1->parser.too_large ? 431 : 0, http1->parser.fault);
    } else if (exchange->request.received && stream_is_spent(&peer->stream) &&
               !exchange->client_ended) {
        exchange->client_ended = peer->session->moved = true;
    }
}

static void frame_response(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *response = exchange->reply;
    const struct http_head *head = &response->head;
    if (exchange->multiplexed_origin && !exchange->refused && !http1->parser.is_1_0)
        make_room_for_trailers(response,
                               http_fields_get(&exchange->request.head.fields, "te") != NULL);
    /* Clients differ on whether such a body is whole without close_notify, so each judges it. */
    bool unframed = http1->parser.is_1_0 || (head->ends_at_close && peer->stream.tls);
    http1->tunnel = head->status == 101;
    /* A client that waited to be asked for its body may send its next request in that one's place.
     */
    bool may_skip_body =
        !exchange->request.received && http_fields_get(&exchange->request.head.fields, "expect");
    http1->closing = http1->tunnel || exchange->refused || unframed || !http1->parser.keeps_alive ||
                     may_skip_body || peer->session->conn->single_request;
    http1->chunked = head->has_body && !head->has_length && !unframed;
    peer->session->conn->status = head->status;
}

static void send_response(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *response = exchange->reply;
    if (exchange->interim.status && stream_has_room(&peer->stream)) {
        if (!http1->parser.is_1_0)
            http1_write_head(&peer->stream.out, &exchange->interim, false, false);
        http_head_free(&exchange->interim);
        peer->session->moved = true;
    }
    /* Even with no room to say so yet: after a 101, nothing more is for the parser. */
    if (response->head_received && !response->head_sent)
        frame_response(peer, exchange);
    send_message(peer, response);
    peer->stream.truncates = response->truncated;
    if (http1->tunnel && response->sent)
        stream_shut(&peer->stream);
}

static bool is_over(const struct exchange *exchange)
{
    if (!exchange->reply->sent)
        return false;
    /* After an early answer the request is still read, and sent if the origin takes it. */
    return exchange->refused || (exchange->request.received && exchange->state == EXCHANGE_OVER);
}

static void advance_client(struct peer *peer)
{
    struct http1 *http1 = peer->state;
    if (!http1->exchange)
        begin_exchange(peer);
    struct exchange *exchange = http1->exchange;
    if (!exchange)
        return;
    send_response(peer, exchange);
    receive_request(peer, exchange);

    if (exchange->broken && sendable_size(exchange->reply) == 0) {
        peer_finish(peer, exchange->broken);
    } else if (is_over(exchange) || (http1->closing && !http1->tunnel && exchange->reply->sent &&
                                     exchange->state == EXCHANGE_OVER)) {
        exchange_free(exchange);
        http1->exchange = NULL;
        if (http1->closing)
            peer_finish(peer, NULL);
    }
}

static void detach_client(struct peer *peer, struct exchange *exchange)
{
    (void)exchange;
    ((struct http1 *)peer->state)->exchange = NULL;
}

int http1_client_open(struct peer *peer)
{
    static const struct codec codec = {
        .advance = advance_client, .detach = detach_client, .free = free_codec};
    return open_codec(peer, &codec);
}

/* An origin. Its connection is reused only after a whole, well-framed exchange. */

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

static int attach_origin(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    http1->exchange = exchange;
    expect_response(http1);
    return 0;
}

static void detach_origin(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    http1->exchange = NULL;
    if (!exchange->request.head_sent)
        return;
    peer->reused = true;
    peer->is_inherited = false;
    if (!exchange->response.received || !exchange->request.sent)
        peer_finish(peer, "the exchange was cut short");
    else if (http1->tunnel || !http1->parser.keeps_alive || peer->stream.shut)
        peer_finish(peer, NULL);
}

/* The switch comes after the request's last byte (RFC 9110, 7.8). Then both are endless bodies. */
static const char *begin_tunnel(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *request = &exchange->request, *response = &exchange->response;
    if (!request->head.upgrade[0] || !response->head.upgrade[0])
        return "the origin switched protocols unasked";
    /* The client's codec stops parsing when it sees a 101, so an early one is kept from it. */
    response->head_received = request->sent;
    if (!request->sent) {
        bool gone = peer->stream.ended || peer->stream.write_error < 0;
        return gone ? "the origin switched protocols, and left before the request's end" : NULL;
    }
    http1->tunnel = true;
    http1->chunked = false;
    request->received = request->sent = response->received = false;
    request->head.has_body = request->head.has_length = response->head.has_length = false;
    buf_free(&request->trailers);
    return NULL;
}

static const char *receive_response(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *response = &exchange->response;
    if (exchange->interim.status)
        return NULL;
    enum wire_status status = receive(peer, response);
    const char *refusal = forward_screen_response(peer, response);
    if (refusal)
        return refusal;
    if (status == WIRE_INVALID)
        return http1->parser.fault;
    if (response->truncated && peer->session->client->codec->multiplexes) {
        response->received = false;
        return "the origin ended TLS without close_notify, in a body that has no length";
    }
    if (status != WIRE_DONE || http1->tunnel || response->head.status >= 200)
        return NULL;
    if (response->head.status == 101)
        return begin_tunnel(peer, exchange);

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
     * cannot be shown that, nor can one whose own connection is new.
     */
    bool unshowable = peer->session->client->codec->multiplexes || peer->is_inherited;
    bool ours = !exchange->request.head_sent || (unshowable && exchange_is_repeatable(exchange));
    if (!ours || !exchange_retry(exchange))
        exchange_break(exchange, fault);
}

/* Returns false if the request is refused, or is small and yet to show whether it has trailers. */
static bool frame_request(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *request = &exchange->request;
    const struct http_head *head = &request->head;
    if (peer->session->client->codec->multiplexes) {
        if (make_room_for_trailers(request, false) && !request_quota_chunks(exchange))
            return false;
        if (!request->received && head->has_length && head->length <= SMALL_BODY_MAX &&
            !http_fields_get(&head->fields, "expect"))
            return false;
    }
    if (peer->forwarder || peer->session->conn->single_request)
        forward_drop_login(&request->head);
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
    send_message(peer, request);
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

static void advance_origin(struct peer *peer)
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
            !frame_request(peer, exchange))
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
        exchange_enter(exchange, EXCHANGE_OVER);
}

int http1_origin_open(struct peer *peer)
{
    static const struct codec codec = {.advance = advance_origin,
                                       .has_room = has_room,
                                       .attach = attach_origin,
                                       .detach = detach_origin,
                                       .free = free_codec};
    return open_codec(peer, &codec);
}
