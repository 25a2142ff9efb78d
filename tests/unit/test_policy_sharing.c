/*
 * Random trees of includes, from a fixed seed. A policy that shares its files, has grants laid over
 * it or is closed must answer every question as the same files do when one index holds them all.
 */
#include "policy/file.h"
#include "policy/localhost.h"
#include "policy/report.h"
#include "policy/sibling.h"
#include "tests/unit/policy_fixture.h"

enum {
    ROUNDS = 500,
    FILES = 12, /* more than can be shared; the first is the main file */
    MAIN_FILES = 3,
};

static const char *const hosts[] = {"a.test", "b.a.test", "c.a.test", "d.test", "localhost", "e.x"};
static const char *const addresses[] = {"10.0.0.1", "10.0.9.9", "127.0.0.1", "2001:db8::1"};
static const uint16_t ports[] = {80, 442, 443, 444};

static unsigned seed = 20261229;
#define PICK(array) (array)[pick(COUNT_OF(array))]

static unsigned pick(size_t count)
{
    return (unsigned)rand_r(&seed) % (unsigned)count;
}

static void write_rule(struct buf *text, bool deny)
{
    static const char *const names[] = {"a.test", "b.a.test",  "*.a.test", "d.test",
                                        "*.test", "localhost", "*"};
    static const char *const ranges[] = {"10.0.0.1", "10.0.0.0/8", "127.0.0.1", "2001:db8::/32"};
    static const char *const port_lists[] = {"443", "80", "80, 443", "442-444", "444"};
    static const char *const name_terms[] = {
        "protocol: tcp", "protocol: tls",       "protocol: http",           "methods: [GET]",
        "ech: deny",     "paths: [/a]",         "methods: [PUT], ask: yes", "inspect: false",
        "inspect: true", "limits: {upload: 5}", "addresses: [10.0.0.0/8]"};
    static const char *const range_terms[] = {"protocol: udp", "limits: {upload: 5}",
                                              "protocol: udp, limits: {upload: 7}"};
    bool is_name = pick(4) > 0;
    buf_printf(text, "- {host: '%s', ports: [%s]", is_name ? PICK(names) : PICK(ranges),
               PICK(port_lists));
    if (deny && pick(2))
        buf_printf(text, ", %s", is_name ? name_terms[pick(3)] : range_terms[0]);
    else if (!deny && pick(2))
        buf_printf(text, ", %s", is_name ? PICK(name_terms) : PICK(range_terms));
    buf_append_text(text, "}\n");
}

/* It includes only files of higher numbers, so there is no cycle. */
static void write_file(struct buf *text, unsigned number, bool includes_all)
{
    buf_clear(text);
    buf_append_text(text, "include:\n");
    for (unsigned i = number + 1; i < FILES; i++) {
        if (includes_all || pick(number ? 16 : 5) == 0)
            buf_printf(text, "- %u.yaml\n", i);
    }
    buf_append_text(text, "allow:\n");
    for (unsigned i = pick(4); i > 0; i--)
        write_rule(text, false);
    buf_append_text(text, "deny:\n");
    if (pick(4) == 0)
        write_rule(text, true);
    if (number == 0 && pick(4) == 0)
        buf_printf(text, "credentials: [{host: %s, env: A}]\n", PICK(hosts));
    if (number == 0)
        buf_printf(text, "files: {read: [/a]}\nmode: %s\n", pick(5) ? "enforce" : "observe");
}

static int on_read(void *texts, const char *path, struct buf *text)
{
    buf_append_text(text, buf_text((struct buf *)texts + strtoul(path, NULL, 10)));
    return 0;
}

/* "grant RULE" and "--allow RULE" are written alike. */
static void note_rule(struct buf *out, const struct rule *rule)
{
    const char *source = rule ? rule_source(rule) : "none";
    buf_printf(out, " %s", source + strcspn(source, " ") % strlen(source));
}

static void note_verdict(struct buf *out, struct verdict verdict)
{
    buf_printf(out, " %d,%d", verdict.allow, verdict.reason);
    note_rule(out, verdict.rule);
}

static void note_connection(struct buf *out, const struct policy *policy, const char *host,
                            uint16_t port, enum protocol protocol)
{
    buf_printf(out, "\n%s:%u %s", host, port, protocol_name(protocol));
    struct verdict verdict = policy_judge_name(policy, host, port, protocol, false);
    note_verdict(out, verdict);
    note_verdict(out, policy_judge_name(policy, host, port, protocol, true));
    struct sibling_query query = {verdict.rule, host, host, port};
    buf_printf(out, " %d%d%d%d", policy_inspects(policy, host, port),
               policy_governs_requests(policy, host, port, protocol),
               policy_checks_siblings(policy, &query), !policy_find_sibling(policy, &query));
    policy_describe_requests(out, policy, host, port, protocol);
    struct http_head requests[] = {{.method = "GET"}, {.method = "PUT"}};
    for (size_t i = 0; protocol != PROTOCOL_TCP && i < COUNT_OF(requests); i++) {
        const char *detail;
        buf_append_text(&requests[i].target, i ? "/a" : "/b");
        note_verdict(out,
                     policy_judge_request(policy, host, port, protocol, &requests[i], &detail));
        http_head_free(&requests[i]);
    }
}

static void note_port(struct buf *out, const struct policy *policy, uint16_t port)
{
    buf_printf(out, "\nport %u %d%d", port, policy_port_needs_name(policy, port),
               policy_port_has_tcp_rule(policy, port));
    size_t cursor = 0;
    for (const char *host; (host = policy_next_tcp_host(policy, port, &cursor));)
        buf_printf(out, " %s", host);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        struct endpoint to = {address(addresses[i]), port};
        note_verdict(out, policy_judge_address(policy, PROTOCOL_TCP, &to, (struct own_network){0}));
        note_verdict(out, policy_judge_address(policy, PROTOCOL_UDP, &to, (struct own_network){0}));
    }
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_HTTP; protocol++)
            note_connection(out, policy, hosts[i], port, protocol);
    }
}

static int on_reach(const struct reach *reach, void *out)
{
    note_rule(out, reach->rule);
    const struct port_range *runs = (const void *)buf_data(&reach->ports);
    for (size_t i = 0; i < buf_size(&reach->ports) / sizeof *runs; i++)
        buf_printf(out, " %u-%u", runs[i].first, runs[i].last);
    buf_printf(out, " %u %d%d %zu\n", reach->protocols, reach->inspected, reach->writes,
               buf_size(&reach->credentials));
    return 0;
}

static void note_lists(struct buf *out, const struct policy *policy)
{
    for (size_t i = 0; policy_limited_rule(policy, i); i++)
        note_rule(out, policy_limited_rule(policy, i));
    for (size_t i = 0; policy_watched_rule(policy, i); i++)
        note_rule(out, policy_watched_rule(policy, i));
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        note_rule(out,
                  policy_find_sibling(policy, &(struct sibling_query){NULL, hosts[i], "", 443}));
        note_rule(out, policy_restriction(policy, hosts[i], ""));
    }
    note_rule(out, policy_find_loopback_rule(policy));
    struct address_range *ranges;
    size_t count;
    assert_int_equal(
        policy_address_ranges(policy, PROTOCOL_UDP, (struct own_network){0}, &ranges, &count), 0);
    for (size_t i = 0; i < count; i++)
        buf_printf(out, " %u/%u:%u-%u=%d", ranges[i].cidr.addr.bytes[0], ranges[i].cidr.bits,
                   ranges[i].first_port, ranges[i].last_port, ranges[i].allow);
    free(ranges);
    assert_int_equal(policy_each_reach(policy, on_reach, out), 0);
}

static void note_policy(struct buf *out, const struct policy *policy, bool with_lists)
{
    buf_printf(out, "%s %zu %d%d%d", policy_hash(policy), policy_rule_count(policy),
               policy_inspects_any(policy), policy_limits_udp(policy),
               !policy_watched_rule(policy, 0));
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        struct addr inside = address(addresses[0]);
        note_verdict(out, policy_judge_lookup(policy, hosts[i]));
        buf_printf(out, " %d%d%d", policy_has_request_rules(policy, hosts[i]),
                   policy_permits_answer(policy, hosts[i], &inside, (struct own_network){0}),
                   !policy_restriction(policy, hosts[i], ""));
    }
    for (size_t i = 0; i < COUNT_OF(ports); i++)
        note_port(out, policy, ports[i]);
    if (with_lists)
        note_lists(out, policy);
}

static bool includes_a_file_twice(const struct policy *policy)
{
    const struct policy_source *source = policy_source(policy);
    for (size_t i = 0; i < source->count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (source->parts[i].file == source->parts[earlier].file)
                return true;
        }
    }
    return false;
}

static void on_change(void *context, const char *line)
{
    (void)context;
    fail_msg("only one policy has %s", line);
}

/* Compares with `input`, parsed without a cache. `policy` is NULL if it was refused. */
static void assert_same(const struct policy *policy, struct policy_input input)
{
    struct policy *alone;
    struct buf error = {0}, expected = {0}, actual = {0};
    input.cache = NULL;
    assert_int_equal(policy_parse(&alone, &input, &error), policy ? 0 : -EINVAL);
    if (policy) {
        /* A shared file's rules are listed once, however often it is included. */
        bool with_lists = !includes_a_file_twice(policy);
        note_policy(&expected, alone, with_lists);
        note_policy(&actual, policy, with_lists);
        assert_string_equal(buf_text(&actual), buf_text(&expected));
        assert_int_equal(policy_list_changes(policy, alone, on_change, NULL), 0);
        assert_int_equal(policy_list_changes(alone, policy, on_change, NULL), 0);
    }
    policy_unref(alone);
    buf_free(&error);
    buf_free(&expected);
    buf_free(&actual);
}

static void check_closed(struct policy *policy, struct policy_input input)
{
    struct buf *main_text = input.context;
    char *mode = strstr((char *)buf_text(main_text), "mode: ") + strlen("mode: ");
    char written[sizeof "enforce"];
    memcpy(written, mode, sizeof written);
    memcpy(mode, "closed \n", sizeof written);
    struct policy *closed;
    assert_int_equal(policy_parse(&closed, &input, &(struct buf){0}), 0);
    assert_string_equal(policy_hash(policy_closed(policy)), policy_hash(closed));
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        assert_int_equal(policy_judge_lookup(policy_closed(policy), hosts[i]).reason,
                         REASON_KILLED);
    policy_unref(closed);
    memcpy(mode, written, sizeof written);
}

/* The two arguments after those of `input` are the grants. */
static void check_granted(struct policy *policy, struct policy_input input)
{
    struct buf rules = {0}, error = {0};
    for (size_t end = input.allow_count + 2; input.allow_count < end; input.allow_count++) {
        const char *rule = input.allow[input.allow_count];
        buf_append(&rules, rule, strlen(rule) + 1);
    }
    struct policy *granted;
    policy_grant(&granted, policy, &rules, &error);
    assert_same(granted, input);
    if (granted)
        check_closed(granted, input);
    policy_unref(granted);
    buf_free(&rules);
    buf_free(&error);
}

static void shared_granted_and_closed_policies_judge_as_their_files_do(void **state)
{
    (void)state;
    static const char *const arguments[] = {"a.test",         "tcp://b.a.test:443",
                                            "*.a.test:444",   "localhost:443",
                                            "https://d.test", "e.x",
                                            "10.0.0.1:443",   "udp://10.0.0.0/8:442-443"};
    struct policy_cache cache = {0};
    list_init(&cache.files);
    struct buf texts[FILES] = {0}, error = {0};
    unsigned valid = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (unsigned i = 1; i < FILES; i++)
            write_file(&texts[i], i, false);
        struct policy *policies[MAIN_FILES];
        for (size_t i = 0; i < MAIN_FILES; i++) {
            write_file(&texts[0], 0, pick(4) == 0);
            const char *allow[] = {PICK(arguments), PICK(arguments), PICK(arguments)};
            struct policy_input input = {"0.yaml",        allow,           pick(2),
                                         .cache = &cache, .read = on_read, .context = texts};
            policy_parse(&policies[i], &input, &error);
            if (policies[i]) {
                check_granted(policies[i], input);
                check_closed(policies[i], input);
                valid++;
            }
            assert_same(policies[i], input);
        }
        for (size_t i = 0; i < MAIN_FILES; i++)
            policy_unref(policies[i]);
        assert_true(list_empty(&cache.files));
    }
    assert_in_range(valid, ROUNDS / 2, ROUNDS * MAIN_FILES - ROUNDS / 2);
    for (size_t i = 0; i < FILES; i++)
        buf_free(&texts[i]);
    buf_free(&error);
}

/* Two cases that the random trees seldom reach. */
static void a_conflict_in_a_shared_file_counts_only_where_it_does_without_sharing(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{include: [1.yaml], allow: [a.test]}", "allow: [a.test, {host: a.test, ech: deny}]"},
        {"include: [1.yaml, 1.yaml]", "allow: [{host: a.test, paths: [/a], ask: true}, a.test]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct policy_cache cache = {.files = {&cache.files, &cache.files}};
        const char *files[] = {"0.yaml", cases[i][0], "1.yaml", cases[i][1], NULL};
        struct policy_input input = {"0.yaml", .cache = &cache, .read = on_fixture_read,
                                     .context = files};
        struct policy *policy;
        struct buf error = {0};
        policy_parse(&policy, &input, &error);
        assert_same(policy, input);
        assert_true(policy || i > 0);
        policy_unref(policy);
        buf_free(&error);
    }
}

static void a_file_is_parsed_once_while_its_text_stays_the_same(void **state)
{
    (void)state;
    const char *files[] = {"one.yaml",  "include: [list.yaml]", "two.yaml", "include: [list.yaml]",
                           "list.yaml", "allow: [a.test]",      NULL};
    struct policy_cache cache = {0};
    list_init(&cache.files);
    struct policy_input input = {.cache = &cache, .read = on_fixture_read, .context = files};
    struct policy *policies[4];
    const struct rule *rules[COUNT_OF(policies)];
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        input.path = i == 0 ? "one.yaml" : "two.yaml";
        input.previous = i > 0 ? policies[i - 1] : NULL;
        files[5] = i < 3 ? files[5] : "allow: [a.test, b.test]";
        assert_int_equal(policy_parse(&policies[i], &input, &(struct buf){0}), 0);
        rules[i] = policy_judge_lookup(policies[i], "a.test").rule;
    }
    assert_ptr_not_equal(policies[0], policies[1]);
    assert_ptr_equal(rules[0], rules[1]);
    assert_ptr_equal(policies[1], policies[2]);
    assert_false(policy_judge_lookup(policies[2], "b.test").allow);
    assert_true(policy_judge_lookup(policies[3], "b.test").allow);
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        policy_unref(policies[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_granted_and_closed_policies_judge_as_their_files_do),
        cmocka_unit_test(a_conflict_in_a_shared_file_counts_only_where_it_does_without_sharing),
        cmocka_unit_test(a_file_is_parsed_once_while_its_text_stays_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
