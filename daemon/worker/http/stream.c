#include "worker/http/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "sys/sockets.h"

void stream_take(struct stream *stream, const uint8_t *data, size_t size)
{
    enum wire_status status = WIRE_MORE;
    if (stream->tls)
        status = tls_open(stream->tls, data, size, &stream->in);
    else
        buf_append(&stream->in, data, size);
    stream->bytes_in += size;
    stream->read_error = stream->in.failed ? -ENOMEM : status == WIRE_INVALID ? -EPROTO : 0;
    stream->ended = status == WIRE_DONE || stream->read_error < 0;
    if (buf_size(&stream->in) == 0)
        buf_free(&stream->in);
}

bool stream_fill(struct stream *stream)
{
    if (stream->ended || buf_size(&stream->in) > 0)
        return false;
    const uint8_t *data;
    ssize_t size = socket_read(&stream->watch, &data);
    if (size == -EAGAIN)
        return false;
    if (size > 0) {
        stream_take(stream, data, (size_t)size);
    } else {
        stream->read_error = (int)size;
        stream->truncated = size == 0 && stream->tls;
        stream->ended = true;
    }
    return true;
}

static ssize_t write_some(struct stream *stream)
{
    if (!stream->tls)
        return socket_flush(&stream->watch, &stream->out);
    int error = tls_seal(stream->tls, &stream->out);
    return error < 0 ? error : socket_flush(&stream->watch, &stream->tls->sealed);
}

bool stream_flush(struct stream *stream)
{
    ssize_t sent = stream->write_error < 0 ? stream->write_error : write_some(stream);
    if (sent >= 0) {
        stream->bytes_out += (size_t)sent;
        return sent > 0;
    }
    bool changed = stream->write_error == 0 || stream_unsent(stream) > 0;
    stream->write_error = (int)sent;
    /* When the fault is postern's own, the peer knows nothing of it, and would wait for ever. */
    if (!stream->watch.broken && !stream->ended) {
        stream->read_error = (int)sent;
        stream->ended = true;
    }
    buf_free(&stream->out);
    if (stream->tls)
        buf_free(&stream->tls->sealed);
    return changed;
}

void stream_shut(struct stream *stream)
{
    if (stream->shut || (stream->truncates ? stream_unsent(stream) : buf_size(&stream->out)) > 0)
        return;
    if (stream->tls && !stream->truncates)
        tls_end(stream->tls);
    else
        shutdown(stream->watch.fd, SHUT_WR);
    stream->shut = true;
}

const char *stream_fault(const struct stream *stream)
{
    int error = stream->write_error ? stream->write_error : stream->read_error;
    if (stream->tls && stream->tls->fault)
        return stream->tls->fault;
    return error < 0 ? strerror(-error) : NULL;
}

bool stream_lacks_certificate(const struct stream *stream)
{
    const struct tls *tls = stream->tls;
    return tls && tls->certificate_asked && !tls->heard && !tls->untrusted &&
           (stream->ended || stream->write_error < 0);
}

void stream_close(struct stream *stream)
{
    watch_close(&stream->watch);
    tls_free(stream->tls);
    stream->tls = NULL;
    buf_free(&stream->in);
    buf_free(&stream->out);
}
