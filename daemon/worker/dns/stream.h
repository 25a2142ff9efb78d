/* DNS over TCP: messages that each follow a two-byte length (RFC 1035, section 4.2.2). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"
#include "sys/loop.h"
#include "wire/reader.h"

/* Zeroed at first; the owner starts the watch. */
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
