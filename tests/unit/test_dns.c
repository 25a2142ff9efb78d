/* DNS messages, resolv.conf, the cache and the answer history. */
#include <ldns/ldns.h>
#include <stdio.h>
#include <sys/resource.h>

#include "policy_fixture.h"
#include "wire/dns_query.h"
#include "wire/dns_upstream.h"
#include "wire/hosts.h"
#include "wire/resolv_conf.h"
#include "worker/dns/answer_history.h"
#include "worker/dns/cache.h"
#include "worker/dns/reserved.h"

#define HEADER "\x12\x34\x01\0\0\1\0\0\0\0\0\0"
#define OPT_HEADER "\x12\x34\x01\0\0\1\0\0\0\0\0\1"
#define QUESTION "\7ExAmple\3com\0\0\1\0\1"
#define OPT "\0\0\x29\x10\0\0\0\0\0\0\0"
#define PARSE_QUERY(query, text) dns_query_parse(query, (const uint8_t *)(text), sizeof(text) - 1)
#define REPLY(rcode, ...) make_reply(rcode, (const char *[]){__VA_ARGS__, NULL})

static const struct dns_question question = {.id = 7, .type = DNS_TYPE_A, .host = "example.com"};
static struct dns_reply reply;
static uint8_t wire[DNS_RESPONSE_MAX];
static size_t wire_size;

/* Fills `wire` with a reply to `question`, and `reply` with what is read from it. */
static enum dns_reply_kind make_reply(uint8_t rcode, const char **records)
{
    ldns_pkt *packet = NULL;
    ldns_pkt_query_new_frm_str(&packet, "EXAMPLE.com", LDNS_RR_TYPE_A, LDNS_RR_CLASS_IN,
                               LDNS_QR | LDNS_RA);
    ldns_pkt_set_qr(packet, true);
    ldns_pkt_set_id(packet, question.id);
    ldns_pkt_set_rcode(packet, rcode);
    for (; *records; records++) {
        ldns_rr *record = NULL;
        assert_int_equal(ldns_rr_new_frm_str(&record, *records, 0, NULL, NULL), LDNS_STATUS_OK);
        bool soa = ldns_rr_get_type(record) == LDNS_RR_TYPE_SOA;
        ldns_pkt_push_rr(packet, soa ? LDNS_SECTION_AUTHORITY : LDNS_SECTION_ANSWER, record);
    }
    uint8_t *message = NULL;
    assert_int_equal(ldns_pkt2wire(&message, packet, &wire_size), LDNS_STATUS_OK);
    memcpy(wire, message, wire_size);
    free(message);
    ldns_pkt_free(packet);
    dns_reply_parse(&reply, &question, wire, wire_size);
    return reply.kind;
}

static void odd_queries_get_their_own_codes(void **state)
{
    (void)state;
    struct dns_query query;
    assert_int_equal(PARSE_QUERY(&query, HEADER QUESTION), 0);
    assert_string_equal(query.host, "example.com");
    assert_null(query.fault);
    assert_int_equal(PARSE_QUERY(&query, "short"), -EBADMSG);
    PARSE_QUERY(&query, HEADER "\13example.com\0\0\1\0\1");
    assert_int_equal(query.rcode, DNS_NXDOMAIN);
    assert_string_equal(query.host, "");
    PARSE_QUERY(&query, HEADER "\7example\3com\0\0\1\0\3");
    assert_int_equal(query.rcode, DNS_REFUSED);
    PARSE_QUERY(&query, HEADER "\xc0\x0c\0\1\0\1");
    assert_int_equal(query.rcode, DNS_FORMERR);
    PARSE_QUERY(&query, OPT_HEADER QUESTION "\0\0\x29\x10\0\0\1\0\0\0\0");
    assert_int_equal(query.rcode, DNS_BADVERS);
}

static void a_name_may_have_255_bytes_and_a_label_63(void **state)
{
    (void)state;
    for (uint8_t last = 60; last <= 64; last++) {
        for (size_t full_labels = 0; full_labels <= 3; full_labels += 3) {
            uint8_t message[512] = HEADER, *at = message + DNS_HEADER_SIZE;
            for (size_t i = 0; i <= full_labels; i++, at += 1 + *at) {
                *at = i < full_labels ? 63 : last;
                memset(at + 1, 'a', *at);
            }
            memcpy(at, (uint8_t[]){0, 0, 1, 0, 1}, 5);
            struct dns_query query;
            dns_query_parse(&query, message, (size_t)(at + 5 - message));
            bool fits = last <= (full_labels ? 61 : 63);
            assert_int_equal(query.rcode, fits ? DNS_NOERROR : DNS_FORMERR);
        }
    }
}

static void a_response_of_any_size_fits_and_says_if_it_is_cut(void **state)
{
    (void)state;
    static struct addr addresses[100];
    struct dns_query query;
    PARSE_QUERY(&query, OPT_HEADER QUESTION OPT);
    assert_int_equal(query.udp_size, DNS_UDP_MAX);
    for (size_t count = 1; count <= COUNT_OF(addresses); count++) {
        addresses[count - 1] = address("192.0.2.1");
        struct dns_response response = {.addresses = {addresses, count}};
        size_t size = dns_response_build(wire, query.udp_size, &query, &response);
        ldns_pkt *packet = NULL;
        assert_in_range(size, DNS_HEADER_SIZE, query.udp_size);
        assert_int_equal(ldns_wire2pkt(&packet, wire, size), LDNS_STATUS_OK);
        assert_int_equal(ldns_pkt_tc(packet), ldns_pkt_ancount(packet) < count);
        assert_int_equal(ldns_pkt_tc(packet), count > 74);
        assert_memory_equal(wire + DNS_HEADER_SIZE, QUESTION, sizeof QUESTION - 1);
        ldns_pkt_free(packet);
    }
}

static void any_damaged_query_gets_a_well_formed_response_or_none(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int round = 0; round < 50000; round++) {
        uint8_t message[] = OPT_HEADER QUESTION OPT;
        for (int i = 0; i < 2; i++)
            message[(size_t)rand_r(&seed) % sizeof message] = (uint8_t)rand_r(&seed);
        struct dns_query query;
        if (dns_query_parse(&query, message, sizeof message - (size_t)rand_r(&seed) % 16) < 0)
            continue;
        assert_true(query.fault || query.host[0]);
        struct dns_response response = {.rcode = query.rcode, .ede_text = query.fault};
        size_t size = dns_response_build(wire, DNS_UDP_MIN, &query, &response);
        ldns_pkt *packet = NULL;
        assert_int_equal(ldns_wire2pkt(&packet, wire, size), LDNS_STATUS_OK);
        ldns_pkt_free(packet);
    }
}

static void only_what_the_question_leads_to_is_kept(void **state)
{
    (void)state;
    assert_int_equal(REPLY(0, "other.example. 1 A 192.0.2.66", "cdn.example. 90 A 192.0.2.1",
                           "example.com. 30 CNAME CDN.example.", "cdn.example. 1 AAAA 2001:db8::1"),
                     DNS_REPLY_FOUND);
    struct addr expected = address("192.0.2.1");
    assert_int_equal(reply.address_count, 1);
    assert_true(addr_equal(&reply.addresses[0], &expected));
    assert_int_equal(reply.ttl_s, 30);
}

static void replies_without_addresses_are_told_apart(void **state)
{
    (void)state;
    const char *alias = "example.com. 30 CNAME cdn.example.";
    const char *own_zone = "example.com. 50 SOA a. b. 1 1 1 1 20";
    assert_int_equal(REPLY(0, alias, own_zone), DNS_REPLY_ALIAS);
    assert_string_equal(reply.target, "cdn.example");
    assert_int_equal(REPLY(0, alias, "example. 50 SOA a. b. 1 1 1 1 20"), DNS_REPLY_FOUND);
    assert_int_equal(REPLY(0, alias, "cdn.example. 1 CNAME example.com."), DNS_REPLY_UNUSABLE);
    assert_int_equal(REPLY(DNS_SERVFAIL, alias), DNS_REPLY_UNUSABLE);
    assert_int_equal(REPLY(DNS_NXDOMAIN, own_zone), DNS_REPLY_NO_NAME);
    assert_int_equal(reply.ttl_s, 20);
}

static void a_reply_with_any_other_id_or_question_is_unrelated(void **state)
{
    (void)state;
    REPLY(0, "example.com. 30 A 192.0.2.1");
    for (size_t at = 0; at < DNS_HEADER_SIZE + sizeof QUESTION - 1; at++) {
        if (at >= 2 && at < DNS_HEADER_SIZE)
            continue;
        wire[at] ^= 1;
        dns_reply_parse(&reply, &question, wire, wire_size);
        assert_int_equal(reply.kind, DNS_REPLY_UNRELATED);
        wire[at] ^= 1;
    }
}

static void a_cut_or_damaged_reply_is_read_within_its_bounds(void **state)
{
    (void)state;
    REPLY(0, "example.com. 30 CNAME cdn.example.com.", "example.com. 50 SOA a. b.com. 1 1 1 1 20");
    for (size_t size = 0; size < wire_size; size++) {
        dns_reply_parse(&reply, &question, wire, size);
        assert_true(reply.kind == DNS_REPLY_UNRELATED || reply.kind == DNS_REPLY_UNUSABLE);
    }
    /* Among these are pointers to themselves, to later bytes and past the end. */
    uint8_t *damaged = malloc(wire_size ? wire_size : 1);
    assert_non_null(damaged);
    for (size_t change = 0; change < 256 * wire_size; change++) {
        memcpy(damaged, wire, wire_size);
        damaged[change / 256] = (uint8_t)change;
        dns_reply_parse(&reply, &question, damaged, wire_size);
        assert_int_equal(reply.address_count, 0);
    }
    free(damaged);
}

static long peak_kib(void)
{
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss;
}

static void a_record_that_was_not_asked_for_takes_no_memory(void **state)
{
    (void)state;
    static const uint8_t txt_of_empty_strings[] = {0xc0, 12, 0, 16, 0, 1, 0, 0, 0, 1, 0xf0, 0};
    static uint8_t message[UINT16_MAX];
    REPLY(0, "example.com. 30 A 192.0.2.1");
    memcpy(message, wire, wire_size);
    memcpy(message + wire_size, txt_of_empty_strings, sizeof txt_of_empty_strings);
    ldns_write_uint16(message + LDNS_ANCOUNT_OFF, 2);
    long before_kib = peak_kib();
    dns_reply_parse(&reply, &question, message, wire_size + sizeof txt_of_empty_strings + 0xf000);
    assert_int_equal(reply.address_count, 1);
    assert_in_range(peak_kib() - before_kib, 0, 1024);
}

static void an_address_of_the_wrong_size_is_not_used(void **state)
{
    (void)state;
    for (uint8_t size = 0; size <= 16; size++) {
        REPLY(0, "example.com. 30 A 192.0.2.1");
        wire[wire_size - 5] = size;
        dns_reply_parse(&reply, &question, wire, wire_size - 4 + size);
        assert_int_equal(reply.kind, size == 4 ? DNS_REPLY_FOUND : DNS_REPLY_UNUSABLE);
    }
}

static void resolv_conf_is_read_as_people_write_it(void **state)
{
    (void)state;
    const char text[] = "\xef\xbb\xbfnameserver 192.0.2.1\r\n#nameserver 192.0.2.9\nsearch a\n"
                        "search B.example. . c.example\nnameserver fe80::53%eth0\n"
                        "nameserver 192.0.2.1\nnameserver junk\n nameserver\t2001:db8::1;old";
    struct resolv_conf conf, again;
    char shown[DNS_SERVER_TEXT_SIZE];
    resolv_conf_parse(&conf, text, sizeof text - 1);
    assert_int_equal(conf.server_count, 3);
    assert_string_equal(dns_server_format(&conf.servers[0], shown), "192.0.2.1:53");
    assert_string_equal(dns_server_format(&conf.servers[1], shown), "[fe80::53%eth0]:53");
    assert_string_equal(dns_server_format(&conf.servers[2], shown), "[2001:db8::1]:53");
    assert_int_equal(conf.search_count, 2);
    assert_string_equal(conf.search[1], "c.example");
    struct buf written = {0};
    resolv_conf_write(&written, &conf);
    resolv_conf_parse(&again, (const char *)buf_data(&written), buf_size(&written));
    assert_memory_equal(&conf, &again, sizeof conf);
    buf_free(&written);
}

static void a_hosts_file_is_found_by_name_and_by_address(void **state)
{
    (void)state;
    const char text[] = "127.0.0.1 localhost\n192.0.2.2\tDB.example. db # old\r\njunk x\n\n"
                        "#192.0.2.9 db\n192.0.2.1 db.example a..b\n2001:db8::1 six";
    struct hosts hosts = {0};
    struct addr_list found;
    struct addr first = address("192.0.2.2");
    assert_false(hosts_find(&hosts, "db", AF_INET, &found));
    assert_int_equal(hosts_parse(&hosts, text, sizeof text - 1), 0);
    assert_int_equal(hosts.count, 4);
    assert_true(hosts_find(&hosts, "db.example", AF_INET, &found) && found.count == 2);
    assert_true(addr_equal(&found.items[0], &first));
    assert_true(hosts_find(&hosts, "db", AF_INET6, &found) && found.count == 0);
    assert_true(hosts_find(&hosts, "six", AF_INET, &found) && found.count == 0);
    assert_false(hosts_find(&hosts, "old", AF_INET, &found));
    const void *cursor = NULL;
    assert_string_equal(hosts_next_name(&hosts, &first, &cursor), "db.example");
    assert_string_equal(hosts_next_name(&hosts, &first, &cursor), "db");
    assert_null(hosts_next_name(&hosts, &first, &cursor));
    hosts_free(&hosts);
}

static void a_txt_record_is_bounded_before_it_is_parsed(void **state)
{
    (void)state;
    static const struct dns_question txt = {.id = 7, .type = DNS_TYPE_TXT, .host = "a"};
    static uint8_t message[UINT16_MAX] = "\0\7\x80\x80\0\1\0\1\0\0\0\0\1a\0\0\x10\0\1"
                                         "\xc0\x0c\0\x10\0\1\0\0\0\1";
    const size_t length_at = 29;
    const uint16_t sizes[] = {0, 1, DNS_TXT_STRINGS_MAX, DNS_TXT_STRINGS_MAX + 1, 0xf000};
    long before_kib = peak_kib();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ldns_write_uint16(message + length_at, sizes[i]);
        dns_reply_parse(&reply, &txt, message, length_at + 2 + sizes[i]);
        bool usable = sizes[i] > 0 && sizes[i] <= DNS_TXT_STRINGS_MAX;
        assert_int_equal(reply.kind, usable ? DNS_REPLY_FOUND : DNS_REPLY_UNUSABLE);
        assert_int_equal(reply.records_size, usable ? 2 + sizes[i] : 0);
    }
    assert_in_range(peak_kib() - before_kib, 0, 1024);
}

static void the_cache_keeps_to_ttls_and_to_its_size(void **state)
{
    (void)state;
    struct cache cache;
    cache_init(&cache, MIB);
    struct cache_key key;
    struct answer answer;
    for (int i = 0; i < 60000; i++) {
        char host[32];
        snprintf(host, sizeof host, "h%d.example", i);
        cache_key_make(&key, host, DNS_TYPE_A);
        cache_put(&cache, &key, 0, &(struct answer){.ttl_s = 10});
    }
    assert_in_range(cache.size_bytes, MIB - KIB, MIB);
    assert_true(cache_get(&cache, &key, 4000, &answer));
    assert_int_equal(answer.ttl_s, 6);
    assert_false(cache_get(&cache, &key, 10000, &answer));
    cache_put(&cache, &key, 0, &(struct answer){.ttl_s = 0});
    assert_false(cache_get(&cache, &key, 0, &answer));
    cache_clear(&cache);
}

static void the_least_recently_given_address_is_forgotten_first(void **state)
{
    (void)state;
    struct answer_history history;
    struct addr shared = address("192.0.2.1");
    answer_history_init(&history);
    answer_history_add(&history, "a.example", &shared);
    answer_history_add(&history, "b.example", &shared);
    answer_history_add(&history, "a.example", &shared);
    const void *cursor = NULL;
    assert_string_equal(answer_history_next_host(&history, &shared, &cursor), "a.example");
    assert_string_equal(answer_history_next_host(&history, &shared, &cursor), "b.example");
    assert_null(answer_history_next_host(&history, &shared, &cursor));
    for (uint32_t i = 1; i < ANSWER_HISTORY_MAX; i++) {
        struct addr other = addr_make(AF_INET, &i);
        assert_int_equal(answer_history_add(&history, "c.example", &other), 0);
    }
    assert_true(answer_history_has(&history, "a.example", &shared));
    assert_false(answer_history_has(&history, "b.example", &shared));
    answer_history_free(&history);
}

static void no_two_names_of_a_sandbox_share_a_reserved_address(void **state)
{
    (void)state;
    struct answer_history history;
    answer_history_init(&history);
    size_t moved_count = 0;
    for (int i = 0; i < ANSWER_HISTORY_MAX; i++) {
        char host[32];
        struct addr chosen, again;
        snprintf(host, sizeof host, "h%d.example", i);
        struct addr usual = reserved_address(host);
        assert_int_equal(reserved_choose(&chosen, host, &history), 0);
        assert_true(reserved_contains(&chosen));
        assert_int_equal(answer_history_add(&history, host, &chosen), 0);
        assert_int_equal(reserved_choose(&again, host, &history), 0);
        assert_true(addr_equal(&chosen, &again));
        moved_count += !addr_equal(&chosen, &usual);
    }
    assert_int_equal(history.addresses.count, ANSWER_HISTORY_MAX);
    assert_in_range(moved_count, 1, ANSWER_HISTORY_MAX / 8);
    answer_history_free(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_queries_get_their_own_codes),
        cmocka_unit_test(a_name_may_have_255_bytes_and_a_label_63),
        cmocka_unit_test(a_response_of_any_size_fits_and_says_if_it_is_cut),
        cmocka_unit_test(any_damaged_query_gets_a_well_formed_response_or_none),
        cmocka_unit_test(only_what_the_question_leads_to_is_kept),
        cmocka_unit_test(replies_without_addresses_are_told_apart),
        cmocka_unit_test(a_reply_with_any_other_id_or_question_is_unrelated),
        cmocka_unit_test(a_cut_or_damaged_reply_is_read_within_its_bounds),
        cmocka_unit_test(a_record_that_was_not_asked_for_takes_no_memory),
        cmocka_unit_test(an_address_of_the_wrong_size_is_not_used),
        cmocka_unit_test(resolv_conf_is_read_as_people_write_it),
        cmocka_unit_test(a_hosts_file_is_found_by_name_and_by_address),
        cmocka_unit_test(a_txt_record_is_bounded_before_it_is_parsed),
        cmocka_unit_test(the_cache_keeps_to_ttls_and_to_its_size),
        cmocka_unit_test(the_least_recently_given_address_is_forgotten_first),
        cmocka_unit_test(no_two_names_of_a_sandbox_share_a_reserved_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
