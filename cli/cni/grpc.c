#include "cli/cni/grpc.h"

#include <arpa/inet.h>
#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    TIMEOUT_S = 30,
    PREFIX_BYTES = 5, /* of a message: whether it is compressed, and its length */
};

enum wire_type {
    VARINT = 0,
    LENGTH_DELIMITED = 2,
    FIXED_32 = 5,
};

struct call {
    struct buf unsent, *response, *cause;
    bool is_over, succeeded;
};

static ssize_t on_send_body(nghttp2_session *session, int32_t id, uint8_t *room, size_t size,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)session, (void)id, (void)source;
    struct buf *unsent = &((struct call *)context)->unsent;
    size = MIN(size, buf_size(unsent));
    memcpy(room, buf_data(unsent), size);
    buf_consume(unsent, size);
    *flags = buf_size(unsent) ? NGHTTP2_DATA_FLAG_NONE : NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                    void *context)
{
    (void)session, (void)frame, (void)name_size, (void)flags;
    struct call *call = context;
    if (strcmp((const char *)name, "grpc-status") == 0)
        call->succeeded = strcmp((const char *)value, "0") == 0;
    if (strcmp((const char *)name, "grpc-message") == 0)
        buf_append(call->cause, value, value_size);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *context)
{
    (void)session, (void)flags, (void)id;
    buf_append(((struct call *)context)->response, data, size);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session, (void)id, (void)code;
    ((struct call *)context)->is_over = true;
    return 0;
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static nghttp2_session *submit(struct call *call, const char *method)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks))
        return NULL;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session *session;
    int error = nghttp2_session_client_new(&session, callbacks, call);
    nghttp2_session_callbacks_del(callbacks);
    if (error)
        return NULL;
    const nghttp2_nv head[] = {field(":method", "POST"),
                               field(":scheme", "http"),
                               field(":path", method),
                               field(":authority", "localhost"),
                               field("content-type", "application/grpc"),
                               field("te", "trailers")};
    if (nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, NULL, 0) == 0 &&
        nghttp2_submit_request(session, NULL, head, COUNT_OF(head),
                               &(nghttp2_data_provider){.read_callback = on_send_body}, NULL) > 0)
        return session;
    nghttp2_session_del(session);
    return NULL;
}

static int converse(nghttp2_session *session, int fd, const struct call *call)
{
    while (!call->is_over) {
        const uint8_t *frames;
        ssize_t size;
        while ((size = nghttp2_session_mem_send(session, &frames)) > 0)
            if (send(fd, frames, (size_t)size, MSG_NOSIGNAL) < 0)
                return -errno;
        uint8_t received[16 * KIB];
        if ((size = recv(fd, received, sizeof received, 0)) < 0)
            return errno == EAGAIN ? -ETIMEDOUT : -errno;
        if (size == 0 || nghttp2_session_mem_recv(session, received, (size_t)size) < 0)
            return -EPROTO;
    }
    return call->succeeded && buf_size(call->response) >= PREFIX_BYTES ? 0 : -EPROTO;
}

static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s", path) >=
        sizeof address.sun_path)
        return -ENAMETOOLONG;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    struct timeval patience = {.tv_sec = TIMEOUT_S};
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

int grpc_call(const char *socket_path, const char *method, const struct buf *request,
              struct buf *response, struct buf *cause)
{
    int fd = connect_to(socket_path);
    if (fd < 0)
        return fd;
    struct call call = {.response = response, .cause = cause};
    buf_append(&call.unsent, "", 1);
    buf_append(&call.unsent, &(uint32_t){htonl((uint32_t)buf_size(request))}, sizeof(uint32_t));
    buf_append(&call.unsent, buf_data(request), buf_size(request));
    nghttp2_session *session = request->failed || call.unsent.failed ? NULL : submit(&call, method);
    int error = session ? converse(session, fd, &call) : -ENOMEM;
    if (!error)
        buf_consume(response, PREFIX_BYTES);
    nghttp2_session_del(session);
    buf_free(&call.unsent);
    close(fd);
    return error;
}

/* Seven bits to a byte, the lowest first. The eighth says that more follow. */
static void append_varint(struct buf *message, uint64_t value)
{
    for (; value > 0x7f; value >>= 7)
        buf_append(message, &(uint8_t){(uint8_t)value | 0x80}, 1);
    buf_append(message, &(uint8_t){(uint8_t)value}, 1);
}

static uint64_t read_varint(struct reader *message)
{
    uint64_t value = 0, byte = 0x80;
    for (unsigned shift = 0; shift < 64 && byte & 0x80; shift += 7) {
        byte = reader_uint(message, 1);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

void protobuf_append(struct buf *message, unsigned number, const void *data, size_t size)
{
    append_varint(message, number << 3 | LENGTH_DELIMITED);
    append_varint(message, size);
    buf_append(message, data, size);
}

struct protobuf_field protobuf_next(struct reader *message, unsigned number)
{
    while (message->size > 0) {
        uint64_t tag = read_varint(message), type = tag & 7;
        struct protobuf_field found = {true, .bytes = reader_make("", 0)};
        if (type == VARINT)
            found.integer = read_varint(message);
        else if (type == LENGTH_DELIMITED)
            found.bytes = reader_take(message, read_varint(message));
        else
            reader_take(message, type == FIXED_32 ? sizeof(uint32_t) : sizeof(uint64_t));
        if (tag >> 3 == number && !message->failed)
            return found;
    }
    return (struct protobuf_field){.bytes = reader_make("", 0)};
}
