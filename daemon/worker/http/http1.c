#include "worker/http/http1.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "worker/http/session.h"

int http1_open(struct peer *peer, const struct codec *codec)
{
    peer->state = calloc(1, sizeof(struct http1));
    if (!peer->state)
        return -ENOMEM;
    peer->codec = codec;
    return 0;
}

void http1_free(struct peer *peer)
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

enum wire_status http1_receive(struct peer *peer, struct http_message *message)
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
size_t http1_sendable(const struct http_message *message)
{
    size_t size = buf_size(&message->body);
    bool is_last = message->head.has_length && message->body_total == message->head.length;
    return size - (size > 0 && is_last && !message->received);
}

bool http1_make_room_for_trailers(struct http_message *message, bool expected)
{
    struct http_head *head = &message->head;
    expected |= buf_size(&message->trailers) > 0 || http_fields_get(&head->fields, "trailer");
    if (!expected || !head->has_body || !head->has_length)
        return false;
    head->has_length = false;
    return true;
}

void http1_send(struct peer *peer, struct http_message *message)
{
    struct http1 *http1 = peer->state;
    struct buf *out = &peer->stream.out;
    if (!message->head_received || message->sent || !stream_has_room(&peer->stream))
        return;
    size_t size_before = buf_size(out);
    if (!message->head_sent)
        http1_write_head(out, &message->head, http1->chunked, http1->closing);
    message->head_sent = true;

    out->failed |= message->body.failed;
    size_t size = MIN(http1_sendable(message), STREAM_FULL);
    http1_write_body(out, buf_data(&message->body), size, http1->chunked);
    buf_consume(&message->body, size);
    message->sent = message->received && buf_size(&message->body) == 0;
    if (message->sent && http1->chunked)
        http1_write_last_chunk(out, &message->trailers);
    peer->session->moved |= message->sent || buf_size(out) != size_before;
}
