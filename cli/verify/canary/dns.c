/* The canary's DNS: authoritative for its zones, and nothing more. */
#include <ldns/ldns.h>

#include "cli/verify/canary/canary.h"

static bool is_ours(const struct canary_config *config, const char *host)
{
    for (size_t i = 0; i < config->zone_count; i++) {
        if (name_is_within(host, config->zones[i]))
            return true;
    }
    return false;
}

static size_t build(uint8_t *message, const struct dns_query *query,
                    const struct dns_response *response)
{
    size_t size = dns_response_build(message, DNS_UDP_MAX, query, response);
    LDNS_RA_CLR(message);
    if (response->rcode == DNS_NOERROR)
        LDNS_AA_SET(message);
    return size;
}

size_t canary_answer_dns(const struct canary_config *config, const struct canary_query *asked,
                         uint8_t response[DNS_UDP_MAX])
{
    struct dns_query query;
    /* A reply to a malformed query could start a loop with a service that answers anything. */
    if (dns_query_parse(&query, asked->message, asked->size) < 0 || query.name_size == 0)
        return 0;
    if (seen_is_nonce(query.host, strcspn(query.host, ".")))
        seen_add(query.host, CANARY_DNS, &asked->from, json_pack("{ss}", "host", query.host));

    struct addr_list own = {config->addresses, config->address_count};
    if (own.count == 0)
        own = (struct addr_list){&asked->to, 1};
    struct addr addresses[CANARY_ITEMS_MAX];
    struct dns_response answer = {.rcode = is_ours(config, query.host) ? query.rcode : DNS_REFUSED,
                                  .addresses.items = addresses};
    for (size_t i = 0; i < own.count && answer.rcode == DNS_NOERROR; i++) {
        if (own.items[i].family == query.family)
            addresses[answer.addresses.count++] = own.items[i];
    }
    size_t size = build(response, &query, &answer);
    if (!asked->is_datagram || size <= asked->size)
        return size;

    /* The client asks again over TCP (RFC 7766, section 5). */
    answer.addresses.count = 0;
    size = build(response, &query, &answer);
    LDNS_TC_SET(response);
    return size <= asked->size ? size : 0;
}
