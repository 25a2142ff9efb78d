#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "wire/packet.h"

#include <cmocka.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netlink.h>

#define IPV4(first, fragment, protocol) \
    first "\0\0\0\0\0" fragment "\x40" protocol "\0\0\xc0\0\x02\x01\xc0\0\x02\x09"
#define DOCUMENTATION6 "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0"
#define IPV6(next) "\x60\0\0\0\0\0" next "\x40" DOCUMENTATION6 "\x01" DOCUMENTATION6 "\x09"
#define TO_PORT_443 "\x9c\x40\x01\xbb"
#define BYTES(literal) literal, sizeof(literal) - 1

#define UDP4 IPV4("\x45", "\x40\0", "\x11") TO_PORT_443

static const struct {
    const char *bytes;
    size_t size;
    const char *protocol, *address;
    uint16_t port;
} PACKETS[] = {
    {BYTES(UDP4), "udp", "192.0.2.9", 443},
    {BYTES(IPV4("\x46", "\0\0", "\x06") "\1\1\1\1" TO_PORT_443), "tcp", "192.0.2.9", 443},
    {BYTES(IPV4("\x45", "\x20\0", "\x84") TO_PORT_443), "sctp", "192.0.2.9", 443},
    {BYTES(IPV4("\x45", "\0\x01", "\x11") TO_PORT_443), "udp", "192.0.2.9", 0},
    {BYTES(IPV4("\x45", "\0\0", "\x01") "\x08\0\x12\x34"), "icmp", "192.0.2.9", 0},
    {BYTES(IPV4("\x45", "\0\0", "\xfd") TO_PORT_443), "ip-253", "192.0.2.9", 0},
    {BYTES(IPV6("\x11") TO_PORT_443), "udp", "2001:db8::9", 443},
    {BYTES(IPV6("\x3a") "\x80\0\x12\x34"), "icmpv6", "2001:db8::9", 0},
    {BYTES(IPV6("\0") "\x3c\0......\x11\1.............." TO_PORT_443), "udp", "2001:db8::9", 443},
    {BYTES(IPV6("\x2c") "\x11\xff\0\x01...." TO_PORT_443), "udp", "2001:db8::9", 443},
    {BYTES(IPV6("\x2c") "\x11\0\0\x08...." TO_PORT_443), "udp", "2001:db8::9", 0},
    {BYTES(IPV6("\x3c") "\x11\xff......" TO_PORT_443), "udp", "2001:db8::9", 0},
};

static void a_packet_gives_its_protocol_and_destination(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(PACKETS); i++) {
        struct packet packet;
        char name[PACKET_PROTOCOL_SIZE], address[ADDR_TEXT_SIZE];
        assert_int_equal(packet_parse(&packet, PACKETS[i].bytes, PACKETS[i].size), 0);
        assert_string_equal(packet_protocol_name(packet.protocol, name), PACKETS[i].protocol);
        assert_string_equal(addr_format(&packet.destination.addr, address), PACKETS[i].address);
        assert_int_equal(packet.destination.port, PACKETS[i].port);
    }
}

/* A copy of the exact size, so that ASan sees a read past the end. */
static uint8_t *exact_copy(const void *bytes, size_t size)
{
    uint8_t *copy = malloc(size ? size : 1);
    assert_non_null(copy);
    return memcpy(copy, bytes, size);
}

static void a_cut_packet_is_refused_or_has_no_port(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(PACKETS); i++) {
        size_t fixed_header = PACKETS[i].bytes[0] == 0x60 ? 40 : 20;
        for (size_t size = 0; size < PACKETS[i].size; size++) {
            struct packet packet;
            uint8_t *copy = exact_copy(PACKETS[i].bytes, size);
            assert_int_equal(packet_parse(&packet, copy, size), size < fixed_header ? -EBADMSG : 0);
            assert_int_equal(packet.destination.port, 0);
            free(copy);
        }
    }
}

static void a_wrong_version_or_header_length_is_refused(void **state)
{
    (void)state;
    struct packet packet;
    assert_int_equal(packet_parse(&packet, BYTES(IPV4("\x55", "\0\0", "\x11"))), -EBADMSG);
    assert_int_equal(packet_parse(&packet, BYTES(IPV4("\x44", "\0\0", "\x11"))), -EBADMSG);
}

static void put_attribute(struct buf *out, uint16_t type, const void *value, size_t size)
{
    struct nlattr header = {.nla_len = (uint16_t)(sizeof(header) + size), .nla_type = type};
    buf_append(out, &header, sizeof(header));
    buf_append(out, value, size);
    buf_append(out, "\0\0\0", -size % 4);
}

static void put_report(struct buf *out, const char *prefix, bool with_uid)
{
    struct buf body = {0};
    buf_append(&body, &(struct nfgenmsg){0}, sizeof(struct nfgenmsg));
    put_attribute(&body, NFULA_PREFIX, prefix, strlen(prefix) + 1);
    put_attribute(&body, NFULA_HWHEADER, BYTES("odd"));
    if (with_uid)
        put_attribute(&body, NFULA_UID, BYTES("\0\0\x03\xe8"));
    put_attribute(&body, NFULA_PAYLOAD, BYTES(UDP4));
    struct nlmsghdr header = {.nlmsg_len = (uint32_t)(sizeof(header) + buf_size(&body)),
                              .nlmsg_type = NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET};
    buf_append(out, &header, sizeof(header));
    buf_append(out, buf_data(&body), buf_size(&body));
    buf_free(&body);
}

static struct packet_report reports[4];
static size_t report_count;

static void on_report(struct packet_report *report)
{
    assert_true(report_count < COUNT_OF(reports));
    reports[report_count++] = *report;
}

static size_t count_reports(const uint8_t *bytes, size_t size)
{
    report_count = 0;
    packet_read_reports(bytes, (int)size, on_report);
    return report_count;
}

static void a_datagram_gives_our_reports_and_no_others(void **state)
{
    (void)state;
    char denied[PACKET_PREFIX_SIZE], allowed[PACKET_PREFIX_SIZE];
    packet_prefix(denied, 7, PACKET_DENIED);
    packet_prefix(allowed, UINT32_MAX, PACKET_ALLOWED);
    struct buf datagram = {0};
    put_report(&datagram, denied, true);
    put_report(&datagram, "another allow 7", true);
    put_report(&datagram, "postern deny 4294967303", true);
    put_report(&datagram, allowed, false);

    assert_int_equal(count_reports(buf_data(&datagram), buf_size(&datagram)), 2);
    assert_true(reports[0].sandbox_id == 7 && reports[0].verdict == PACKET_DENIED);
    assert_true(reports[0].has_uid && reports[0].uid == 1000);
    assert_int_equal(reports[0].packet.destination.port, 443);
    assert_true(reports[1].sandbox_id == UINT32_MAX && reports[1].verdict == PACKET_ALLOWED);
    assert_false(reports[1].has_uid);
    buf_free(&datagram);
}

static void a_damaged_datagram_is_read_within_its_bounds(void **state)
{
    (void)state;
    struct buf datagram = {0};
    put_report(&datagram, "postern deny 7", true);
    size_t size = buf_size(&datagram);
    for (size_t at = 0; at < size; at++) {
        uint8_t *copy = exact_copy(buf_data(&datagram), at);
        assert_int_equal(count_reports(copy, at), 0);
        free(copy);

        copy = exact_copy(buf_data(&datagram), size);
        for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
            copy[at] = (uint8_t)byte;
            assert_true(count_reports(copy, size) <= 1);
        }
        free(copy);
    }
    buf_free(&datagram);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_packet_gives_its_protocol_and_destination),
        cmocka_unit_test(a_cut_packet_is_refused_or_has_no_port),
        cmocka_unit_test(a_wrong_version_or_header_length_is_refused),
        cmocka_unit_test(a_datagram_gives_our_reports_and_no_others),
        cmocka_unit_test(a_damaged_datagram_is_read_within_its_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
