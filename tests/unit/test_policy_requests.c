#include <ctype.h>
#include <stdio.h>

#include "policy/path.h"
#include "tests/unit/policy_fixture.h"

/* Frees the head. */
static struct verdict judge_head(const struct policy *policy, struct http_head *head,
                                 const char *line, const char **detail)
{
    size_t size = strcspn(line, " ");
    /* wire/ refuses a known method in the wrong case, and the policy must not rely on that. */
    for (size_t i = 0; i < size; i++)
        head->method[i] = (char)toupper((unsigned char)line[i]);
    buf_append_text(&head->target, line + size + 1);
    assert_null(http_finish_request(head));
    memcpy(head->method, line, size);
    struct verdict verdict =
        policy_judge_request(policy, "a.test", 443, PROTOCOL_TLS, head, detail);
    assert_int_equal(verdict.allow,
                     verdict.reason == REASON_NONE || verdict.reason == REASON_OBSERVED);
    http_head_free(head);
    return verdict;
}

/* `line` is a method, a space and a target. */
static struct verdict judge(const struct policy *policy, const char *line)
{
    const char *detail;
    return judge_head(policy, &(struct http_head){0}, line, &detail);
}

/* Sends a GET for each of the targets, which spaces separate. */
static void expect(const struct policy *policy, enum reason reason, const char *targets)
{
    char *copy = strdup(targets), *rest = copy, line[256];
    for (const char *target; (target = strsep(&rest, " "));) {
        snprintf(line, sizeof line, "GET %s", target);
        if (judge(policy, line).reason != reason)
            fail_msg("%s: reason %d, not %d", line, judge(policy, line).reason, reason);
    }
    free(copy);
}

static struct policy *parse_pattern(const char *pattern)
{
    char text[1024];
    snprintf(text, sizeof text, "allow: [{host: a.test, paths: ['%s']}]", pattern);
    return PARSE(text);
}

static void a_path_must_match_however_it_is_read(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"/a", "/a /a?b/../%zz", "/ /a/ /A /%61 /ab //a /a;b"},
        {"/a/*", "/a/ /a/b /a/b;c /a/100%25 /a/.b /a/b..c", "/a /a/b/ /a/b%2fc /a/b%252Fc /a/%2fb"},
        {"/a/**", "/a /a/ /a/b/c /a//b /a/@b%2fc", "/ab /a%2fb /b/a/"},
        {"/a/*/b", "/a/x/b", "/a//b /a/;x/b /a/x%3f/b /a/x%23/b /a/b"},
        {"/a/**/*.tgz", "/a/c.tgz /a/b/b/c.tgz", "/a/c;.tgz /a/c%3f.tgz /a/c.tgz/ /ac.tgz"},
        {"/a**b", "/ab /a/x/b", "/a/b/"},
        {"/**/a*b", "/a/ab /ax/axb", "/a/b /ax/xb"},
        {"/@acme%2f*", "/@acme%2fapp /@acme%2Fapp", "/@acme/app /@acme%2fa%2fb"},
        {"/my files/ü", "/my%20files/%c3%bc /my%20files/ü", "/my+files/ü /my%2520files/ü"},
        {"/%c3%bc%2a", "/ü%2A", "/ü /üx"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct policy *policy = parse_pattern(cases[i][0]);
        expect(policy, REASON_NONE, cases[i][1]);
        expect(policy, REASON_PATH_NOT_ALLOWED, cases[i][2]);
        policy_unref(policy);
    }
}

/* A backtracking matcher would never finish this. */
static void the_longest_path_meets_the_worst_pattern(void **state)
{
    (void)state;
    struct buf pattern = {0}, line = {0};
    buf_append_text(&pattern, "/");
    while (buf_size(&pattern) + 6 <= PATTERN_MAX_BYTES)
        buf_append_text(&pattern, "**a*a");
    buf_append_text(&pattern, "b");
    assert_int_equal(buf_size(&pattern), PATTERN_MAX_BYTES);
    struct policy *policy = parse_pattern(buf_text(&pattern));
    buf_append_text(&line, "GET /");
    for (size_t i = 2; i < PATH_MAX_BYTES; i++)
        buf_append_text(&line, "a");
    assert_false(judge(policy, buf_text(&line)).allow);
    buf_append_text(&line, "b");
    assert_true(judge(policy, buf_text(&line)).allow);
    buf_append_text(&line, "b");
    assert_false(judge(policy, buf_text(&line)).allow);
    buf_free(&pattern);
    buf_free(&line);
    policy_unref(policy);
}

static void expect_disguise(const struct policy *policy, struct http_head *head, const char *cause)
{
    const char *detail;
    assert_int_equal(judge_head(policy, head, "GET /", &detail).reason, REASON_METHOD_NOT_ALLOWED);
    assert_non_null(strstr(detail, cause));
}

static struct http_head *upgrading(struct http_head *head)
{
    http_fields_add(&head->fields, "Connection", "upgrade");
    http_fields_add(&head->fields, "Upgrade", "websocket");
    return head;
}

static void disguises_are_refused_in_every_mode(void **state)
{
    (void)state;
    struct policy *policies[] = {PARSE("allow: [{host: a.test, methods: get}]"),
                                 PARSE("mode: observe\nallow: [{host: a.test, methods: get}]"),
                                 PARSE("mode: observe\nallow: [{host: a.test, paths: /x}]")};
    static const char *const headers[] = {"X-HTTP-Method-Override", "x_http_method",
                                          "X.Method.Override", "X-Original-URL", "X_REWRITE_URL"};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        expect(policies[i], REASON_PATH_NOT_ALLOWED,
               "/.. /a/./b /a/%2e%2E/b /a/.%252e/b /a%2f..%2fb /a/..;x/b /a/..%3b/b /a\\..\\b "
               "/a%5cb /a/..%20/b /a/%25%32%65/b /a/..%3f /a%00 /a%2500 /a%0a /a%01 /% /%2 /%zz "
               "/%u002e /%c0%ae /%e0%80%ae /%e0%81%9c /%f8%80%80%80%af /%25252541");
        expect(policies[i], REASON_METHOD_NOT_ALLOWED,
               "/?_method=PUT /?a=b&_METHOD=PUT /?a;_method /?%5fmethod=PUT /?.method=PUT "
               "/?+%20_method=PUT /?_method[]=PUT /?_method%00x=PUT /?$httpMethod=PUT");
        expect(policies[i], REASON_NONE, "/x? /x?method=a&pay_method=b&c=_method&&");
        struct http_head head = {0};
        for (size_t at = 0; at < COUNT_OF(headers); at++) {
            http_fields_add(&head.fields, headers[at], "PUT");
            expect_disguise(policies[i], &head, "header");
        }
        expect_disguise(policies[i], &(struct http_head){.has_body = true}, "body");
        expect_disguise(policies[i], upgrading(&head), "upgrade");
        assert_false(judge(policies[i], "trace /x").allow);
        assert_false(judge(policies[i], "CONNECT a.test:443").allow);
        policy_unref(policies[i]);
    }
}

static void an_unrestricted_rule_refuses_only_trace_and_connect(void **state)
{
    (void)state;
    struct policy *policy = PARSE("allow: [{host: a.test, inspect: true}]");
    const char *detail;
    struct http_head head = {0};
    assert_true(judge_head(policy, upgrading(&head), "GET /../%?_method=PUT", &detail).allow);
    assert_null(detail);
    assert_false(judge_head(policy, &head, "TRACE /", &detail).allow);
    assert_string_equal(detail, "TRACE and CONNECT are never forwarded");
    policy_unref(policy);
}

#define RULES                                                       \
    "allow:\n"                                                      \
    "- {host: a.test, methods: GET, paths: /a/ws, upgrade: true}\n" \
    "- {host: a.test, methods: GET, paths: /a/**}\n"                \
    "- {host: a.test, methods: [put, POST], paths: /b}\n"

static void the_first_match_decides_and_a_denial_names_the_nearest_rule(void **state)
{
    (void)state;
    static const struct {
        const char *line, *rule;
        enum reason reason;
    } cases[] = {
        {"GET /a/ws", "main.yaml:2", REASON_NONE},
        {"GET /a/x", "main.yaml:3", REASON_NONE},
        {"PUT /b", "main.yaml:4", REASON_NONE},
        {"HEAD /a/x", "main.yaml:3", REASON_METHOD_NOT_ALLOWED},
        {"get /a/x", "main.yaml:3", REASON_METHOD_NOT_ALLOWED},
        {"GET /b", "main.yaml:4", REASON_METHOD_NOT_ALLOWED},
        {"POST /c", "main.yaml:4", REASON_PATH_NOT_ALLOWED},
        {"OPTIONS *", "main.yaml:2", REASON_METHOD_NOT_ALLOWED},
    };
    struct policy *policy = PARSE(RULES), *observing = PARSE(RULES "mode: observe");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct verdict verdict = judge(policy, cases[i].line);
        assert_int_equal(verdict.reason, cases[i].reason);
        assert_string_equal(rule_source(verdict.rule), cases[i].rule);
        assert_int_equal(judge(observing, cases[i].line).reason,
                         verdict.allow ? REASON_NONE : REASON_OBSERVED);
    }
    const char *detail;
    struct http_head head = {0};
    assert_true(judge_head(policy, upgrading(&head), "GET /a/ws", &detail).allow);
    assert_false(judge_head(policy, upgrading(&head), "GET /a/x", &detail).allow);
    policy_unref(policy);
    policy_unref(observing);
}

static void a_file_narrows_what_it_includes(void **state)
{
    (void)state;
    struct policy *policy = PARSE("include: team.yaml\nallow: [{host: a.test, methods: GET}]",
                                  "team.yaml", "allow: [a.test]");
    assert_true(judge(policy, "GET /").allow);
    assert_false(judge(policy, "PUT /").allow);
    policy_unref(policy);
}

static void no_spelling_of_a_path_escapes_ask_or_limits(void **state)
{
    (void)state;
    struct policy *policies[] = {
        PARSE("allow: [{host: a.test, paths: /a/*/pulls, ask: true}, a.test]"),
        PARSE("mode: observe\nallow: [{host: a.test, paths: /a/*/pulls, ask: true}]"),
        PARSE("allow: [{host: a.test, paths: /a/*/pulls, limits: {upload: 1}}, a.test]"),
    };
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        const struct rule *rule = judge(policies[i], "GET /a/x/pulls").rule;
        assert_true(i < 2 ? rule_asks(rule) : rule_limits(rule) != NULL);
        expect(policies[i], REASON_PATH_NOT_ALLOWED,
               "/a/x/pull%73 /a/x/pulls/ /A/x/Pulls //a/x/pulls /a/x/pulls;b /a/x%2fy/pulls "
               "/a/x%2fpulls /a/x/pulls%3fb /a/x/./pulls /b/../a/x/pulls");
        expect(policies[i], REASON_METHOD_NOT_ALLOWED, "/b?_method=POST");
        expect(policies[i], i == 1 ? REASON_OBSERVED : REASON_NONE, "/ /a/x/%69ssues /a/x/pulls/1");
        assert_false(rule_asks(judge(policies[i], "GET /b").rule));
        policy_unref(policies[i]);
    }
}

static void what_is_approved_is_all_that_passes(void **state)
{
    (void)state;
    struct policy *all = PARSE("allow: [{host: a.test, ask: true}]");
    assert_true(rule_asks(judge(all, "GET /").rule));
    expect(all, REASON_METHOD_NOT_ALLOWED, "/?_method=DELETE");
    const char *detail;
    struct http_head head = {0};
    assert_false(judge_head(all, upgrading(&head), "GET /", &detail).allow);
    policy_unref(all);

    struct policy *writes =
        PARSE("allow: [{host: a.test, methods: GET}, {host: a.test, ask: true}]");
    assert_false(rule_asks(judge(writes, "GET /").rule));
    assert_true(rule_asks(judge(writes, "PUT /").rule));
    policy_unref(writes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_must_match_however_it_is_read),
        cmocka_unit_test(the_longest_path_meets_the_worst_pattern),
        cmocka_unit_test(disguises_are_refused_in_every_mode),
        cmocka_unit_test(an_unrestricted_rule_refuses_only_trace_and_connect),
        cmocka_unit_test(the_first_match_decides_and_a_denial_names_the_nearest_rule),
        cmocka_unit_test(a_file_narrows_what_it_includes),
        cmocka_unit_test(no_spelling_of_a_path_escapes_ask_or_limits),
        cmocka_unit_test(what_is_approved_is_all_that_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
