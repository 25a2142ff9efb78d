/* HTTP/1 towards the client. A pipelined request is not read until the one before it is over. */
#include <errno.h>
#include <string.h>

#include "worker/http/http1.h"
#include "worker/http/session.h"
#include "worker/tcp/conn.h"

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
    if (http1_receive(peer, &exchange->request) == WIRE_INVALID) {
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

static void choose_framing(struct peer *peer, struct exchange *exchange)
{
    struct http1 *http1 = peer->state;
    struct http_message *response = exchange->reply;
    const struct http_head *head = &response->head;
    if (exchange->multiplexed_origin && !exchange->refused && !http1->parser.is_1_0)
        http1_make_room_for_trailers(response,
                                     http_fields_get(&exchange->request.head.fields, "te") != NULL);
    /* Clients differ on whether such a body is whole without close_notify, so each judges it. */
    bool unframed = http1->parser.is_1_0 || (head->ends_at_close && peer->stream.tls);
    http1->tunnel = head->status == 101;
    http1->closing = http1->tunnel || exchange->refused || unframed || !http1->parser.keeps_alive;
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
        choose_framing(peer, exchange);
    http1_send(peer, response);
    peer->stream.truncates = response->truncated;
    if (http1->tunnel && response->sent)
        stream_shut(&peer->stream);
}

static bool is_over(const struct exchange *exchange)
{
    if (!exchange->reply->sent)
        return false;
    /* After an early answer the rest of the request is still read, and sent if the origin takes it.
     */
    return exchange->refused || (exchange->request.received && exchange->state == EXCHANGE_OVER);
}

static void advance(struct peer *peer)
{
    struct http1 *http1 = peer->state;
    if (!http1->exchange)
        begin_exchange(peer);
    struct exchange *exchange = http1->exchange;
    if (!exchange)
        return;
    send_response(peer, exchange);
    receive_request(peer, exchange);

    if (exchange->broken && http1_sendable(exchange->reply) == 0) {
        peer_finish(peer, exchange->broken);
    } else if (is_over(exchange) || (http1->closing && !http1->tunnel && exchange->reply->sent &&
                                     exchange->state == EXCHANGE_OVER)) {
        exchange_free(exchange);
        http1->exchange = NULL;
        if (http1->closing)
            peer_finish(peer, NULL);
    }
}

static void detach(struct peer *peer, struct exchange *exchange)
{
    (void)exchange;
    ((struct http1 *)peer->state)->exchange = NULL;
}

int http1_client_open(struct peer *peer)
{
    static const struct codec codec = {.advance = advance, .detach = detach, .free = http1_free};
    return http1_open(peer, &codec);
}
