#include "worker/http/http2.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define FIRST_WINDOW (64 * KIB - 1)
#define WINDOW_MAX (2 * MIB)
#define GROWTH_MAX (4 * MIB)

enum {
    /* Nothing is read from a peer that has left this many frames unread. */
    QUEUED_FRAMES_MAX = 1024
};

void http2_check(struct peer *peer, ssize_t result)
{
    if (result < 0)
        peer_finish(peer, nghttp2_strerror((int)result));
}

struct http2_stream *http2_stream_new(struct peer *peer, struct exchange *exchange)
{
    struct http2 *http2 = peer->state;
    struct http2_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->exchange = exchange;
    stream->incoming = http2->side->serves ? &exchange->request : &exchange->response;
    stream->outgoing = http2->side->serves ? &exchange->response : &exchange->request;
    stream->window = FIRST_WINDOW;
    list_append(&http2->streams, &stream->link);
    http2->stream_count++;
    return stream;
}

/* nghttp2 is given no pointer to a stream, so none can outlive it there. */
static struct http2_stream *find_stream(const struct peer *peer, int32_t id)
{
    struct http2 *http2 = peer->state;
    list_each (node, &http2->streams) {
        struct http2_stream *stream = CONTAINER_OF(node, struct http2_stream, link);
        if (stream->id == id && id != 0)
            return stream;
    }
    return NULL;
}

struct http2_stream *http2_stream_of(const struct peer *peer, const struct exchange *exchange)
{
    struct http2 *http2 = peer->state;
    list_each (node, &http2->streams) {
        struct http2_stream *stream = CONTAINER_OF(node, struct http2_stream, link);
        if (stream->exchange == exchange)
            return stream;
    }
    return NULL;
}

void http2_stream_free(struct peer *peer, struct http2_stream *stream)
{
    struct http2 *http2 = peer->state;
    http2->growth -= stream->window - FIRST_WINDOW;
    http2->stream_count--;
    list_remove(&stream->link);
    buf_free(&stream->fields);
    free(stream);
}

static int on_begin_fields(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct peer *peer = context;
    const struct http2 *http2 = peer->state;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST &&
        http2->side->serves)
        http2->side->on_request(peer, frame->hd.stream_id);
    return 0;
}

/* nghttp2 ends both strings with a NUL, and passes on none that holds one. */
static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                    void *context)
{
    (void)session, (void)flags;
    struct http2_stream *stream = find_stream(context, frame->hd.stream_id);
    if (!stream || frame->hd.type != NGHTTP2_HEADERS)
        return 0;
    stream->too_large |= buf_size(&stream->fields) + name_size + value_size > HTTP_HEAD_MAX_BYTES;
    if (stream->too_large)
        return 0;
    /* Blanks around a value break RFC 9113, 8.2.1, but HTTP/1 ignores them, and so does curl. */
    while (value_size > 0 && isblank(value[0]))
        value++, value_size--;
    while (value_size > 0 && isblank(value[value_size - 1]))
        value_size--;
    buf_append(&stream->fields, name, name_size + 1);
    buf_append(&stream->fields, value, value_size);
    buf_append(&stream->fields, "", 1);
    return 0;
}

/* Left to itself, nghttp2 would drop some such fields and pass the rest of the message. */
static int on_invalid_field(nghttp2_session *session, const nghttp2_frame *frame,
                            const uint8_t *name, size_t name_size, const uint8_t *value,
                            size_t value_size, uint8_t flags, void *context)
{
    (void)session, (void)frame, (void)name, (void)name_size, (void)value, (void)value_size;
    (void)flags, (void)context;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *context)
{
    (void)flags;
    struct http2_stream *stream = find_stream(context, id);
    if (stream) {
        http_body_append(stream->incoming, data, size);
        stream->unconsumed += size;
    }
    bool failed = stream && stream->incoming->body.failed;
    return failed || nghttp2_session_consume_connection(session, size) < 0
               ? NGHTTP2_ERR_CALLBACK_FAILURE
               : 0;
}

static bool ends_message(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

/* nghttp2 does not report the last frame of a message that contradicts its Content-Length. */
static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct peer *peer = context;
    const struct http2 *http2 = peer->state;
    struct http2_stream *stream = find_stream(peer, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS) {
        http2->side->on_fields(peer, stream, ends_message(frame));
        stream = find_stream(peer, frame->hd.stream_id);
        if (stream)
            buf_free(&stream->fields);
    }
    if (stream && ends_message(frame))
        stream->incoming->received = true;
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    const struct peer *peer = context;
    struct http2 *http2 = peer->state;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
        http2->fault = nghttp2_http2_strerror(frame->goaway.error_code);
    struct http2_stream *stream =
        ends_message(frame) ? find_stream(peer, frame->hd.stream_id) : NULL;
    if (stream)
        stream->outgoing->sent = true;
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t error, void *context)
{
    (void)session;
    struct peer *peer = context;
    const struct http2 *http2 = peer->state;
    struct http2_stream *stream = find_stream(peer, id);
    if (stream) {
        stream->closed = peer->session->moved = true;
        stream->error = error;
        http2->side->on_closed(peer, stream);
    }
    return 0;
}

static int start_session(struct peer *peer, nghttp2_session_callbacks *callbacks,
                         nghttp2_option *options)
{
    struct http2 *http2 = peer->state;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_fields);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_option_set_no_auto_window_update(options, 1);
#if NGHTTP2_VERSION_NUM >= 0x013200 /* 1.50 */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
#endif
    /* nghttp2 compares this with a generous estimate. Heads were limited when they were read. */
    nghttp2_option_set_max_send_header_block_length(options, 16 * HTTP_HEAD_MAX_BYTES);

    bool serves = http2->side->serves;
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_MAX_BYTES},
        {serves ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
         serves ? HTTP2_STREAMS_MAX : 0},
    };
    int result = serves ? nghttp2_session_server_new2(&http2->session, callbacks, peer, options)
                        : nghttp2_session_client_new2(&http2->session, callbacks, peer, options);
    if (result < 0) {
        http2->session = NULL;
        return result;
    }
    result = nghttp2_submit_settings(http2->session, 0, settings, COUNT_OF(settings));
    return result < 0 ? result
                      : nghttp2_session_set_local_window_size(
                            http2->session, 0, 0, HTTP2_STREAMS_MAX * FIRST_WINDOW + GROWTH_MAX);
}

int http2_open(struct peer *peer, const struct http2_side *side)
{
    struct http2 *http2 = peer->state = calloc(1, sizeof *http2);
    if (!http2)
        return -ENOMEM;
    peer->codec = &side->codec;
    http2->side = side;
    list_init(&http2->streams);

    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool started = nghttp2_session_callbacks_new(&callbacks) == 0 &&
                   nghttp2_option_new(&options) == 0 &&
                   start_session(peer, callbacks, options) == 0;
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return started ? 0 : -ENOMEM;
}

/* Every exchange has been detached by now. */
void http2_free(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    nghttp2_session_del(http2->session);
    free(http2);
}

/*
 * nghttp2's own share is an estimate: a frame, its tables, what waits in its queue, and the closed
 * streams that a server remembers so as to refuse later frames on them (RFC 9113, 5.1).
 */
size_t http2_memory(const struct peer *peer)
{
    struct http2 *http2 = peer->state;
    size_t bytes = 24 * KIB;
    if (http2->session) {
        size_t opened = (size_t)nghttp2_session_get_last_proc_stream_id(http2->session) / 2;
        bytes += nghttp2_session_get_outbound_queue_size(http2->session) * 256;
        bytes += MIN(opened, HTTP2_STREAMS_MAX) * 256;
    }
    list_each (node, &http2->streams)
        bytes += CONTAINER_OF(node, struct http2_stream, link)->fields.capacity;
    return bytes;
}

void http2_receive(struct peer *peer)
{
    struct http2 *http2 = peer->state;
    struct buf *in = &peer->stream.in;
    if (buf_size(in) == 0 ||
        nghttp2_session_get_outbound_queue_size(http2->session) > QUEUED_FRAMES_MAX)
        return;
    ssize_t result = nghttp2_session_mem_recv(http2->session, buf_data(in), buf_size(in));
    if (result < 0)
        http2->fault = nghttp2_strerror((int)result);
    http2_check(peer, result);
    buf_free(in);
    peer->session->moved = true;
}

const char *http2_take_trailers(struct http2_stream *stream)
{
    if (stream->too_large)
        return "the trailers are over 64 KiB";
    stream->incoming->trailers = stream->fields;
    stream->fields = (struct buf){0};
    return http_finish_trailers(&stream->incoming->trailers);
}

static void grow_window(struct peer *peer, struct http2_stream *stream)
{
    struct http2 *http2 = peer->state;
    if (stream->unconsumed > 0 || stream->passed < stream->window ||
        2 * stream->window > WINDOW_MAX || http2->growth + stream->window > GROWTH_MAX)
        return;
    http2->growth += stream->window;
    stream->window *= 2;
    stream->passed = 0;
    http2_check(peer, nghttp2_session_set_local_window_size(http2->session, 0, stream->id,
                                                            (int32_t)stream->window));
}

void http2_stream_flow(struct peer *peer, struct http2_stream *stream)
{
    struct http2 *http2 = peer->state;
    /* A body that was buffered comes back with bytes that have been counted. */
    size_t passed = stream->unconsumed - MIN(stream->unconsumed, buf_size(&stream->incoming->body));
    if (passed > 0 && !stream->incoming->received) {
        stream->unconsumed -= passed;
        stream->passed += passed;
        http2_check(peer, nghttp2_session_consume_stream(http2->session, stream->id, passed));
        grow_window(peer, stream);
    }
    if (stream->starved &&
        (buf_size(&stream->outgoing->body) > 0 || http_body_is_over(stream->outgoing))) {
        stream->starved = false;
        /* Any other error says that the stream has closed. */
        if (nghttp2_session_resume_data(http2->session, stream->id) == NGHTTP2_ERR_NOMEM)
            http2_check(peer, NGHTTP2_ERR_NOMEM);
    }
}

/* Sending. */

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
    struct http2_stream *stream = find_stream(context, id);
    if (!stream || stream->reset)
        return NGHTTP2_ERR_DEFERRED;
    struct http_message *message = stream->outgoing;
    if (message->body.failed)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t size = buf_size(&message->body) < capacity ? buf_size(&message->body) : capacity;
    memcpy(room, buf_data(&message->body), size);
    buf_consume(&message->body, size);
    stream->spent |= size > 0;

    if (!http_body_is_over(message)) {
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
    bool is_whole = http_body_is_over(message) && buf_size(&message->trailers) == 0;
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
