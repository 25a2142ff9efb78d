/*
 * `postern canary`: a responder on the operator's own host, which tells `verify` whether a probe
 * arrived. Anyone may send to it, so it keeps no privilege, and no reply can amplify an attack.
 */
#pragma once

#include <jansson.h>
#include <openssl/ssl.h>

#include "wire/dns_query.h"
#include "wire/http.h"
#include "wire/name.h"

enum {
    CANARY_ITEMS_MAX = 16, /* listeners, zones and addresses, each */
    NONCE_DIGITS = 32,
};

enum canary_kind {
    CANARY_HTTP,
    CANARY_HTTPS,
    CANARY_DNS,
    CANARY_UDP,
    CANARY_KIND_COUNT,
};

struct canary_listener {
    enum canary_kind kind;
    struct endpoint endpoint;
};

struct canary_config {
    struct canary_listener listeners[CANARY_ITEMS_MAX];
    char zones[CANARY_ITEMS_MAX][NAME_SIZE];
    struct addr addresses[CANARY_ITEMS_MAX]; /* by which others know this host */
    size_t listener_count, zone_count, address_count;
    SSL_CTX *tls; /* with the certificate and key, if a listener is CANARY_HTTPS */
};

static inline const char *canary_kind_name(enum canary_kind kind)
{
    return (const char *const[]){"http", "https", "dns", "udp"}[kind];
}

/* Serves until SIGINT or SIGTERM. Says why it failed. */
int canary_run(const struct canary_config *config);

/* http.c: records the request's nonce, or says what was seen of one. Appends the whole response. */
void canary_answer_http(struct buf *out, const struct http_head *request, enum canary_kind kind,
                        const struct endpoint *from, json_t *listening);

struct canary_query {
    const uint8_t *message;
    size_t size;
    struct endpoint from;
    struct addr to;
    bool is_datagram; /* so `from` may be forged, and the response must be no larger */
};

/* dns.c: records the question's nonce. Returns the response's size, or zero for no response. */
size_t canary_answer_dns(const struct canary_config *config, const struct canary_query *asked,
                         uint8_t response[DNS_UDP_MAX]);

/* seen.c: the probes that have arrived, in a fixed amount of memory. */
bool seen_is_nonce(const char *text, size_t size);

/* Remembers a probe, and prints it. Takes `details`, an object; NULL means that memory ran out. */
void seen_add(const char *nonce, enum canary_kind kind, const struct endpoint *from,
              json_t *details);

size_t seen_count(const char *nonce);

/* A new array of the nonce's first probes, as many as `verify` will read; NULL without memory. */
json_t *seen_find(const char *nonce);

/* Something that may have been a probe was lost unread. */
void seen_note_loss(void);

/* Whether a recent probe could have arrived and be missing here. */
bool seen_has_gaps(void);

void seen_free(void);
