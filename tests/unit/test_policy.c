#include "policy/guard.h"
#include "tests/unit/policy_fixture.h"

static const struct own_network nobody;

static enum reason tls(const struct policy *policy, const char *host, uint16_t port, bool ech)
{
    struct verdict verdict = policy_judge_name(policy, host, port, PROTOCOL_TLS, ech);
    assert_int_equal(verdict.allow,
                     verdict.reason == REASON_NONE || verdict.reason == REASON_OBSERVED);
    return verdict.reason;
}

static bool reaches(const struct policy *policy, const char *host, const char *text)
{
    struct endpoint upstream = {address(text), 443};
    const struct rule *rule = policy_judge_name(policy, host, 443, PROTOCOL_TLS, false).rule;
    bool dialled = policy_judge_upstream(policy, rule, PROTOCOL_TCP, &upstream, nobody).allow;
    assert_int_equal(policy_permits_answer(policy, host, &upstream.addr, nobody), dialled);
    return dialled;
}

static void expect_class(enum address_class class, const char *list)
{
    struct addr own[] = {address("203.0.113.9"), address("2001:db8::9"), address("127.0.0.1")};
    char *copy = strdup(list), *rest = copy;
    for (const char *text; (text = strsep(&rest, " "));) {
        struct addr addr = address(text);
        if (guard_classify(&addr, (struct own_network){.addresses = {own, COUNT_OF(own)}}) != class)
            fail_msg("%s is not of class %d", text, class);
    }
    free(copy);
}

static void the_guard_knows_every_class_and_its_edges(void **state)
{
    (void)state;
    expect_class(ADDRESS_PUBLIC,
                 "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 "
                 "172.32.0.0 192.0.2.1 198.17.255.255 198.20.0.0 198.51.100.1 203.0.113.1 "
                 "223.255.255.255 168.63.129.17 2001:db8::1 3fff::1 2001:200::1 "
                 "64:ff9b::192.0.2.1 2002:c000:201::1 ::ffff:192.0.2.1");
    expect_class(ADDRESS_PRIVATE,
                 "0.0.0.1 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 169.254.77.77 "
                 "172.16.0.0 172.31.255.255 192.0.0.1 192.168.0.1 198.18.0.0 198.19.255.255 "
                 "224.0.0.1 240.0.0.1 255.255.255.255 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1 "
                 "100::1 2001:2::1 4000::1 ::ffff:10.0.0.1 ::10.0.0.1 ::192.0.2.1 "
                 "64:ff9b::10.0.0.1 2002:a00:1::1");
    expect_class(ADDRESS_LOOPBACK, "127.0.0.1 127.255.255.255 ::1");
    expect_class(ADDRESS_SENSITIVE,
                 "0.0.0.0 :: 169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 "
                 "192.0.0.192 fd00:ec2::254 fd20:ce::254 fd00:100::100:200 203.0.113.9 2001:db8::9 "
                 "::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:127.0.0.1 64:ff9b::168.63.129.16 "
                 "2002:a9fe:a9fe::1 64:ff9b::203.0.113.9 2001:0:c000:201::80ff:fffe "
                 "64:ff9b:1::10.0.0.1");
}

static void a_name_reaches_only_the_addresses_of_its_rule(void **state)
{
    (void)state;
    struct policy *policy = PARSE("allow:\n- '*'\n"
                                  "- {host: wide.test, addresses: [0.0.0.0/0, '::/0']}\n"
                                  "- {host: near.test, addresses: [127.0.0.0/8, 168.63.129.16]}\n"
                                  "deny: [198.51.100.0/24]");
    assert_true(reaches(policy, "any.test", "192.0.2.1"));
    assert_false(reaches(policy, "any.test", "10.0.0.1"));
    assert_false(reaches(policy, "any.test", "198.51.100.1"));
    assert_false(reaches(policy, "any.test", "64:ff9b::198.51.100.1"));
    assert_true(reaches(policy, "wide.test", "10.0.0.1"));
    assert_false(reaches(policy, "wide.test", "127.0.0.1"));
    assert_false(reaches(policy, "wide.test", "::ffff:127.0.0.1"));
    assert_false(reaches(policy, "wide.test", "168.63.129.16"));
    assert_true(reaches(policy, "near.test", "127.0.0.5"));
    assert_true(reaches(policy, "near.test", "168.63.129.16"));
    assert_false(reaches(policy, "near.test", "192.0.2.1"));
    policy_unref(policy);
}

static void a_file_replaces_its_includes_port_by_port(void **state)
{
    (void)state;
    struct policy *policy =
        PARSE("include: [team/a.yaml]\nallow: [{host: a.test, ports: [443], ech: deny}, b.test]",
              "team/a.yaml", "include: [./b.yaml]\nallow: ['tcp://a.test:443', 'a.test:8443']",
              "team/b.yaml", "deny: [b.test]");
    assert_int_equal(tls(policy, "a.test", 443, false), REASON_NONE);
    assert_int_equal(tls(policy, "a.test", 443, true), REASON_ECH_NOT_ALLOWED);
    assert_false(policy_judge_name(policy, "a.test", 443, PROTOCOL_TCP, false).allow);
    assert_false(policy_port_has_tcp_rule(policy, 443));
    assert_int_equal(tls(policy, "a.test", 8443, true), REASON_NONE);
    assert_string_equal(rule_source(policy_judge_lookup(policy, "b.test").rule), "team/b.yaml:1");
    assert_int_equal(tls(policy, "b.test", 443, false), REASON_DENIED);
    policy_unref(policy);
}

static void sibling_includes_add_up(void **state)
{
    (void)state;
    struct policy *policy = PARSE("include: [a.yaml, b.yaml]", "a.yaml", "allow: [https://a.test]",
                                  "b.yaml", "allow: ['tcp://a.test:443']");
    assert_true(policy_judge_name(policy, "a.test", 443, PROTOCOL_TCP, false).allow);
    policy_unref(policy);
}

static void observe_keeps_denials_and_the_guard_and_closed_allows_nothing(void **state)
{
    (void)state;
    struct policy *policy = PARSE("mode: observe\ndeny: [bad.test]");
    assert_int_equal(tls(policy, "any.test", 8443, false), REASON_OBSERVED);
    assert_int_equal(tls(policy, "bad.test", 8443, false), REASON_DENIED);
    assert_true(policy_judge_lookup(policy, "any.test").allow);
    assert_false(policy_judge_lookup(policy, "bad.test").allow);
    assert_true(reaches(policy, "any.test", "192.0.2.1"));
    struct endpoint inside = {address("10.0.0.1"), 443};
    assert_true(policy_permits_answer(policy, "any.test", &inside.addr, nobody));
    assert_false(policy_judge_upstream(policy, NULL, PROTOCOL_TCP, &inside, nobody).allow);
    assert_false(reaches(policy, "any.test", "127.0.0.1"));
    assert_false(reaches(policy, "any.test", "169.254.169.254"));
    policy_unref(policy);

    policy = PARSE("mode: closed\nallow: [a.test]");
    assert_int_equal(tls(policy, "a.test", 443, false), REASON_KILLED);
    assert_false(policy_judge_lookup(policy, "a.test").allow);
    assert_false(reaches(policy, "a.test", "192.0.2.1"));
    policy_unref(policy);
}

static void tcp_hosts_are_listed_by_port_without_the_denied(void **state)
{
    (void)state;
    struct policy *policy = PARSE(
        "allow: ['tcp://a.test:21', 'tcp://b.test:22', 'tcp://c.test:23', 'tcp://d.test:1-30',"
        " 'tcp://*.test:22', 'tcp://e.test:22', 'tcp://f.test:40-50']\n"
        "deny: ['e.test:7-22']");
    size_t cursor = 0;
    assert_string_equal(policy_next_tcp_host(policy, 22, &cursor), "b.test");
    assert_string_equal(policy_next_tcp_host(policy, 22, &cursor), "d.test");
    assert_null(policy_next_tcp_host(policy, 22, &cursor));
    for (uint16_t port = 1; port < 60; port++) {
        assert_int_equal(policy_port_needs_name(policy, port), port >= 7 && port <= 22);
        assert_int_equal(policy_port_has_tcp_rule(policy, port),
                         port <= 30 || (port >= 40 && port <= 50));
    }
    policy_unref(policy);
}

static bool same_hash(struct policy *a, struct policy *b)
{
    bool same = strcmp(policy_hash(a), policy_hash(b)) == 0;
    policy_unref(a);
    policy_unref(b);
    return same;
}

static void the_hash_follows_meaning_and_not_spelling(void **state)
{
    (void)state;
    assert_true(same_hash(PARSE("allow: [a.test, 'b.test:1-9']"),
                          PARSE("# note\ninclude: x.yaml\nallow: ['B.test.:5-9', 'b.test:1-6']",
                                "x.yaml", "allow: [{host: a.test, ports: [80, 443]}]")));
    const char *distinct[] = {
        "allow: [a.test]",
        "allow: ['*.a.test']",
        "allow: ['a.test:443']",
        "allow: [https://a.test]",
        "allow: ['tcp://a.test:443']",
        "deny: ['tcp://a.test:443']",
        "allow: [{host: a.test, ech: deny}]",
        "allow: [{host: a.test, addresses: 10.0.0.0/8}]",
        "allow: [{host: a.test, addresses: 10.0.0.0/9}]",
        "allow: [a.test]\nmode: observe",
        "allow: [a.test]\non_mismatch: reroute",
        "allow: ['192.0.2.1:123']",
        "allow: ['udp://192.0.2.1:123']",
        "allow: ['udp://a.test:443']",
        "allow: ['dns://a.test']",
        "allow: ['*a.test']",
        "allow: ['*.*.a.test']",
    };
    for (size_t i = 0; i < COUNT_OF(distinct); i++) {
        for (size_t j = 0; j <= i; j++)
            assert_int_equal(same_hash(PARSE(distinct[i]), PARSE(distinct[j])), i == j);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_guard_knows_every_class_and_its_edges),
        cmocka_unit_test(a_name_reaches_only_the_addresses_of_its_rule),
        cmocka_unit_test(a_file_replaces_its_includes_port_by_port),
        cmocka_unit_test(sibling_includes_add_up),
        cmocka_unit_test(observe_keeps_denials_and_the_guard_and_closed_allows_nothing),
        cmocka_unit_test(tcp_hosts_are_listed_by_port_without_the_denied),
        cmocka_unit_test(the_hash_follows_meaning_and_not_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
