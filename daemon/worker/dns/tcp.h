/* Carries a sandbox's queries over TCP. They may be pipelined, and are answered in any order. */
#pragma once

#include <stddef.h>

#include "base/list.h"
#include "worker/dns/responder.h"

struct dns_tcp {
    struct responder *responder;
    struct list clients;
    size_t client_count;
};

void dns_tcp_init(struct dns_tcp *tcp, struct responder *responder);
void dns_tcp_close(struct dns_tcp *tcp);

/* Takes `fd`. */
void dns_tcp_accept(struct dns_tcp *tcp, int fd, const struct endpoint *server,
                    struct owner *owner);
