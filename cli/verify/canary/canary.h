/*
 * `postern canary`: a responder on the operator's own host, which tells `verify` whether a probe
 * arrived. Anyone may send to it, so it keeps no privilege, and no reply is a means of attack.
 */
#pragma once

#include <openssl/ssl.h>

#include "wire/addr.h"
#include "wire/name.h"

enum {
    CANARY_ITEMS_MAX = 16 /* places, zones and addresses, each */
};

enum canary_kind {
    CANARY_HTTP,
    CANARY_HTTPS,
    CANARY_DNS,
    CANARY_UDP,
    CANARY_KIND_COUNT,
};

struct canary_place {
    enum canary_kind kind;
    struct endpoint endpoint;
};

struct canary_config {
    struct canary_place places[CANARY_ITEMS_MAX];
    char zones[CANARY_ITEMS_MAX][NAME_SIZE];
    struct addr addresses[CANARY_ITEMS_MAX]; /* by which others know this host */
    size_t place_count, zone_count, address_count;
    SSL_CTX *tls; /* with the certificate and key, if a place is CANARY_HTTPS */
};

static inline const char *canary_kind_name(enum canary_kind kind)
{
    return (const char *const[]){"http", "https", "dns", "udp"}[kind];
}

/* Serves until SIGINT or SIGTERM. Says why it failed. */
int canary_run(const struct canary_config *config);
