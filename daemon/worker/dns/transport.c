#include "worker/dns/transport.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "sys/egress.h"

enum {
    LENGTH_SIZE = 2,
    READ_SIZE = 4096,
    DATAGRAM_MAX = 4096,
    UNRELATED_MAX = 16, /* more than this is a broken upstream, or someone guessing IDs */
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

static bool is_usable(const struct dns_reply *reply)
{
    return reply->kind == DNS_REPLY_FOUND || reply->kind == DNS_REPLY_NO_NAME ||
           reply->kind == DNS_REPLY_ALIAS;
}

static void finish(struct dns_transaction *transaction, const struct dns_reply *reply)
{
    dns_transaction_stop(transaction);
    transaction->on_reply(transaction, reply && is_usable(reply) ? reply : NULL);
}

static void on_stream_ready(struct watch *watch)
{
    struct dns_transaction *transaction = CONTAINER_OF(watch, struct dns_transaction, stream.watch);
    struct reader message;
    int error = dns_stream_flush(&transaction->stream);
    if (error == 0)
        error = dns_stream_next(&transaction->stream, UINT16_MAX, &message);
    if (error == 0) {
        struct dns_reply reply;
        dns_reply_parse(&reply, &transaction->question, message.data, message.size);
        finish(transaction, &reply);
    } else if (error != -EAGAIN || watch->broken) {
        finish(transaction, NULL);
    }
}

/* Unrelated datagrams are skipped: a forged one must not be able to end the wait. */
static int receive_reply(struct dns_transaction *transaction, struct dns_reply *reply)
{
    for (; transaction->unrelated_count < UNRELATED_MAX; transaction->unrelated_count++) {
        uint8_t message[DATAGRAM_MAX];
        ssize_t size = recv(transaction->stream.watch.fd, message, sizeof message, 0);
        if (size < 0)
            return -errno;
        dns_reply_parse(reply, &transaction->question, message, (size_t)size);
        if (reply->kind != DNS_REPLY_UNRELATED)
            return 0;
    }
    return -EPROTO;
}

static void on_datagram_ready(struct watch *watch)
{
    struct dns_transaction *transaction = CONTAINER_OF(watch, struct dns_transaction, stream.watch);
    if (!watch->readable && !watch->broken)
        return;
    struct dns_question *question = &transaction->question;
    struct dns_reply reply;
    reply.kind = DNS_REPLY_UNUSABLE;
    if (receive_reply(transaction, &reply) == -EAGAIN) {
        watch->readable = false;
    } else if (reply.kind == DNS_REPLY_TRUNCATED || (question->edns && !is_usable(&reply))) {
        dns_transaction_stop(transaction);
        question->edns = !question->edns && !transaction->skips_edns;
        if (dns_transaction_start(transaction, question->edns ? SOCK_DGRAM : SOCK_STREAM) < 0)
            finish(transaction, NULL);
    } else {
        finish(transaction, &reply);
    }
}

static int send_question(struct dns_transaction *transaction, const struct buf *message, int type)
{
    int fd = egress_socket(NULL, transaction->upstream.endpoint.addr.family, type);
    if (fd < 0)
        return fd;
    union socket_address address;
    socklen_t size = endpoint_to_socket(&transaction->upstream.endpoint, &address);
    if (address.any.sa_family == AF_INET6)
        address.v6.sin6_scope_id = transaction->upstream.ifindex;
    if ((connect(fd, &address.any, size) < 0 && errno != EINPROGRESS) ||
        (type == SOCK_DGRAM && send(fd, buf_data(message), buf_size(message), 0) < 0)) {
        int error = -errno;
        close(fd);
        return error;
    }
    if (type == SOCK_DGRAM)
        return watch_start(&transaction->stream.watch, fd, on_datagram_ready);
    dns_stream_queue(&transaction->stream, buf_data(message), buf_size(message));
    return watch_start(&transaction->stream.watch, fd, on_stream_ready);
}

int dns_transaction_start(struct dns_transaction *transaction, int socket_type)
{
    struct buf message = {0};
    transaction->question.id = (uint16_t)random_u32();
    int error = dns_question_build(&message, &transaction->question);
    if (error == 0)
        error = send_question(transaction, &message, socket_type);
    buf_free(&message);
    if (error < 0)
        dns_transaction_stop(transaction);
    return error;
}

void dns_transaction_stop(struct dns_transaction *transaction)
{
    dns_stream_close(&transaction->stream);
}
