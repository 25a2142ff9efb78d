#include <stdio.h>

#include "tests/unit/policy_fixture.h"

static bool is_refused(const char *text, const char *cause)
{
    const char *files[] = {"main.yaml", text, NULL};
    struct policy_input input = {.path = files[0], .read = on_fixture_read, .context = files};
    struct policy *policy;
    struct buf error = {0};
    bool refused = policy_parse(&policy, &input, &error) < 0;
    if (refused && !strstr(buf_text(&error), cause))
        fail_msg("%s", buf_text(&error));
    policy_unref(policy);
    buf_free(&error);
    return refused;
}

static void a_pointless_rule_is_an_error_in_either_order(void **state)
{
    (void)state;
    static const struct {
        const char *terms[2];
        bool refused[2]; /* in this order, and in the other */
    } cases[] = {
        {{"methods: GET", ""}, {true, true}},
        {{"methods: GET, upgrade: true", ""}, {true, true}},
        {{"methods: GET", "inspect: true"}, {true, true}},
        {{"inspect: true", ""}, {true, true}},
        {{"methods: GET", "protocol: tcp, ports: 443"}, {true, true}},
        {{"methods: GET", "methods: [GET, PUT], paths: /**"}, {true, true}},
        {{"paths: [/a, /a/*/b]", "paths: /a/**"}, {true, true}},
        {{"methods: GET", "methods: PUT, ech: deny"}, {true, true}},
        {{"paths: /a/ws, upgrade: true", "paths: /a/*"}, {false, true}},
        {{"paths: /a/**, methods: GET", "paths: /a/*"}, {false, false}},
        {{"paths: [/a, /b]", "paths: [/b, /c]"}, {false, false}},
        {{"methods: [get, HEAD]", "methods: [HEAD, GET, GET], inspect: true"}, {false, false}},
        {{"methods: [GET, POST]", "paths: /a, graphql: {}"}, {true, false}},
        {{"methods: [GET, POST]", "git: {repos: a/b}"}, {true, false}},
        {{"methods: POST, paths: /b", "paths: /a, mcp: {}"}, {false, false}},
        {{"methods: GET", "paths: /a, mcp: {}"}, {false, false}},
        {{"methods: GET", "ports: 8443"}, {false, false}},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "allow: [{host: a.test, %s}, {host: a.test, %s}]",
                 cases[i / 2].terms[i % 2], cases[i / 2].terms[1 - i % 2]);
        if (is_refused(text, "pointless") != cases[i / 2].refused[i % 2])
            fail_msg("%s", text);
    }
}

static void a_host_has_a_limited_number_of_paths(void **state)
{
    (void)state;
    struct buf text = {0};
    buf_append_text(&text, "allow:\n");
    for (int i = 0; i < 1024; i++)
        buf_printf(&text, "- {host: a.test, paths: /%d/**}\n", i);
    assert_false(is_refused(buf_text(&text), ""));
    buf_append_text(&text, "- {host: a.test, paths: /last}\n");
    assert_true(is_refused(buf_text(&text), "more than 1024 paths"));
    buf_free(&text);
}

static void only_the_hosts_that_need_it_are_inspected(void **state)
{
    (void)state;
    struct policy *policy = PARSE("allow: [b.test, {host: a.test, protocol: http, methods: GET}]");
    assert_true(policy_inspects_any(policy)); /* b.test may turn out to be a sibling */
    assert_false(policy_inspects(policy, "b.test", 443));
    assert_true(policy_governs_requests(policy, "a.test", 80, PROTOCOL_HTTP));
    assert_true(policy_port_needs_name(policy, 80));
    assert_false(policy_port_needs_name(policy, 443));
    policy_unref(policy);

    policy =
        PARSE("allow: ['*.test:8443', 'tcp://*.test:22']\ncredentials: [{host: a.test, env: A}]");
    assert_true(policy_inspects_any(policy));
    assert_true(policy_inspects(policy, "a.test", 8443));
    assert_false(policy_inspects(policy, "b.a.test", 8443));
    assert_false(policy_inspects(policy, "a.test", 22));
    assert_false(policy_inspects(policy, "a.test", 443));
    assert_true(policy_port_needs_name(policy, 8443));
    assert_false(policy_port_needs_name(policy, 22));
    policy_unref(policy);
}

static void credentials_are_found_by_their_exact_host(void **state)
{
    (void)state;
    struct policy *policy = parse_files(
        (const char *[]){"etc/main.yaml",
                         "allow: ['*']\ncredentials:\n"
                         "- {host: b.test, header: X-Key, prefix: 'Key ', file: ./keys/b}\n"
                         "- {host: c.test, username: git, file: /c}\n"
                         "- {host: B.test., prefix: Bearer, env: B}\n",
                         NULL});
    size_t cursor = 0;
    const struct credential *credential = policy_next_credential(policy, "b.test", &cursor);
    assert_string_equal(credential->header, "Authorization");
    assert_string_equal(credential->prefix, "Bearer ");
    assert_string_equal(credential->env, "B");
    credential = policy_next_credential(policy, "b.test", &cursor);
    assert_string_equal(credential->source, "etc/main.yaml:3");
    assert_string_equal(credential->prefix, "Key ");
    assert_string_equal(credential->file, "etc/keys/b");
    assert_null(policy_next_credential(policy, "b.test", &cursor));
    assert_null(policy_next_credential(policy, "a.b.test", &(size_t){0}));
    credential = policy_next_credential(policy, "c.test", &(size_t){0});
    assert_string_equal(credential->username, "git");
    assert_string_equal(credential->prefix, "");
    assert_string_equal(credential->file, "/c");
    size_t count = 0;
    for (cursor = 0; policy_next_credential(policy, NULL, &cursor);)
        count++;
    assert_int_equal(count, 3);
    policy_unref(policy);
}

static void the_hash_follows_every_term_and_no_spelling(void **state)
{
    (void)state;
    /* The two of a row mean the same, and no two rows do. */
    static const char *const cases[][2] = {
        {"}]", "inspect: false}]"},
        {"inspect: true}]", "INSPECT: Yes}]"},
        {"methods: [GET, PUT]}]", "methods: [put, get, get], inspect: true, upgrade: false}]"},
        {"methods: [GET, PUT], upgrade: true}]", "upgrade: true, methods: [GET, PUT]}]"},
        {"paths: [/a b, /%2f]}]", "paths: [/%2F, /a%20b, /%2f]}]"},
        {"paths: /a}, {host: a.test, paths: /b}]",
         "paths: /a}, {host: a.test, paths: /b}, {host: a.test, paths: /a}]"},
        {"paths: /b}, {host: a.test, paths: /a}]", "paths: [/b]}, {host: a.test, paths: [/a]}]"},
        {"}]\ncredentials: {host: a.test, env: A}",
         "}]\ncredentials: {host: A.test, env: A, header: authorization}"},
        {"}]\ncredentials: {host: a.test, file: A}", "}]\ncredentials: [{file: A, host: a.test}]"},
        {"}]\ncredentials: {host: a.test, env: A, prefix: Bearer}",
         "}]\ncredentials: {host: a.test, env: A, prefix: 'Bearer '}"},
        {"}]\ncredentials: {host: a.test, env: A, username: u}",
         "}]\ncredentials: {host: a.test, env: A, username: ' u'}"},
    };
    struct policy *policies[2 * COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        char text[256];
        snprintf(text, sizeof text, "allow: [{host: a.test, %s", cases[i / 2][i % 2]);
        policies[i] =
            parse_files((const char *[]){i % 2 ? "etc/main.yaml" : "main.yaml", text, NULL});
        for (size_t other = 0; other < i; other++) {
            if ((strcmp(policy_hash(policies[i]), policy_hash(policies[other])) == 0) !=
                (i / 2 == other / 2))
                fail_msg("%s, beside row %zu", text, other / 2);
        }
    }
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        policy_unref(policies[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pointless_rule_is_an_error_in_either_order),
        cmocka_unit_test(a_host_has_a_limited_number_of_paths),
        cmocka_unit_test(only_the_hosts_that_need_it_are_inspected),
        cmocka_unit_test(credentials_are_found_by_their_exact_host),
        cmocka_unit_test(the_hash_follows_every_term_and_no_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
