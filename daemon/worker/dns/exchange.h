/*
 * One question to one upstream: over TCP, or over UDP and again if the reply is truncated. Each has
 * a random ID and a new socket, so a new port; the socket is connected, so the kernel checks the
 * source of the reply. The owner sets the deadline.
 */
#pragma once

#include "wire/addr.h"
#include "wire/dns_upstream.h"
#include "worker/dns/stream.h"

/* Zeroed at first. */
struct dns_exchange {
    struct dns_stream stream; /* over UDP, only its watch is used */
    struct endpoint upstream;
    struct dns_question question;
    unsigned unrelated_count;
    void (*on_reply)(struct dns_exchange *exchange, const struct dns_reply *reply);
};

/*
 * On success `on_reply` is called at most once, never before this returns, with the exchange
 * stopped. The reply is DNS_REPLY_NO_NAME, _FOUND or _ALIAS, or NULL if the upstream failed.
 */
int dns_exchange_start(struct dns_exchange *exchange, const struct endpoint *upstream,
                       const char *host, int family, int socket_type,
                       void (*on_reply)(struct dns_exchange *exchange,
                                        const struct dns_reply *reply));

/* Does nothing to an exchange that is zeroed or over. */
void dns_exchange_stop(struct dns_exchange *exchange);
