/*
 * The name servers and the search list of a resolv.conf. ldns's reader is not used, since it
 * rejects the whole file over one bad address, which the C library would skip.
 */
#pragma once

#include <net/if.h>

#include "base/buf.h"
#include "wire/addr.h"
#include "wire/name.h"

enum {
    RESOLV_SERVERS_MAX = 8,
    RESOLV_SEARCH_MAX = 32, /* as many as Kubernetes gives a pod */
    DNS_SERVER_TEXT_SIZE = ENDPOINT_TEXT_SIZE + 1 + IF_NAMESIZE,
};

struct dns_server {
    struct endpoint endpoint;
    char zone[IF_NAMESIZE]; /* the link of a link-local address (RFC 4007, 11); or empty */
    uint32_t ifindex;       /* of that link; whoever can ask the kernel fills it in */
};

/* A plain value whose unused bytes are zero, so that it is compared and sent as bytes. */
struct resolv_conf {
    size_t server_count, search_count;
    struct dns_server servers[RESOLV_SERVERS_MAX];
    char search[RESOLV_SEARCH_MAX][NAME_SIZE]; /* canonical */
};

/*
 * As in the C library, what makes no sense is skipped, and the last `search` or `domain` line
 * counts. Repeated servers, and entries past the bounds, are skipped too.
 */
void resolv_conf_parse(struct resolv_conf *conf, const char *text, size_t size);

/* Appends text that resolv_conf_parse() reads back, apart from the servers' ports. */
void resolv_conf_write(struct buf *out, const struct resolv_conf *conf);

/* ADDR:PORT, or [ADDR%ZONE]:PORT. */
const char *dns_server_format(const struct dns_server *server, char text[DNS_SERVER_TEXT_SIZE]);
