/* Patterns, dns:// and udp:// rules for names, mappings as grants, and the machine's own network.
 */
#include "policy/connection.h"
#include "policy/sibling.h"
#include "tests/unit/policy_fixture.h"

static const struct own_network nowhere;

static void expect_refusal(const char *rule, const char *cause)
{
    struct policy *policy;
    struct buf error = {0};
    struct policy_input input = {.allow = &rule, .allow_count = 1};
    assert_int_equal(policy_parse(&policy, &input, &error), -EINVAL);
    if (!strstr(buf_text(&error), cause))
        fail_msg("%s: %s", rule, buf_text(&error));
    buf_free(&error);
}

static void unsound_rules_are_refused_with_their_cause(void **state)
{
    (void)state;
    expect_refusal("a*.b*.test", "one '*'");
    expect_refusal("**.a.test", "one '*'");
    expect_refusal("*.*", "one label with no '*'");
    expect_refusal("a*", "one label with no '*'");
    expect_refusal("10.0.0.*", "as a range");
    expect_refusal("a*..test", "labels of 1 to 63");
    expect_refusal("b\u00fc*.test", "xn--");
    expect_refusal("dns://a.test:5353", "no port");
    expect_refusal("dns://192.0.2.1", "takes a name");
    expect_refusal("udp://a.test", "needs a port");
    expect_refusal("{host: a.test, protocol: dns, methods: GET}", "no requests");
    expect_refusal("{host: a.test, protocol: udp, ports: 9, ask: true}", "no requests");
    expect_refusal("{host: a.test, protocol: dns, limits: {concurrent: 1}}", "can be only");
    expect_refusal("{cidr: 10.0.0.0/8, methods: GET}", "for a host name");
    expect_refusal("{host: a.test", "--allow {host: a.test: invalid YAML");
    expect_refusal("{host: a.test}\n---\n{host: b.test}", "second YAML document");
    expect_refusal("{}", "neither");
}

static void the_most_specific_pattern_decides(void **state)
{
    (void)state;
    const char *ranked[] = {"a.b.cd.e.t", "*.b.cd.e.t", "*.cd.e.t", "a.b.*d.e.t",
                            "a.b.c*.e.t", "*.b.c*.e.t", "*.c*.e.t", "a.b.*.e.t",
                            "*.e.t",      "*.t",        "*.e.*",    "*"};
    for (size_t first = 0; first < COUNT_OF(ranked); first++) {
        struct buf text = {0};
        buf_append_text(&text, "allow:\n");
        for (size_t i = first; i < COUNT_OF(ranked); i++)
            buf_printf(&text, "- '%s'\n", ranked[i]);
        struct policy *policy = PARSE(buf_text(&text));
        assert_string_equal(rule_source(policy_judge_lookup(policy, ranked[0]).rule),
                            "main.yaml:2");
        policy_unref(policy);
        buf_free(&text);
    }
}

static void expect_grant(const char *text, const char *rule, bool admitted)
{
    struct policy *policy = PARSE(text), *grant;
    struct buf error = {0};
    assert_int_equal(policy_parse_grant(&grant, rule, &error), 0);
    if ((policy_admit_grant(policy, grant, false, &error) == 0) != admitted)
        fail_msg("%s on %s: %s", rule, text, buf_text(&error));
    buf_free(&error);
    policy_unref(grant);
    policy_unref(policy);
}

static void a_grant_neither_lifts_nor_adds_a_restriction(void **state)
{
    (void)state;
    const char *restricted = "allow: [{host: s3.*.a.t, methods: GET}]";
    expect_grant(restricted, "s3.eu.a.t", false);
    expect_grant(restricted, "*.eu.a.t", false);
    expect_grant(restricted, "*.*-1.a.t", false);
    expect_grant(restricted, "s4.*.a.t", true);
    expect_grant(restricted, "*.a.t", true);
    expect_grant(restricted, "{host: b.t, methods: GET}", true);
    expect_grant(restricted, "{host: a.t, inspect: false}", false);
    expect_grant("allow: ['*.a.t']", "{host: b.t, methods: GET}", false);
    expect_grant("allow: ['*.a.t']", "{host: b.a.t, addresses: 10.0.0.1}", false);
    expect_grant("allow: ['*.a.t']", "dns://b.a.t", false);
    expect_grant("allow: ['dns://*.a.t']", "b.a.t", true);
    expect_grant("allow: [10.0.0.0/8]", "{cidr: 10.0.0.1, limits: {upload: 1KB}}", false);
}

static void siblings_share_the_whole_labels_after_the_star(void **state)
{
    (void)state;
    assert_string_equal(sibling_domain("s3.*-1.eu.example.com"), "example.com");
    assert_string_equal(sibling_domain("*example.com"), "com");
    assert_string_equal(sibling_domain("example.*"), "");
}

static bool resolves(const struct policy *policy, const char *host, const char *text)
{
    struct addr answer = address(text);
    return policy_permits_answer(policy, host, &answer, nowhere);
}

static void an_address_rule_for_its_port_lets_a_name_be_private(void **state)
{
    (void)state;
    struct policy *policy = PARSE(
        "allow: ['a.t:5', 'b.t:6', 'dns://c.t', {host: d.t, ports: 5, addresses: 10.1.0.0/16},"
        " 'udp://e.t:5', 'f.t:5-6', '10.0.0.0/24:5', '127.0.0.1:5', '169.254.0.0/16:5']\n"
        "deny: ['10.0.0.9:5', 'f.t:5']");
    assert_true(resolves(policy, "a.t", "10.0.0.1"));
    assert_true(resolves(policy, "c.t", "10.0.0.1"));
    const char *refused[][2] = {
        {"b.t", "10.0.0.1"}, {"d.t", "10.0.0.1"},  {"e.t", "10.0.0.1"},
        {"f.t", "10.0.0.1"}, {"z.t", "10.0.0.1"},  {"a.t", "10.0.0.9"},
        {"c.t", "10.0.1.1"}, {"a.t", "127.0.0.1"}, {"a.t", "169.254.169.254"}};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(resolves(policy, refused[i][0], refused[i][1]));
    policy_unref(policy);
}

static enum reason datagram(struct policy *policy, const char *host, const char *to)
{
    struct connection_facts facts = {
        .policy = policy, .destination = {address(to), 5}, .resolved = host, .name = ""};
    return connection_judge_datagram(&facts).verdict.reason;
}

static void a_datagram_needs_a_name_that_is_allowed_at_its_address(void **state)
{
    (void)state;
    struct policy *policy = PARSE("allow: ['udp://*.t:5']\ndeny: [b.t, 'udp://c.t', 192.0.2.9]");
    assert_true(policy_relays_udp(policy, nowhere));
    assert_int_equal(datagram(policy, "a.t", "192.0.2.1"), REASON_NONE);
    assert_int_equal(datagram(policy, "", "192.0.2.1"), REASON_NOT_ALLOWED);
    assert_int_equal(datagram(policy, "a.t", "10.0.0.1"), REASON_ADDRESS_NOT_ALLOWED);
    assert_int_equal(datagram(policy, "a.t", "192.0.2.9"), REASON_DENIED);
    assert_int_equal(datagram(policy, "b.t", "192.0.2.1"), REASON_DENIED);
    assert_int_equal(datagram(policy, "c.t", "192.0.2.1"), REASON_DENIED);
    assert_int_equal(datagram(policy_closed(policy), "a.t", "192.0.2.1"), REASON_KILLED);
    policy_unref(policy);
}

static void the_guard_covers_links_and_the_networks_nat64(void **state)
{
    (void)state;
    static const struct {
        const char *address;
        uint16_t bits;
        enum address_class class;
    } cases[] = {
        {"198.51.100.7", 96, ADDRESS_PRIVATE},
        {"198.51.101.7", 96, ADDRESS_PUBLIC},
        {"2001:db8::198.51.100.7", 96, ADDRESS_PRIVATE},
        {"2001:db8::192.0.2.1", 96, ADDRESS_PUBLIC},
        {"2001:db8::169.254.169.254", 96, ADDRESS_SENSITIVE},
        {"2001:db8:a9fe:a9fe::", 32, ADDRESS_SENSITIVE},
        {"2001:db8:a9:fea9:fe::", 40, ADDRESS_SENSITIVE},
        {"2001:db8:0:a9fe:a9:fe00::", 48, ADDRESS_SENSITIVE},
        {"2001:db8:0:a9:fe:a9fe::", 56, ADDRESS_SENSITIVE},
        {"2001:db8::a9:fea9:fe00:0", 64, ADDRESS_SENSITIVE},
        {"2001:db8::ff0a:0:100:0", 64, ADDRESS_PRIVATE},
    };
    struct cidr link = {address("198.51.100.0"), 24};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cidr nat64 = {address("2001:db8::"), cases[i].bits};
        struct addr asked = address(cases[i].address);
        struct own_network own = {.links = {&link, 1}, .nat64 = {&nat64, 1}};
        assert_int_equal(guard_classify(&asked, own), cases[i].class);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unsound_rules_are_refused_with_their_cause),
        cmocka_unit_test(the_most_specific_pattern_decides),
        cmocka_unit_test(a_grant_neither_lifts_nor_adds_a_restriction),
        cmocka_unit_test(siblings_share_the_whole_labels_after_the_star),
        cmocka_unit_test(an_address_rule_for_its_port_lets_a_name_be_private),
        cmocka_unit_test(a_datagram_needs_a_name_that_is_allowed_at_its_address),
        cmocka_unit_test(the_guard_covers_links_and_the_networks_nat64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
