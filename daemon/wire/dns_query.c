#include "wire/dns_query.h"

#include <errno.h>
#include <ldns/ldns.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/macros.h"
#include "wire/reader.h"

enum {
    RECORD_FIXED_SIZE = 12,                      /* a compressed owner, type, class, TTL, length */
    OPT_FIXED_SIZE = 11,                         /* the same with the root as owner */
    EDE_FIXED_SIZE = 6,                          /* option code, length, info code */
    EDE_TEXT_MAX = 200,                          /* with the longest question, within DNS_UDP_MIN */
    SERVICE_NAME_MAX = 15,                       /* RFC 6335, section 5.1 */
    QUESTION_POINTER = 0xc000 | DNS_HEADER_SIZE, /* RFC 1035, section 4.1.4 */
};

int dns_name_to_host(char host[NAME_SIZE], const uint8_t *name, size_t size)
{
    char text[DNS_WIRE_NAME_MAX];
    size_t length = 0;
    host[0] = '\0';
    if (size > sizeof text)
        return -EINVAL;

    struct reader labels = reader_make(name, size);
    for (struct reader label; (label = reader_vector(&labels, 1)).size > 0;) {
        /* A dot inside a label would make one name pass for another. */
        if (memchr(label.data, '.', label.size))
            return -EINVAL;
        memcpy(text + length, label.data, label.size);
        length += label.size;
        text[length++] = '.';
    }
    return reader_finished(&labels) ? name_canonical(host, text, length) : -EINVAL;
}

enum dns_type dns_family_type(int family)
{
    return family == AF_INET6 ? DNS_TYPE_AAAA : DNS_TYPE_A;
}

int dns_type_family(uint16_t type)
{
    if (type == DNS_TYPE_A)
        return AF_INET;
    return type == DNS_TYPE_AAAA ? AF_INET6 : 0;
}

const char *dns_type_name(uint16_t type)
{
    static const char *const names[] = {[DNS_TYPE_A] = "A",
                                        [DNS_TYPE_MX] = "MX",
                                        [DNS_TYPE_TXT] = "TXT",
                                        [DNS_TYPE_AAAA] = "AAAA",
                                        [DNS_TYPE_SRV] = "SRV"};
    return type < COUNT_OF(names) ? names[type] : NULL;
}

/* The workload chooses these two labels even under an exact rule, so their form is kept narrow. */
const char *dns_question_subject(const char *host, uint16_t type)
{
    static const char *const protocols[] = {"._tcp.", "._udp.", "._tls."};
    size_t service_size = strcspn(host, ".");
    if (type != DNS_TYPE_SRV || host[0] != '_' || service_size > 1 + SERVICE_NAME_MAX)
        return host;
    for (size_t i = 0; i < COUNT_OF(protocols); i++) {
        size_t size = strlen(protocols[i]);
        if (strncmp(host + service_size, protocols[i], size) == 0)
            return host + service_size + size;
    }
    return host;
}

static void refuse(struct dns_query *query, enum dns_rcode rcode, const char *fault)
{
    query->rcode = rcode;
    query->fault = fault;
}

/* The start of a question or a record. */
struct record_head {
    struct reader name;
    uint16_t type, class;
};

/* A query's one question has no earlier name to point to, so compression is an error here. */
static struct record_head take_head(struct reader *in)
{
    struct reader start = *in, label;
    do {
        label = reader_vector(in, 1);
        in->failed |= label.size > LDNS_MAX_LABELLEN || start.size - in->size > DNS_WIRE_NAME_MAX;
    } while (label.size > 0);
    struct record_head head = {.name = reader_take(&start, start.size - in->size)};
    head.type = (uint16_t)reader_uint(in, 2);
    head.class = (uint16_t)reader_uint(in, 2);
    return head;
}

static void read_question(struct dns_query *query, const struct record_head *question)
{
    query->name_size = question->name.size;
    memcpy(query->name, question->name.data, query->name_size);
    query->type = question->type;
    query->class = question->class;
    query->family = dns_type_family(query->type);

    if (dns_name_to_host(query->host, query->name, query->name_size) < 0)
        refuse(query, DNS_NXDOMAIN, "the name is not a host name");
    if (query->class != LDNS_RR_CLASS_IN)
        refuse(query, DNS_REFUSED, "the class is not IN");
}

static void read_body(struct dns_query *query, const uint8_t *message, size_t size)
{
    struct reader in = reader_make(message + DNS_HEADER_SIZE, size - DNS_HEADER_SIZE);
    struct record_head question = take_head(&in), extra = {0};
    uint32_t extra_ttl = 0;
    if (LDNS_ARCOUNT(message) > 0) {
        extra = take_head(&in);
        extra_ttl = reader_uint(&in, 4);
        reader_vector(&in, 2);
    }
    if (in.failed) {
        refuse(query, DNS_FORMERR, "the message cannot be parsed");
        return;
    }
    read_question(query, &question);
    if (extra.type != LDNS_RR_TYPE_OPT)
        return;
    /* RFC 6891, section 6.1: the class is a size, and the TTL's second byte the version. */
    query->edns = true;
    query->udp_size = (uint16_t)MIN(MAX(extra.class, DNS_UDP_MIN), DNS_UDP_MAX);
    if ((extra_ttl >> 16 & 0xff) != 0)
        refuse(query, DNS_BADVERS, "the EDNS version is not 0");
}

int dns_query_parse(struct dns_query *query, const uint8_t *message, size_t size)
{
    *query = (struct dns_query){.udp_size = DNS_UDP_MIN};
    /* Answering a response could start an endless loop between two servers. */
    if (size < DNS_HEADER_SIZE || LDNS_QR_WIRE(message)) {
        refuse(query, DNS_FORMERR, "the message is not a query");
        return -EBADMSG;
    }
    query->id = LDNS_ID_WIRE(message);
    query->opcode = LDNS_OPCODE_WIRE(message);
    query->recursion_desired = LDNS_RD_WIRE(message);

    if (query->opcode != LDNS_PACKET_QUERY)
        refuse(query, DNS_NOTIMP, "the opcode is not QUERY");
    else if (size > DNS_QUERY_MAX)
        refuse(query, DNS_FORMERR, "the query is too long");
    else if (LDNS_QDCOUNT(message) != 1 || LDNS_ANCOUNT(message) != 0 ||
             LDNS_NSCOUNT(message) != 0 || LDNS_ARCOUNT(message) > 1)
        refuse(query, DNS_FORMERR, "the query is not a single question");
    else
        read_body(query, message, size);
    return 0;
}

const char *dns_query_name(const struct dns_query *query, char text[DNS_NAME_TEXT_SIZE])
{
    ldns_rdf *name =
        query->name_size ? ldns_dname_new_frm_data((uint16_t)query->name_size, query->name) : NULL;
    char *presented = name ? ldns_rdf2str(name) : NULL;
    snprintf(text, DNS_NAME_TEXT_SIZE, "%s", presented ? presented : "");
    free(presented);
    ldns_rdf_deep_free(name);
    return text;
}

const char *dns_query_type(const struct dns_query *query, char text[DNS_TYPE_TEXT_SIZE])
{
    if (dns_type_name(query->type))
        return dns_type_name(query->type);
    char *presented = ldns_rr_type2str(query->type);
    snprintf(text, DNS_TYPE_TEXT_SIZE, "%s", presented ? presented : "");
    free(presented);
    return text;
}

static void write_header(ldns_buffer *out, const struct dns_query *query, enum dns_rcode rcode)
{
    ldns_buffer_write_u16(out, query->id);
    ldns_buffer_write_u8(out, LDNS_QR_MASK | (unsigned)query->opcode << LDNS_OPCODE_SHIFT |
                                  (query->recursion_desired ? LDNS_RD_MASK : 0));
    ldns_buffer_write_u8(out, LDNS_RA_MASK | (rcode & LDNS_RCODE_MASK));
    ldns_buffer_write_u16(out, query->name_size > 0);
    ldns_buffer_write_u16(out, 0);
    ldns_buffer_write_u16(out, 0);
    ldns_buffer_write_u16(out, query->edns);
}

/* Writes nothing, and returns false, unless the record leaves `spare` bytes free. */
static bool write_record(ldns_buffer *out, size_t spare, uint16_t type, uint32_t ttl_s,
                         struct reader data)
{
    if (!ldns_buffer_available(out, RECORD_FIXED_SIZE + data.size + spare))
        return false;
    ldns_buffer_write_u16(out, QUESTION_POINTER);
    ldns_buffer_write_u16(out, type);
    ldns_buffer_write_u16(out, LDNS_RR_CLASS_IN);
    ldns_buffer_write_u32(out, ttl_s);
    ldns_buffer_write_u16(out, (uint16_t)data.size);
    ldns_buffer_write(out, data.data, data.size);
    ldns_buffer_write_u16_at(out, LDNS_ANCOUNT_OFF, LDNS_ANCOUNT(ldns_buffer_begin(out)) + 1);
    return true;
}

/* Returns whether all of them fit. */
static bool write_answers(ldns_buffer *out, size_t spare, uint16_t type,
                          const struct dns_response *response)
{
    for (size_t i = 0; i < response->addresses.count; i++) {
        const struct addr *address = &response->addresses.items[i];
        if (!write_record(out, spare, type, response->ttl_s,
                          reader_make(address->bytes, addr_size(address))))
            return false;
    }
    struct reader records = reader_make(response->records.data, response->records.size);
    while (records.size > 0) {
        if (!write_record(out, spare, type, response->ttl_s, reader_vector(&records, 2)))
            return false;
    }
    return true;
}

static size_t ede_size(const struct dns_response *response)
{
    return response->ede_text ? EDE_FIXED_SIZE + strnlen(response->ede_text, EDE_TEXT_MAX) : 0;
}

/* RFC 6891, section 6.1. */
static void write_opt(ldns_buffer *out, const struct dns_response *response)
{
    size_t size = ede_size(response);
    ldns_buffer_write_u8(out, 0);
    ldns_buffer_write_u16(out, LDNS_RR_TYPE_OPT);
    ldns_buffer_write_u16(out, DNS_UDP_MAX);
    ldns_buffer_write_u32(out, (uint32_t)response->rcode >> 4 << 24);
    ldns_buffer_write_u16(out, (uint16_t)size);
    if (size == 0)
        return;
    ldns_buffer_write_u16(out, LDNS_EDNS_EDE);
    ldns_buffer_write_u16(out, (uint16_t)(size - 4));
    ldns_buffer_write_u16(out, response->ede);
    ldns_buffer_write(out, response->ede_text, size - EDE_FIXED_SIZE);
}

/*
 * Every response has the same shape, so it is written straight into the caller's memory. An
 * ldns_pkt would cost several allocations a record, could fail, and cannot be cut to a size.
 */
size_t dns_response_build(uint8_t *message, size_t capacity, const struct dns_query *query,
                          const struct dns_response *response)
{
    ldns_buffer out = {._limit = capacity, ._capacity = capacity, ._fixed = 1};
    out._data = message;
    write_header(&out, query, response->rcode);
    if (query->name_size > 0) {
        ldns_buffer_write(&out, query->name, query->name_size);
        ldns_buffer_write_u16(&out, query->type);
        ldns_buffer_write_u16(&out, query->class);
    }
    size_t opt_size = query->edns ? OPT_FIXED_SIZE + ede_size(response) : 0;
    if (!write_answers(&out, opt_size, query->type, response))
        LDNS_TC_SET(message);
    if (query->edns)
        write_opt(&out, response);
    return ldns_buffer_position(&out);
}
