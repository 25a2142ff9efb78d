/*
 * A question that postern puts to an upstream resolver, and the reply to it. ldns builds and parses
 * both. It does not check all its allocations, so without memory these may end the process.
 */
#pragma once

#include "base/buf.h"
#include "wire/dns_query.h"

enum {
    DNS_ALIASES_MAX = 16,
    DNS_TXT_STRINGS_MAX = 64, /* in one record */
    DNS_TTL_MAX_S = 3600,
    DNS_NEGATIVE_TTL_MAX_S = 60,
};

struct dns_question {
    uint16_t id;
    enum dns_type type;
    bool edns;            /* asks for up to DNS_UDP_MAX bytes over UDP */
    char host[NAME_SIZE]; /* canonical */
};

enum dns_reply_kind {
    DNS_REPLY_UNRELATED, /* not a reply to this question */
    DNS_REPLY_UNUSABLE,  /* an error, a referral, or nonsense */
    DNS_REPLY_TRUNCATED,
    DNS_REPLY_NO_NAME,
    DNS_REPLY_FOUND, /* possibly with no record */
    DNS_REPLY_ALIAS, /* the CNAMEs end at `target`, of which the reply says nothing */
};

/* Only what the question leads to: the CNAME chain from its name, and the records at its end. */
struct dns_reply {
    enum dns_reply_kind kind;
    uint32_t ttl_s; /* the least along the way */
    unsigned alias_count;
    char target[NAME_SIZE];
    size_t address_count;
    struct addr addresses[DNS_ADDRESSES_MAX];
    size_t records_size;
    uint8_t records[DNS_RECORDS_MAX_BYTES]; /* as in struct dns_records */
};

/* Appends the message. */
int dns_question_build(struct buf *out, const struct dns_question *question);

void dns_reply_parse(struct dns_reply *reply, const struct dns_question *question,
                     const uint8_t *message, size_t size);
