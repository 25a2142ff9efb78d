#include "wire/packet.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "wire/reader.h"

static const struct {
    uint8_t number;
    bool has_ports;
    const char *name;
} PROTOCOLS[] = {
    {IPPROTO_TCP, true, "tcp"},
    {IPPROTO_UDP, true, "udp"},
    {IPPROTO_SCTP, true, "sctp"},
    {IPPROTO_DCCP, true, "dccp"},
    {IPPROTO_UDPLITE, true, "udplite"},
    {IPPROTO_ICMP, false, "icmp"},
    {IPPROTO_ICMPV6, false, "icmpv6"},
    {IPPROTO_IGMP, false, "igmp"},
    {IPPROTO_GRE, false, "gre"},
    {IPPROTO_ESP, false, "esp"},
    {0, false, NULL},
};

/* An unknown protocol gets the last row. */
static size_t protocol_row(uint8_t protocol)
{
    size_t row = 0;
    while (PROTOCOLS[row].name && PROTOCOLS[row].number != protocol)
        row++;
    return row;
}

const char *packet_protocol_name(uint8_t protocol, char text[PACKET_PROTOCOL_SIZE])
{
    const char *name = PROTOCOLS[protocol_row(protocol)].name;
    if (name)
        return name;
    (void)snprintf(text, PACKET_PROTOCOL_SIZE, "ip-%u", protocol);
    return text;
}

static void read_port(struct packet *packet, struct reader *transport)
{
    if (!PROTOCOLS[protocol_row(packet->protocol)].has_ports)
        return;
    packet->source.port = (uint16_t)reader_uint(transport, 2);
    packet->destination.port = (uint16_t)reader_uint(transport, 2);
}

/* RFC 791, section 3.1. */
static int parse_ipv4(struct packet *packet, struct reader *reader, size_t header_size)
{
    reader_take(reader, 5);
    uint32_t fragment_offset = reader_uint(reader, 2) & 0x1fff;
    reader_take(reader, 1);
    packet->protocol = (uint8_t)reader_uint(reader, 1);
    reader_take(reader, 2);
    struct reader source = reader_take(reader, 4);
    struct reader destination = reader_take(reader, 4);
    if (reader->failed || header_size < 20)
        return -EBADMSG;
    packet->source.addr = addr_make(AF_INET, source.data);
    packet->destination.addr = addr_make(AF_INET, destination.data);
    reader_take(reader, header_size - 20);
    if (fragment_offset == 0)
        read_port(packet, reader);
    return 0;
}

static bool is_extension(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

/* RFC 8200, sections 3 and 4. */
static int parse_ipv6(struct packet *packet, struct reader *reader)
{
    reader_take(reader, 5);
    packet->protocol = (uint8_t)reader_uint(reader, 1);
    reader_take(reader, 1);
    struct reader source = reader_take(reader, 16);
    struct reader destination = reader_take(reader, 16);
    if (reader->failed)
        return -EBADMSG;
    packet->source.addr = addr_make(AF_INET6, source.data);
    packet->destination.addr = addr_make(AF_INET6, destination.data);

    while (is_extension(packet->protocol)) {
        bool fragment = packet->protocol == IPPROTO_FRAGMENT;
        uint8_t next = (uint8_t)reader_uint(reader, 1);
        size_t more_units = reader_uint(reader, 1);
        if (reader->failed)
            return 0;
        packet->protocol = next;
        struct reader rest = reader_take(reader, 6 + (fragment ? 0 : 8 * more_units));
        if (fragment && reader_uint(&rest, 2) >> 3 != 0)
            return 0;
    }
    read_port(packet, reader);
    return 0;
}

int packet_parse(struct packet *packet, const void *data, size_t size)
{
    *packet = (struct packet){0};
    struct reader reader = reader_make(data, size);
    size_t first = reader_uint(&reader, 1);
    if (first >> 4 == 4)
        return parse_ipv4(packet, &reader, 4 * (first & 0xf));
    return first >> 4 == 6 ? parse_ipv6(packet, &reader) : -EBADMSG;
}

void packet_prefix(char prefix[PACKET_PREFIX_SIZE], uint32_t sandbox_id,
                   enum packet_verdict verdict)
{
    static const char *const words[PACKET_VERDICT_COUNT] = {"open", "deny", "allow", "relay",
                                                            "refused"};
    (void)snprintf(prefix, PACKET_PREFIX_SIZE, "postern %s %u", words[verdict], sandbox_id);
}

/* Accepts only what packet_prefix() would have written, NUL included. */
static bool read_prefix(struct packet_report *report, struct reader value)
{
    char text[PACKET_PREFIX_SIZE] = {0}, expected[PACKET_PREFIX_SIZE];
    if (value.size >= sizeof(text))
        return false;
    memcpy(text, value.data, value.size);
    const char *number = strrchr(text, ' ');
    if (!number)
        return false;
    report->sandbox_id = (uint32_t)strtoul(number, NULL, 10);
    for (report->verdict = 0; report->verdict < PACKET_VERDICT_COUNT; report->verdict++) {
        packet_prefix(expected, report->sandbox_id, report->verdict);
        if (strcmp(text, expected) == 0)
            return true;
    }
    return false;
}

/* A report counts once both its prefix and its packet have been read. */
struct partial_report {
    struct packet_report report;
    bool has_prefix, has_packet;
};

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct partial_report *partial = context;
    struct packet_report *report = &partial->report;
    struct reader value =
        reader_make(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
    switch (mnl_attr_get_type(attribute)) {
    case NFULA_PREFIX:
        partial->has_prefix = read_prefix(report, value);
        break;
    case NFULA_MARK:
        report->mark = reader_uint(&value, 4);
        break;
    case NFULA_UID:
        report->uid = reader_uint(&value, 4);
        report->has_uid = reader_finished(&value);
        break;
    case NFULA_PAYLOAD:
        partial->has_packet = packet_parse(&report->packet, value.data, value.size) == 0;
        break;
    default:
        break;
    }
    return MNL_CB_OK;
}

void packet_read_reports(const void *datagram, int size,
                         void (*on_report)(struct packet_report *report))
{
    const size_t header_size = mnl_nlmsg_size(sizeof(struct nfgenmsg));
    /* mnl_nlmsg_ok() takes a length of 2 GiB or more for a negative one, which fits. */
    for (const struct nlmsghdr *message = datagram;
         mnl_nlmsg_ok(message, size) && message->nlmsg_len <= INT_MAX;
         message = mnl_nlmsg_next(message, &size)) {
        if (message->nlmsg_type != (NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET) ||
            message->nlmsg_len < header_size)
            continue;
        struct partial_report partial = {0};
        mnl_attr_parse_payload(mnl_nlmsg_get_payload_offset(message, sizeof(struct nfgenmsg)),
                               message->nlmsg_len - header_size, on_attribute, &partial);
        if (partial.has_prefix && partial.has_packet)
            on_report(&partial.report);
    }
}
