#include "wire/dns_upstream.h"

#include <errno.h>
#include <ldns/ldns.h>
#include <string.h>
#include <sys/param.h>

#include "wire/reader.h"

enum {
    /*
     * Small resolvers say "no address of this family" without an SOA. Were that never cached, each
     * connection to an IPv4-only host would wait for a question.
     */
    BARE_NODATA_TTL_S = 5,
    SOA_MINIMUM_FIELD = 6,
};

enum {
    FIXED_QUESTION_BYTES = 5, /* the root label, the type and the class */
    OPT_RECORD_BYTES = 11,
};

int dns_question_build(struct buf *out, const struct dns_question *question)
{
    ldns_pkt *packet = NULL;
    if (ldns_pkt_query_new_frm_str(&packet, question->host, (ldns_rr_type)question->type,
                                   LDNS_RR_CLASS_IN, LDNS_RD) != LDNS_STATUS_OK)
        return -ENOMEM;
    ldns_pkt_set_id(packet, question->id);
    if (question->edns)
        ldns_pkt_set_edns_udp_size(packet, DNS_UDP_MAX);
    uint8_t *message = NULL;
    size_t size = 0;
    /* Short of memory, ldns may leave the name out and still report success. */
    size_t least = LDNS_HEADER_SIZE + strlen(question->host) + FIXED_QUESTION_BYTES +
                   (question->edns ? OPT_RECORD_BYTES : 0);
    bool built = ldns_pkt2wire(&message, packet, &size) == LDNS_STATUS_OK && size >= least;
    if (built)
        buf_append(out, message, size);
    free(message);
    ldns_pkt_free(packet);
    return built && !out->failed ? 0 : -ENOMEM;
}

static int host_of(char host[NAME_SIZE], const ldns_rdf *name)
{
    return dns_name_to_host(host, ldns_rdf_data(name), ldns_rdf_size(name));
}

static bool record_is(const ldns_rr *record, ldns_rr_type type, const char *host)
{
    char owner[NAME_SIZE];
    return ldns_rr_get_type(record) == type && ldns_rr_get_class(record) == LDNS_RR_CLASS_IN &&
           host_of(owner, ldns_rr_owner(record)) == 0 && strcmp(owner, host) == 0;
}

static bool match_header(const struct dns_question *question, const uint8_t *message, size_t size)
{
    return size >= DNS_HEADER_SIZE && LDNS_ID_WIRE(message) == question->id &&
           LDNS_QR_WIRE(message) && LDNS_OPCODE_WIRE(message) == LDNS_PACKET_QUERY;
}

/* A server that lacks EDNS may say so without repeating the question (RFC 6891, section 7). */
static bool rejects_edns(const struct dns_question *question, const uint8_t *message, size_t size)
{
    return question->edns && match_header(question, message, size) &&
           LDNS_RCODE_WIRE(message) == LDNS_RCODE_FORMERR;
}

/*
 * Returns where the question ends, or zero if this is no reply to it. It reads no further, since a
 * truncated reply may stop in mid-record.
 */
static size_t match_question(const struct dns_question *question, const uint8_t *message,
                             size_t size)
{
    if (!match_header(question, message, size) || LDNS_QDCOUNT(message) != 1)
        return 0;
    ldns_rr *echo = NULL;
    size_t at = DNS_HEADER_SIZE;
    bool same = ldns_wire2rr(&echo, message, size, &at, LDNS_SECTION_QUESTION) == LDNS_STATUS_OK &&
                record_is(echo, (ldns_rr_type)question->type, question->host);
    ldns_rr_free(echo);
    return same ? at : 0;
}

/* Steps over the record at `*at`, and returns its type, or -EBADMSG. */
static int skip_record(const uint8_t *message, size_t size, size_t *at, struct reader *data)
{
    ldns_rr *head = NULL; /* a record begins as a question does */
    if (ldns_wire2rr(&head, message, size, at, LDNS_SECTION_QUESTION) != LDNS_STATUS_OK)
        return -EBADMSG;
    int type = (int)ldns_rr_get_type(head);
    ldns_rr_free(head);
    struct reader rest = reader_make(message + *at, size - *at);
    reader_take(&rest, sizeof(uint32_t)); /* the TTL */
    *data = reader_vector(&rest, 2);
    *at = size - rest.size;
    return rest.failed ? -EBADMSG : type;
}

static bool has_few_strings(struct reader text)
{
    for (int i = 0; i < DNS_TXT_STRINGS_MAX && text.size > 0; i++)
        reader_vector(&text, 1);
    return reader_finished(&text);
}

/*
 * Keeps the answer's CNAMEs and wanted records, and the authority's SOAs. ldns_wire2pkt() would
 * parse the rest too, and it allocates a record's whole length for each of its fields: one TXT
 * record of empty strings, which the owner of any allowed zone can make, takes hundreds of
 * megabytes. TXT is the only type here with no fixed number of fields, so its strings are counted
 * first.
 */
static int parse_records(ldns_rr_list *kept, const uint8_t *message, size_t size, size_t at,
                         enum dns_type wanted)
{
    size_t answers_end = LDNS_ANCOUNT(message), authority_end = answers_end + LDNS_NSCOUNT(message);
    for (size_t i = 0; i < authority_end + LDNS_ARCOUNT(message); i++) {
        size_t parsed = at;
        struct reader data;
        int type = skip_record(message, size, &at, &data);
        if (type < 0)
            return type;
        bool is_used = i < answers_end ? type == (int)wanted || type == LDNS_RR_TYPE_CNAME
                                       : type == LDNS_RR_TYPE_SOA && i < authority_end;
        if (!is_used)
            continue;
        if (type == LDNS_RR_TYPE_TXT && !has_few_strings(data))
            return -EMSGSIZE;
        ldns_rr *record = NULL;
        /* Without memory, ldns may leave a field out and still report success. */
        if (ldns_wire2rr(&record, message, size, &parsed, LDNS_SECTION_ANSWER) != LDNS_STATUS_OK ||
            parsed != at ||
            ldns_rr_rd_count(record) < ldns_rr_descriptor_minimum(ldns_rr_descript(type)) ||
            !ldns_rr_list_push_rr(kept, record)) {
            ldns_rr_free(record);
            return -EBADMSG;
        }
    }
    return 0;
}

static void limit_ttl(struct dns_reply *reply, uint32_t ttl_s)
{
    /* RFC 2181, section 8: a TTL with its top bit set is zero. */
    reply->ttl_s = ttl_s > INT32_MAX ? 0 : MIN(reply->ttl_s, ttl_s);
}

static const ldns_rr *find_alias(const ldns_rr_list *records, const char *host)
{
    for (size_t i = 0; i < ldns_rr_list_rr_count(records); i++) {
        if (record_is(ldns_rr_list_rr(records, i), LDNS_RR_TYPE_CNAME, host))
            return ldns_rr_list_rr(records, i);
    }
    return NULL;
}

static int follow_aliases(struct dns_reply *reply, const ldns_rr_list *records)
{
    for (const ldns_rr *alias; (alias = find_alias(records, reply->target));) {
        if (++reply->alias_count > DNS_ALIASES_MAX)
            return -ELOOP;
        if (host_of(reply->target, ldns_rr_rdf(alias, 0)) < 0)
            return -EINVAL;
        limit_ttl(reply, ldns_rr_ttl(alias));
    }
    return 0;
}

static void collect_addresses(struct dns_reply *reply, const ldns_rr_list *records,
                              enum dns_type type)
{
    int family = dns_type_family(type);
    size_t count = 0;
    for (size_t i = 0; i < ldns_rr_list_rr_count(records) && count < DNS_ADDRESSES_MAX; i++) {
        const ldns_rr *record = ldns_rr_list_rr(records, i);
        if (!record_is(record, (ldns_rr_type)type, reply->target))
            continue;
        reply->addresses[count++] = addr_make(family, ldns_rdf_data(ldns_rr_rdf(record, 0)));
        limit_ttl(reply, ldns_rr_ttl(record));
    }
    reply->address_count = count;
}

/* ldns has expanded the names within the record, so it no longer points into its message. */
static int append_record(struct dns_reply *reply, const ldns_rr *record)
{
    size_t size = 0;
    for (size_t i = 0; i < ldns_rr_rd_count(record); i++)
        size += ldns_rdf_size(ldns_rr_rdf(record, i));
    if (sizeof(uint16_t) + size > sizeof reply->records - reply->records_size)
        return -EMSGSIZE;
    ldns_write_uint16(reply->records + reply->records_size, (uint16_t)size);
    reply->records_size += sizeof(uint16_t);
    for (size_t i = 0; i < ldns_rr_rd_count(record); i++) {
        const ldns_rdf *field = ldns_rr_rdf(record, i);
        memcpy(reply->records + reply->records_size, ldns_rdf_data(field), ldns_rdf_size(field));
        reply->records_size += ldns_rdf_size(field);
    }
    return 0;
}

/* Any one address will do, but a part of these records would be a wrong answer. */
static int collect_records(struct dns_reply *reply, const ldns_rr_list *records, enum dns_type type)
{
    size_t count = 0;
    for (size_t i = 0; i < ldns_rr_list_rr_count(records); i++) {
        const ldns_rr *record = ldns_rr_list_rr(records, i);
        if (!record_is(record, (ldns_rr_type)type, reply->target))
            continue;
        if (++count > DNS_RECORDS_MAX || append_record(reply, record) < 0) {
            reply->records_size = 0;
            return -EMSGSIZE;
        }
        limit_ttl(reply, ldns_rr_ttl(record));
    }
    return 0;
}

static bool zone_holds(const ldns_rdf *zone, const char *host)
{
    char apex[NAME_SIZE];
    return host_of(apex, zone) == 0 ? name_is_within(host, apex)
                                    : ldns_dname_label_count(zone) == 0;
}

/* RFC 2308, section 5: the SOA of the zone that lacks the data says how long to cache that. */
static bool apply_soa(struct dns_reply *reply, const ldns_rr_list *records)
{
    for (size_t i = 0; i < ldns_rr_list_rr_count(records); i++) {
        const ldns_rr *record = ldns_rr_list_rr(records, i);
        if (ldns_rr_get_type(record) != LDNS_RR_TYPE_SOA ||
            !zone_holds(ldns_rr_owner(record), reply->target))
            continue;
        limit_ttl(reply, ldns_rr_ttl(record));
        limit_ttl(reply, ldns_rdf2native_int32(ldns_rr_rdf(record, SOA_MINIMUM_FIELD)));
        limit_ttl(reply, DNS_NEGATIVE_TTL_MAX_S);
        return true;
    }
    return false;
}

static enum dns_reply_kind interpret(struct dns_reply *reply, const uint8_t *header,
                                     const ldns_rr_list *records, enum dns_type type)
{
    unsigned rcode = LDNS_RCODE_WIRE(header);
    if ((rcode != LDNS_RCODE_NOERROR && rcode != LDNS_RCODE_NXDOMAIN) ||
        follow_aliases(reply, records) < 0)
        return DNS_REPLY_UNUSABLE;
    if (rcode == LDNS_RCODE_NXDOMAIN) {
        if (!apply_soa(reply, records))
            reply->ttl_s = 0;
        return DNS_REPLY_NO_NAME;
    }

    if (dns_type_family(type))
        collect_addresses(reply, records, type);
    else if (collect_records(reply, records, type) < 0)
        return DNS_REPLY_UNUSABLE;
    if (reply->address_count > 0 || reply->records_size > 0 || apply_soa(reply, records))
        return DNS_REPLY_FOUND;
    if (reply->alias_count > 0)
        return DNS_REPLY_ALIAS;
    if (!LDNS_AA_WIRE(header) && !LDNS_RA_WIRE(header))
        return DNS_REPLY_UNUSABLE;
    limit_ttl(reply, BARE_NODATA_TTL_S);
    return DNS_REPLY_FOUND;
}

void dns_reply_parse(struct dns_reply *reply, const struct dns_question *question,
                     const uint8_t *message, size_t size)
{
    reply->ttl_s = DNS_TTL_MAX_S;
    reply->alias_count = 0;
    reply->address_count = 0;
    reply->records_size = 0;
    memcpy(reply->target, question->host, NAME_SIZE);

    ldns_rr_list *records = ldns_rr_list_new();
    size_t at = match_question(question, message, size);
    if (at == 0)
        reply->kind =
            rejects_edns(question, message, size) ? DNS_REPLY_UNUSABLE : DNS_REPLY_UNRELATED;
    else if (LDNS_TC_WIRE(message))
        reply->kind = DNS_REPLY_TRUNCATED;
    else if (!records || parse_records(records, message, size, at, question->type) < 0)
        reply->kind = DNS_REPLY_UNUSABLE;
    else
        reply->kind = interpret(reply, message, records, question->type);
    ldns_rr_list_deep_free(records);
}
