#include "tests/unit/policy_fixture.h"

struct spelling {
    const char *text;
    uint64_t value;    /* zero if it is refused */
    const char *other; /* how it is printed, or a part of the cause */
};

static void expect_spellings(const struct spelling *cases, size_t count,
                             int (*parse)(uint64_t *, const char *, struct buf *),
                             void (*format)(struct buf *, uint64_t))
{
    for (const struct spelling *each = cases; each < cases + count; each++) {
        uint64_t value = 0;
        struct buf text = {0};
        int result = parse(&value, each->text, &text);
        if (result == 0)
            format(&text, value);
        bool right = each->value ? result == 0 && value == each->value &&
                                       strcmp(buf_text(&text), each->other) == 0
                                 : result == -EINVAL && strstr(buf_text(&text), each->other);
        if (!right)
            fail_msg("%s gave %s", each->text, buf_text(&text));
        buf_free(&text);
    }
}

static void a_size_is_read_as_meant_or_refused(void **state)
{
    (void)state;
    static const struct spelling cases[] = {
        {"4096", 4096, "4KiB"},
        {"7 bytes", 7, "7B"},
        {"2kB", 2000, "2KB"},
        {"5 MB", 5000000, "5MB"},
        {"5\u00a0mb", 5000000, "5MB"},
        {"5Mi", 5242880, "5MiB"},
        {"1.5GB", 1500000000, "1500MB"},
        {"1.1KiB", 1126, "1126B"},
        {"8192TiB", QUANTITY_MAX, "8192TiB"},
        {"5Mb", 0, "bits or bytes"},
        {"5M", 0, "MB or MiB"},
        {"1.5", 0, "not a size"},
        {"1,5GB", 0, "not a size"},
        {"1e6", 0, "not a size"},
        {"5MB/s", 0, "not a size"},
        {"", 0, "not a size"},
        {"0MB", 0, "zero"},
        {"0.0001KB", 0, "zero"},
        {"-1", 0, "negative"},
        {"8193TiB", 0, "too large"},
        {"18446744073709551617", 0, "too large"},
    };
    expect_spellings(cases, COUNT_OF(cases), policy_parse_size, policy_format_size);
}

static void a_duration_is_read_as_meant_or_refused(void **state)
{
    (void)state;
    static const struct spelling cases[] = {
        {"250ms", 250, "250ms"},
        {"30s", 30000, "30s"},
        {"10 minutes", 600000, "10m"},
        {"8H", 28800000, "8h"},
        {"1h 30m", 5400000, "1h30m"},
        {"1.5h", 5400000, "1h30m"},
        {"2d", 172800000, "2d"},
        {"30", 0, "with a unit"},
        {"1h30", 0, "with a unit"},
        {"h", 0, "with a unit"},
        {"3M", 0, "with a unit"},
        {"30m1h", 0, "with a unit"},
        {"0s", 0, "zero"},
        {"-5m", 0, "negative"},
        {"3651d", 0, "too long"},
        {"99999999999999999999d1h", 0, "too long"},
    };
    expect_spellings(cases, COUNT_OF(cases), policy_parse_duration, policy_format_duration);
}

static void a_rate_is_a_count_in_a_period(void **state)
{
    (void)state;
    struct policy *policy = PARSE("limits: {connections: 10 / Day, requests: 100/5min}");
    const struct limits expected = {.connections = {10, 86400000}, .requests = {100, 300000}};
    assert_memory_equal(policy_limits(policy), &expected, sizeof expected);
    assert_false(policy_inspects_any(policy));
    policy_unref(policy);

    static const char *const refused[] = {"100",   "100/", "/s",    "0/s",    "1/0s",
                                          "1.5/s", "1k/s", "1/s/s", "1/h30m", "1/week"};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        struct rate rate;
        struct buf cause = {0};
        assert_int_equal(policy_parse_rate(&rate, refused[i], &cause), -EINVAL);
        buf_free(&cause);
    }
}

static void only_limits_on_requests_imply_inspection(void **state)
{
    (void)state;
    struct policy *policy =
        PARSE("allow:\n"
              "- {host: a.test, ports: 1, limits: {requests: 1/s}}\n"
              "- {host: a.test, ports: 2, limits: {url: 1KB}}\n"
              "- {host: a.test, ports: 3, ask: true}\n"
              "- {host: a.test, ports: 4, limits: {connections: 1/s, concurrent: 1, upload: 1, "
              "duration: 1s}}\n"
              "- {host: a.test, ports: 5, protocol: tcp, limits: {upload: 1}}\n"
              "- {host: a.test, ports: 6, ask: false}\n");
    for (uint16_t port = 1; port <= 6; port++) {
        assert_int_equal(policy_inspects(policy, "a.test", port), port <= 3);
        assert_int_equal(policy_port_needs_name(policy, port), port <= 5);
    }
    assert_null(policy_limits(policy));
    policy_unref(policy);
}

static uint64_t upload_at(const struct policy *policy, const char *text)
{
    struct endpoint destination = {address(text), 443};
    struct verdict verdict =
        policy_judge_address(policy, PROTOCOL_TCP, &destination, (struct own_network){0});
    assert_true(verdict.allow);
    return rule_limits(verdict.rule) ? rule_limits(verdict.rule)->upload_bytes : 0;
}

static void the_narrowest_range_has_its_own_limits(void **state)
{
    (void)state;
    struct policy *policy =
        PARSE("allow: [10.0.0.0/8, {cidr: 10.1.0.0/16, limits: {upload: 5}}, 10.1.1.1]");
    assert_int_equal(upload_at(policy, "10.2.0.1"), 0);
    assert_int_equal(upload_at(policy, "10.1.0.1"), 5);
    assert_int_equal(upload_at(policy, "10.1.1.1"), 0);
    policy_unref(policy);
}

static void a_file_replaces_the_limits_that_it_includes(void **state)
{
    (void)state;
    struct policy *policy =
        PARSE("include: t.yaml\nallow: [{cidr: 10.0.0.1, limits: {upload: 5}}, a.test]", "t.yaml",
              "allow: [{cidr: 10.0.0.1, limits: {upload: 9}}, {host: a.test, limits: {upload: 9}},"
              " 'udp://10.0.0.1:443']");
    assert_int_equal(upload_at(policy, "10.0.0.1"), 5);
    const struct rule *rule = policy_limited_rule(policy, 0);
    assert_string_equal(rule_source(rule), "main.yaml:2");
    assert_null(policy_limited_rule(policy, 1));
    struct endpoint destination = {address("10.0.0.1"), 443};
    assert_true(
        policy_judge_address(policy, PROTOCOL_UDP, &destination, (struct own_network){0}).allow);
    policy_unref(policy);
}

static void a_rule_is_known_by_what_it_matches(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "allow: [{host: a.test, methods: [GET, PUT], limits: {upload: 1}}]",
        ("allow: [b.test, {host: A.test, ports: [443, 80, 80], methods: [put, get], ask: true,"
         " limits: {url: 9}}]"),
        "allow: [{host: a.test, methods: [GET], limits: {upload: 1}}]",
        "allow: [{host: a.test, methods: [GET, PUT], paths: /a, limits: {upload: 1}}]",
        "allow: [{host: a.test, ports: 443, methods: [GET, PUT], limits: {upload: 1}}]",
        "allow: [{host: b.test, methods: [GET, PUT], limits: {upload: 1}}]",
    };
    struct policy *first = PARSE(texts[0]);
    for (size_t i = 1; i < COUNT_OF(texts); i++) {
        struct policy *other = PARSE(texts[i]);
        int order = strcmp(rule_identity(policy_limited_rule(first, 0)),
                           rule_identity(policy_limited_rule(other, 0)));
        assert_int_equal(order == 0, i == 1);
        policy_unref(other);
    }
    policy_unref(first);
}

static void every_limit_and_ask_changes_the_hash(void **state)
{
    (void)state;
    struct policy *policies[] = {
        PARSE("allow: [a.test]"),
        PARSE("allow: [a.test]\nlimits: {upload: 1}"),
        PARSE("allow: [a.test]\nlimits: {url: 1}"),
        PARSE("allow: [a.test]\nlimits: {concurrent: 1}"),
        PARSE("allow: [a.test]\nlimits: {duration: 1ms}"),
        PARSE("allow: [a.test]\nlimits: {requests: 1/s}"),
        PARSE("allow: [a.test]\nlimits: {requests: 1/h}"),
        PARSE("allow: [a.test]\nlimits: {connections: 1/s}"),
        PARSE("allow: [{host: a.test, limits: {upload: 1}}]"),
        PARSE("allow: [{host: a.test, limits: {upload: 2}}]"),
        PARSE("allow: [{host: a.test, ports: 80, limits: {upload: 1}},"
              " {host: a.test, ports: 443, limits: {upload: 1}}]"),
        PARSE("allow: [{host: a.test, methods: PUT}]"),
        PARSE("allow: [{host: a.test, methods: PUT, ask: true}]"),
        PARSE("allow: [{host: a.test, methods: PUT, ask: true}, a.test]"),
    };
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        for (size_t j = i + 1; j < COUNT_OF(policies); j++)
            assert_string_not_equal(policy_hash(policies[i]), policy_hash(policies[j]));
        policy_unref(policies[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_size_is_read_as_meant_or_refused),
        cmocka_unit_test(a_duration_is_read_as_meant_or_refused),
        cmocka_unit_test(a_rate_is_a_count_in_a_period),
        cmocka_unit_test(only_limits_on_requests_imply_inspection),
        cmocka_unit_test(the_narrowest_range_has_its_own_limits),
        cmocka_unit_test(a_file_replaces_the_limits_that_it_includes),
        cmocka_unit_test(a_rule_is_known_by_what_it_matches),
        cmocka_unit_test(every_limit_and_ask_changes_the_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
