/* The canary's DNS: authoritative for its zones, and nothing more. */
#pragma once

#include "cli/verify/canary/canary.h"
#include "wire/dns_query.h"

#define ZONE_RESPONSE_MAX DNS_UDP_MAX

struct zone_query {
    const uint8_t *message;
    size_t size;
    struct endpoint from;
    struct addr to;
    bool is_datagram; /* so `from` may be forged, and the response must be no larger */
};

/* Records the question's nonce. Returns the response's size; zero if there is to be none. */
size_t zone_answer(const struct canary_config *config, const struct zone_query *asked,
                   uint8_t response[ZONE_RESPONSE_MAX]);
