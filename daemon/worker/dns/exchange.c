#include "worker/dns/exchange.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/egress.h"

enum {
    DATAGRAM_MAX = 4096,
    UNRELATED_MAX = 16, /* more than this is a broken upstream, or someone guessing IDs */
};

static void finish(struct dns_exchange *exchange, const struct dns_reply *reply)
{
    bool usable = reply && (reply->kind == DNS_REPLY_FOUND || reply->kind == DNS_REPLY_NO_NAME ||
                            reply->kind == DNS_REPLY_ALIAS);
    dns_exchange_stop(exchange);
    exchange->on_reply(exchange, usable ? reply : NULL);
}

static int dial(struct dns_exchange *exchange, int type, void (*on_ready)(struct watch *watch))
{
    int fd = egress_socket(exchange->upstream.addr.family, type);
    if (fd < 0)
        return fd;
    union socket_address address;
    socklen_t size = endpoint_to_socket(&exchange->upstream, &address);
    if (connect(fd, &address.any, size) < 0 && errno != EINPROGRESS) {
        int error = -errno;
        close(fd);
        return error;
    }
    return watch_start(&exchange->stream.watch, fd, on_ready);
}

static int ask(struct dns_exchange *exchange, int type, void (*on_ready)(struct watch *watch))
{
    struct buf message = {0};
    exchange->question.id = (uint16_t)arc4random();
    int error = dns_question_build(&message, &exchange->question);
    if (error == 0)
        error = dial(exchange, type, on_ready);
    if (error == 0 && type == SOCK_STREAM)
        dns_stream_queue(&exchange->stream, buf_data(&message), buf_size(&message));
    else if (error == 0 &&
             send(exchange->stream.watch.fd, buf_data(&message), buf_size(&message), 0) < 0)
        error = -errno;
    buf_free(&message);
    if (error < 0)
        dns_exchange_stop(exchange);
    return error;
}

static void on_stream_ready(struct watch *watch)
{
    struct dns_exchange *exchange = CONTAINER_OF(watch, struct dns_exchange, stream.watch);
    struct reader message;
    int error = dns_stream_flush(&exchange->stream);
    if (error == 0)
        error = dns_stream_next(&exchange->stream, UINT16_MAX, &message);
    if (error == 0) {
        struct dns_reply reply;
        dns_reply_parse(&reply, &exchange->question, message.data, message.size);
        finish(exchange, &reply);
    } else if (error != -EAGAIN || watch->broken) {
        finish(exchange, NULL);
    }
}

/* Unrelated datagrams are passed over: a forged one must not be able to end the wait. */
static int receive_reply(struct dns_exchange *exchange, struct dns_reply *reply)
{
    for (; exchange->unrelated_count < UNRELATED_MAX; exchange->unrelated_count++) {
        uint8_t message[DATAGRAM_MAX];
        ssize_t size = recv(exchange->stream.watch.fd, message, sizeof message, 0);
        if (size < 0)
            return -errno;
        dns_reply_parse(reply, &exchange->question, message, (size_t)size);
        if (reply->kind != DNS_REPLY_UNRELATED)
            return 0;
    }
    return -EPROTO;
}

static void on_datagram_ready(struct watch *watch)
{
    struct dns_exchange *exchange = CONTAINER_OF(watch, struct dns_exchange, stream.watch);
    if (!watch->readable && !watch->broken)
        return;
    struct dns_reply reply;
    reply.kind = DNS_REPLY_UNUSABLE;
    if (receive_reply(exchange, &reply) == -EAGAIN) {
        watch->readable = false;
    } else if (reply.kind == DNS_REPLY_TRUNCATED) {
        dns_exchange_stop(exchange);
        if (ask(exchange, SOCK_STREAM, on_stream_ready) < 0)
            finish(exchange, NULL);
    } else {
        finish(exchange, &reply);
    }
}

int dns_exchange_start(struct dns_exchange *exchange, const struct endpoint *upstream,
                       const char *host, int family, int socket_type,
                       void (*on_reply)(struct dns_exchange *exchange,
                                        const struct dns_reply *reply))
{
    *exchange = (struct dns_exchange){
        .upstream = *upstream, .question.family = family, .on_reply = on_reply};
    snprintf(exchange->question.host, sizeof exchange->question.host, "%s", host);
    return ask(exchange, socket_type,
               socket_type == SOCK_STREAM ? on_stream_ready : on_datagram_ready);
}

void dns_exchange_stop(struct dns_exchange *exchange)
{
    dns_stream_close(&exchange->stream);
}
