/*
 * The input is read as a workload's query, an upstream's reply, a hosts file, a resolv.conf, an IP
 * packet and an NFLOG report.
 */
#include <ldns/ldns.h>

#include "tests/fuzz/fuzz.h"
#include "wire/dns_query.h"
#include "wire/dns_upstream.h"
#include "wire/hosts.h"
#include "wire/packet.h"
#include "wire/reader.h"
#include "wire/resolv_conf.h"

static struct dns_reply reply;

/* Nothing of the workload's query but its host goes upstream. */
static void check_question(const struct dns_question *question)
{
    struct buf out = {0};
    struct dns_query again;
    int error = dns_question_build(&out, question);
    assert(error == 0 && dns_query_parse(&again, buf_data(&out), buf_size(&out)) == 0);
    assert(strcmp(again.host, question->host) == 0 && again.type == question->type);
    assert(buf_size(&out) == DNS_HEADER_SIZE + strlen(question->host) + 2 + 4);
    buf_free(&out);
}

/* The response fits, ldns can read it, and it holds the addresses unless it says that it is cut. */
static void check_response(const struct dns_query *query, size_t count)
{
    struct addr addresses[UINT8_MAX];
    struct dns_response response = {.rcode = query->rcode, .ttl_s = 30, .ede_text = query->fault};
    if (query->rcode == DNS_NOERROR && query->family)
        response.addresses = (struct addr_list){addresses, count};
    for (size_t i = 0; i < response.addresses.count; i++)
        addresses[i] = addr_make(query->family, (uint8_t[16]){203, 0, 113, (uint8_t)i});

    uint8_t message[DNS_UDP_MAX];
    size_t size = dns_response_build(message, query->udp_size, query, &response);
    ldns_pkt *packet = NULL;
    assert(size <= query->udp_size && ldns_wire2pkt(&packet, message, size) == LDNS_STATUS_OK);
    assert(ldns_pkt_id(packet) == query->id && ldns_pkt_qr(packet));
    assert(ldns_pkt_tc(packet) == (ldns_pkt_ancount(packet) < response.addresses.count));
    ldns_pkt_free(packet);
    if (response.addresses.count == 0)
        return;

    struct dns_question question = {.id = query->id, .type = query->type};
    memcpy(question.host, query->host, NAME_SIZE);
    check_question(&question);
    dns_reply_parse(&reply, &question, message, size);
    assert(reply.kind == DNS_REPLY_TRUNCATED ||
           (reply.address_count == count &&
            memcmp(reply.addresses, addresses, count * sizeof *addresses) == 0));
}

static void check_query(const uint8_t *data, size_t size)
{
    struct dns_query query;
    if (dns_query_parse(&query, data, size) < 0)
        return;
    assert(query.rcode == DNS_NOERROR ? is_canonical(query.host) : query.fault != NULL);
    assert(query.udp_size >= DNS_UDP_MIN && query.udp_size <= DNS_UDP_MAX);
    char name[DNS_NAME_TEXT_SIZE], type[DNS_TYPE_TEXT_SIZE];
    dns_query_name(&query, name);
    assert(is_printable(name, strlen(name), "") && dns_query_type(&query, type)[0]);
    check_response(&query, query.id & UINT8_MAX);
}

/* Records that are passed on to a client are read back the same, and none is cut off over TCP. */
static void check_records(const struct dns_question *question)
{
    static uint8_t message[DNS_RESPONSE_MAX];
    static struct dns_reply again;
    struct buf asked = {0};
    struct dns_query query;
    int error = dns_question_build(&asked, question);
    assert(error == 0 && dns_query_parse(&query, buf_data(&asked), buf_size(&asked)) == 0);
    buf_free(&asked);
    struct dns_response response = {.records = {reply.records, reply.records_size}};
    size_t size = dns_response_build(message, sizeof message, &query, &response);
    dns_reply_parse(&again, question, message, size);
    assert(again.kind == DNS_REPLY_FOUND && again.records_size == reply.records_size);
    assert(memcmp(again.records, reply.records, reply.records_size) == 0);
    assert(dns_response_build(message, DNS_UDP_MIN, &query, &response) <= DNS_UDP_MIN);
}

static void check_reply(const uint8_t *data, size_t size, enum dns_type type)
{
    const struct dns_question question = {0x1234, type, size % 2, "www.example.com"};
    int family = dns_type_family(type);
    dns_reply_parse(&reply, &question, data, size);
    assert(reply.ttl_s <= DNS_TTL_MAX_S);
    assert(reply.kind == DNS_REPLY_FOUND || reply.address_count + reply.records_size == 0);
    if (reply.records_size > 0)
        check_records(&question);
    if (reply.kind == DNS_REPLY_UNRELATED || reply.kind == DNS_REPLY_UNUSABLE)
        return;
    assert(LDNS_ID_WIRE(data) == question.id && LDNS_QR_WIRE(data));
    assert(is_canonical(reply.target) && reply.alias_count <= DNS_ALIASES_MAX);
    assert(reply.alias_count > 0 || strcmp(reply.target, question.host) == 0);
    for (const struct addr *each = reply.addresses; each < reply.addresses + reply.address_count;
         each++)
        assert(each->family == family && memmem(data, size, each->bytes, addr_size(each)));
}

/* Each name of a hosts file leads to its address, and that address back to the name. */
static void check_name_files(const uint8_t *data, size_t size)
{
    struct hosts hosts = {0};
    int error = hosts_parse(&hosts, (const char *)data, size);
    assert(error == 0);
    for (size_t i = 0; i < hosts.count; i++) {
        const void *cursor = NULL;
        struct addr_list found;
        const char *name = hosts_next_name(&hosts, &hosts.addresses[i], &cursor);
        assert(name && is_canonical(name));
        assert(hosts_find(&hosts, name, hosts.addresses[i].family, &found) && found.count > 0);
    }
    hosts_free(&hosts);

    struct resolv_conf conf;
    resolv_conf_parse(&conf, (const char *)data, size);
    assert(conf.server_count <= RESOLV_SERVERS_MAX && conf.search_count <= RESOLV_SEARCH_MAX);
    for (size_t i = 0; i < conf.search_count; i++)
        assert(is_canonical(conf.search[i]));
}

/* The kernel copies only a packet's start, which must tell nothing that the whole would not. */
static void check_packet(const uint8_t *data, size_t size)
{
    struct packet whole, cut;
    int error = packet_parse(&whole, data, size);
    if (packet_parse(&cut, data, size / 2) == 0) {
        assert(error == 0 && addr_equal(&cut.destination.addr, &whole.destination.addr));
        assert(cut.destination.port == 0 || cut.destination.port == whole.destination.port);
    }
    char text[PACKET_PROTOCOL_SIZE];
    assert(packet_protocol_name(whole.protocol, text)[0]);
}

static struct reader input;

static void on_report(struct packet_report *report)
{
    char prefix[PACKET_PREFIX_SIZE];
    packet_prefix(prefix, report->sandbox_id, report->verdict);
    assert(memmem(input.data, input.size, prefix, strlen(prefix)));
    assert(report->packet.destination.addr.family);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_query(data, size);
    check_reply(data, size, DNS_TYPE_A);
    check_reply(data, size, DNS_TYPE_AAAA);
    check_reply(data, size, DNS_TYPE_MX);
    check_reply(data, size, DNS_TYPE_TXT);
    check_reply(data, size, DNS_TYPE_SRV);
    check_name_files(data, size);
    check_packet(data, size);
    input = reader_make(data, size);
    packet_read_reports(data, (int)size, on_report);
    return 0;
}
