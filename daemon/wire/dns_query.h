/*
 * A workload's DNS query, and the response to it. This is the hot path, so it allocates nothing.
 * Messages to and from upstreams are ldns's work (dns_upstream.h).
 */
#pragma once

#include "wire/addr.h"
#include "wire/name.h"

enum {
    DNS_PORT = 53,
    DNS_HEADER_SIZE = 12,
    DNS_WIRE_NAME_MAX = 255,
    DNS_ADDRESSES_MAX = 1024, /* in one answer */
    DNS_RECORDS_MAX = 256,    /* of another type, in one answer */
    DNS_RECORDS_MAX_BYTES = 16384,
    DNS_QUERY_MAX = 4096,
    DNS_UDP_MIN = 512,
    DNS_UDP_MAX = 1232, /* fits the smallest IPv6 MTU */
    DNS_RESPONSE_MAX = DNS_UDP_MIN + 28 * DNS_ADDRESSES_MAX,
    DNS_NAME_TEXT_SIZE = 4 * DNS_WIRE_NAME_MAX + 1,
    DNS_TYPE_TEXT_SIZE = 16,
};

/* The types that are asked for upstream. HTTPS and SVCB are withheld, since they carry ECH keys. */
enum dns_type {
    DNS_TYPE_A = 1,
    DNS_TYPE_MX = 15,
    DNS_TYPE_TXT = 16,
    DNS_TYPE_AAAA = 28,
    DNS_TYPE_SRV = 33,
};

enum dns_rcode {
    DNS_NOERROR = 0,
    DNS_FORMERR = 1,
    DNS_SERVFAIL = 2,
    DNS_NXDOMAIN = 3,
    DNS_NOTIMP = 4,
    DNS_REFUSED = 5,
    DNS_BADVERS = 16,
};

/* Extended DNS Errors, RFC 8914. */
enum dns_ede {
    DNS_EDE_OTHER = 0,
    DNS_EDE_BLOCKED = 15,
    DNS_EDE_NO_REACHABLE_AUTHORITY = 22,
};

/* A plain value: it points to nothing in the message. */
struct dns_query {
    uint16_t id, type, class;
    uint8_t opcode;
    bool recursion_desired, edns;
    uint16_t udp_size; /* the largest datagram to answer with */
    int family;        /* zero unless the type is A or AAAA */

    enum dns_rcode rcode; /* DNS_NOERROR if the query can be judged */
    const char *fault;    /* otherwise a constant clause that says why not */

    size_t name_size;                /* zero if no question could be read */
    uint8_t name[DNS_WIRE_NAME_MAX]; /* as it was asked */
    char host[NAME_SIZE];            /* canonical; empty if the name is not a host name */
};

/* A view of MX, TXT or SRV records: for each, a two-byte length and its uncompressed RDATA. */
struct dns_records {
    const uint8_t *data;
    size_t size;
};

struct dns_response {
    enum dns_rcode rcode;
    struct addr_list addresses; /* of the query's family */
    struct dns_records records; /* of its type, if that has no family */
    uint32_t ttl_s;
    enum dns_ede ede;
    const char *ede_text; /* NULL for no extended error */
};

/* The canonical form of an uncompressed wire name, or -EINVAL if that is not a host name. */
int dns_name_to_host(char host[NAME_SIZE], const uint8_t *name, size_t size);

enum dns_type dns_family_type(int family);

/* Zero unless the type is A or AAAA. */
int dns_type_family(uint16_t type);

/* Such as "AAAA". NULL unless `type` is an enum dns_type. */
const char *dns_type_name(uint16_t type);

/*
 * For an SRV question about _SERVICE._PROTO.NAME (RFC 2782), the NAME within `host`. For any other
 * question, `host` itself.
 */
const char *dns_question_subject(const char *host, uint16_t type);

/* Fails only for a message that must get no response at all; `fault` is then set too. */
int dns_query_parse(struct dns_query *query, const uint8_t *message, size_t size);

/* Presentation forms, for the log. The name is empty if there was no question. */
const char *dns_query_name(const struct dns_query *query, char text[DNS_NAME_TEXT_SIZE]);
const char *dns_query_type(const struct dns_query *query, char text[DNS_TYPE_TEXT_SIZE]);

/*
 * Writes at most `capacity` bytes, which is at least DNS_UDP_MIN, and returns their number. If some
 * records do not fit, the rest are still sent, for clients that never retry over TCP.
 */
size_t dns_response_build(uint8_t *message, size_t capacity, const struct dns_query *query,
                          const struct dns_response *response);
