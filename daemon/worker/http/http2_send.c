/* Messages into HTTP/2 frames, for either side. */
#include <stdio.h>
#include <string.h>

#include "worker/http/http2.h"
#include "worker/http/session.h"

/* `list` is an array of nghttp2_nv. nghttp2 copies the strings, and lower-cases the names. */
static void add(struct buf *list, const char *name, const char *value)
{
    nghttp2_nv field = {(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
    buf_append(list, &field, sizeof field);
}

static nghttp2_nv *items(const struct buf *list)
{
    return (nghttp2_nv *)(void *)list->memory;
}

static size_t count(const struct buf *list)
{
    return buf_size(list) / sizeof(nghttp2_nv);
}

static void add_fields(struct buf *list, const struct buf *fields)
{
    list->failed |= fields->failed;
    for (struct http_field field = {0}; http_fields_next(fields, &field);)
        add(list, field.name, field.value);
}

static int submit_trailers(nghttp2_session *session, int32_t id, const struct buf *trailers)
{
    struct buf list = {0};
    add_fields(&list, trailers);
    int result = list.failed ? NGHTTP2_ERR_NOMEM
                             : nghttp2_submit_trailer(session, id, items(&list), count(&list));
    buf_free(&list);
    return result;
}

static ssize_t on_body_wanted(nghttp2_session *session, int32_t id, uint8_t *room, size_t capacity,
                              uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)source;
    struct http2_stream *stream = http2_stream_find(context, id);
    if (!stream || stream->reset)
        return NGHTTP2_ERR_DEFERRED;
    struct http_message *message = stream->outgoing;
    if (message->body.failed)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t size = buf_size(&message->body) < capacity ? buf_size(&message->body) : capacity;
    memcpy(room, buf_data(&message->body), size);
    buf_consume(&message->body, size);
    stream->spent |= size > 0;

    if (buf_size(&message->body) > 0 || !message->received) {
        stream->starved = size == 0;
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (buf_size(&message->trailers) == 0)
        return (ssize_t)size;
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return submit_trailers(session, id, &message->trailers) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                                : (ssize_t)size;
}

struct head_list {
    struct buf list;
    char status[12], length[24];
};

static void add_head(struct head_list *out, struct http_head *head, const struct peer *peer)
{
    if (head->status) {
        snprintf(out->status, sizeof out->status, "%u", head->status);
        add(&out->list, ":status", out->status);
    } else {
        add(&out->list, ":method", head->method);
        add(&out->list, ":scheme", peer->stream.tls ? "https" : "http");
        add(&out->list, ":authority", head->authority);
        add(&out->list, ":path", buf_text(&head->target));
        out->list.failed |= head->target.failed;
    }
    /* HTTP/1 lets these pass with a length; to HTTP/2 clients that is an error. */
    bool never_has_length = head->status / 100 == 1 || head->status == 204;
    if (head->has_length && !never_has_length) {
        snprintf(out->length, sizeof out->length, "%llu", (unsigned long long)head->length);
        add(&out->list, "content-length", out->length);
    }
    add_fields(&out->list, &head->fields);
}

/* In the compression table, a secret could be guessed at by the sizes of the workload's headers. */
static void shield_credentials(struct buf *list, size_t credential_count)
{
    for (size_t i = count(list) - credential_count; i < count(list); i++)
        items(list)[i].flags = NGHTTP2_NV_FLAG_NO_INDEX;
}

void http2_submit(struct peer *peer, struct http2_stream *stream)
{
    static const nghttp2_data_provider provider = {.read_callback = on_body_wanted};
    struct http2 *http2 = peer->state;
    struct http_message *message = stream->outgoing;
    bool is_whole =
        message->received && buf_size(&message->body) == 0 && buf_size(&message->trailers) == 0;
    const nghttp2_data_provider *body = is_whole ? NULL : &provider;

    struct head_list head = {0};
    add_head(&head, &message->head, peer);
    struct buf *list = &head.list;
    int32_t result = NGHTTP2_ERR_NOMEM;
    if (!list->failed && http2->side->serves) {
        result =
            nghttp2_submit_response(http2->session, stream->id, items(list), count(list), body);
    } else if (!list->failed) {
        shield_credentials(list, stream->exchange->credential_count);
        result = nghttp2_submit_request(http2->session, NULL, items(list), count(list), body, NULL);
        stream->id = result < 0 ? 0 : result;
    }
    http2_check(peer, result);
    buf_free(list);
    message->head_sent = peer->session->moved = true;
}

void http2_submit_interim(struct peer *peer, struct http2_stream *stream, struct http_head *interim)
{
    struct http2 *http2 = peer->state;
    struct head_list head = {0};
    add_head(&head, interim, peer);
    http2_check(peer, head.list.failed
                          ? NGHTTP2_ERR_NOMEM
                          : nghttp2_submit_headers(http2->session, 0, stream->id, NULL,
                                                   items(&head.list), count(&head.list), NULL));
    buf_free(&head.list);
}

void http2_reset(struct peer *peer, struct http2_stream *stream, uint32_t error)
{
    struct http2 *http2 = peer->state;
    if (stream->id != 0 && !stream->closed && !stream->reset)
        http2_check(peer, nghttp2_submit_rst_stream(http2->session, 0, stream->id, error));
    stream->reset = true;
}

void http2_send(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    while (!peer->finished && stream_has_room(&peer->stream)) {
        const uint8_t *data;
        ssize_t size = nghttp2_session_mem_send(http2->session, &data);
        http2_check(peer, size);
        if (size <= 0)
            break;
        buf_append(&peer->stream.out, data, (size_t)size);
        peer->session->moved = true;
    }
    if (stream_is_spent(&peer->stream) ||
        (!nghttp2_session_want_read(http2->session) && !nghttp2_session_want_write(http2->session)))
        peer_finish(peer, stream_fault(&peer->stream));
}
