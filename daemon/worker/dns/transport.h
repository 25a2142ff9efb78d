/* DNS messages on sockets: the framing for TCP, and one transaction with an upstream. */
#pragma once

#include "sys/loop.h"
#include "wire/dns_upstream.h"
#include "wire/reader.h"
#include "wire/resolv_conf.h"

/*
 * Messages that each follow a two-byte length (RFC 1035, section 4.2.2). Zeroed at first; the owner
 * starts the watch.
 */
struct dns_stream {
    struct watch watch;
    struct buf in, out;
};

void dns_stream_queue(struct dns_stream *stream, const uint8_t *message, size_t size);

/* Sends as much of the queue as the socket takes. */
int dns_stream_flush(struct dns_stream *stream);

/*
 * Points `message` at the next whole one, which stays until dns_stream_consume(). Otherwise returns
 * -EAGAIN, -EPIPE after the peer's last message, -EBADMSG if it stopped within one, -EMSGSIZE for a
 * length above `size_max`, or the socket's error.
 */
int dns_stream_next(struct dns_stream *stream, size_t size_max, struct reader *message);
void dns_stream_consume(struct dns_stream *stream, const struct reader *message);

void dns_stream_close(struct dns_stream *stream);

/*
 * One question to one upstream. Over UDP it is first asked without EDNS, which every server
 * understands. If the reply is truncated it is asked with EDNS, since some servers have no TCP, and
 * if that does not help, over TCP. Each message has a random ID and a new socket, so a new port
 * (RFC 5452). The socket is connected, so the kernel checks the source of the reply. The owner
 * fills in the first four members, zeroes the rest, and keeps the deadline.
 */
struct dns_transaction {
    struct dns_server upstream;
    bool skips_edns;
    struct dns_question question;
    /* The reply is DNS_REPLY_NO_NAME, _FOUND or _ALIAS, or NULL if the upstream failed. */
    void (*on_reply)(struct dns_transaction *transaction, const struct dns_reply *reply);

    struct dns_stream stream; /* over UDP, only its watch is used */
    unsigned unrelated_count;
};

/* On success `on_reply` is called at most once, later, with the transaction stopped. */
int dns_transaction_start(struct dns_transaction *transaction, int socket_type);

/* Does nothing to a transaction that is zeroed or over. */
void dns_transaction_stop(struct dns_transaction *transaction);
