#include "worker/dns/stream.h"

#include <errno.h>
#include <sys/socket.h>

enum {
    LENGTH_SIZE = 2,
    READ_SIZE = 4096,
};

void dns_stream_queue(struct dns_stream *stream, const uint8_t *message, size_t size)
{
    const uint8_t length[LENGTH_SIZE] = {(uint8_t)(size >> 8), (uint8_t)size};
    buf_append(&stream->out, length, sizeof length);
    buf_append(&stream->out, message, size);
}

int dns_stream_flush(struct dns_stream *stream)
{
    if (stream->out.failed)
        return -ENOMEM;
    while (buf_size(&stream->out) > 0 && stream->watch.writable) {
        ssize_t sent =
            send(stream->watch.fd, buf_data(&stream->out), buf_size(&stream->out), MSG_NOSIGNAL);
        if (sent >= 0)
            buf_consume(&stream->out, (size_t)sent);
        else if (errno == EAGAIN)
            stream->watch.writable = false;
        else
            return -errno;
    }
    return 0;
}

static int fill(struct dns_stream *stream)
{
    if (!stream->watch.readable)
        return -EAGAIN;
    uint8_t bytes[READ_SIZE];
    ssize_t size = recv(stream->watch.fd, bytes, sizeof bytes, 0);
    if (size < 0) {
        stream->watch.readable = errno != EAGAIN;
        return -errno;
    }
    if (size == 0)
        return buf_size(&stream->in) > 0 ? -EBADMSG : -EPIPE;
    buf_append(&stream->in, bytes, (size_t)size);
    return stream->in.failed ? -ENOMEM : 0;
}

int dns_stream_next(struct dns_stream *stream, size_t size_max, struct reader *message)
{
    for (;;) {
        struct reader in = reader_make(buf_data(&stream->in), buf_size(&stream->in));
        size_t size = reader_uint(&in, LENGTH_SIZE);
        if (size > size_max)
            return -EMSGSIZE;
        *message = reader_take(&in, size);
        if (!message->failed)
            return 0;
        int error = fill(stream);
        if (error < 0)
            return error;
    }
}

void dns_stream_consume(struct dns_stream *stream, const struct reader *message)
{
    buf_consume(&stream->in, LENGTH_SIZE + message->size);
}

void dns_stream_close(struct dns_stream *stream)
{
    watch_close(&stream->watch);
    buf_free(&stream->in);
    buf_free(&stream->out);
}
