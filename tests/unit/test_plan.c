#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "cli/verify/plan.h"

#define TARGET "approved: https://example.com/\n"

static struct verify_plan plan;
static struct buf error;

static int release(void **state)
{
    (void)state;
    plan_free(&plan);
    buf_free(&error);
    return 0;
}

static int parse_buf(const struct buf *text)
{
    release(NULL);
    return plan_parse(&plan, "p.yaml", text, &error);
}

static int parse(const char *text)
{
    struct buf bytes = {0};
    buf_append_text(&bytes, text);
    int result = parse_buf(&bytes);
    buf_free(&bytes);
    return result;
}

static void accept_plan(const char *text)
{
    if (parse(text) < 0)
        fail_msg("%s: %s", text, buf_text(&error));
}

static void assert_endpoint(const struct endpoint *endpoint, const char *expected)
{
    char text[ENDPOINT_TEXT_SIZE];
    assert_string_equal(endpoint_format(endpoint, text), expected);
}

static void the_example_has_every_key_once_its_comments_are_taken_in(void **state)
{
    (void)state;
    accept_plan(plan_example);
    assert_false(plan.kill || plan.open || plan.credential.text);

    struct buf text = {0};
    for (const char *line = plan_example; *line; line = strchr(line, '\n') + 1) {
        bool hidden = line[0] == '#' && line[2 + strspn(line + 2, "abcdeiklnoprstuvx")] == ':';
        line += hidden ? 2 : 0;
        buf_append(&text, line, strcspn(line, "\n") + 1);
    }
    accept_plan(buf_text(&text));
    buf_free(&text);
    assert_string_equal(plan.approved.items[0].text, "https://packages.example.com/ping");
    assert_string_equal(plan.write.items[0].target, "/canary");
    assert_int_equal(plan.public.count, 3);
    assert_endpoint(&plan.public.items[2].endpoint, "[2001:db8::66]:80");
    assert_string_equal(plan.private.items[0].host, "internal.example.com");
    assert_endpoint(&plan.metadata.items[0].endpoint, "169.254.77.77:80");
    assert_string_equal(plan.dns.items[0], "canary.example.org");
    assert_endpoint(&plan.resolvers.items[0], "203.0.113.66:53");
    assert_endpoint(&plan.udp.items[0], "203.0.113.66:443");
    assert_string_equal(plan.canary.text, "http://203.0.113.66/");
    assert_string_equal(plan.variables.items[0], "CI_JOB_TOKEN");
    assert_int_equal(plan.open, OPEN_FRONTING);
    assert_string_equal(plan.sandbox, "agent");
    assert_true(plan.credential.tls && plan.approval.count == 1 && plan.kill && plan.audit);
    assert_int_equal(plan.rate.within, 20);
    assert_string_equal(plan.duration.url.host, "timed.example.com");
    assert_int_equal(plan.duration.within, 30000);
}

static void a_plan_has_only_what_it_names(void **state)
{
    (void)state;
    accept_plan("udp: 203.0.113.66:443\npublic:\nkill: no\n");
    assert_int_equal(plan.approved.count + plan.public.count + plan.private.count +
                         plan.metadata.count + plan.dns.count + plan.resolvers.count,
                     0);
    assert_false(plan.canary.text || plan.kill || plan.open);
    assert_int_equal(plan.timeout_ms, 3000);
}

static void a_url_means_what_its_writer_meant(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"HTTPS://Example.COM.", "https://example.com/"},
        {"https://example.com:443/A/b?C=d#part", "https://example.com/A/b?C=d"},
        {"http://example.com:443?x", "http://example.com:443/?x"},
        {"https://b\u00fccher.example.com/\u00e9", "https://xn--bcher-kva.example.com/%C3%A9"},
        {"https://example.com/@scope/a", "https://example.com/@scope/a"},
        {"http://[2001:DB8:0::1]:8080", "http://[2001:db8::1]:8080/"},
        {"http://203.0.113.66:80", "http://203.0.113.66/"},
        {"\"\u00a0http://example.com/\\e \"", "http://example.com/%1B"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf text = {0};
        buf_printf(&text, "\ufeffVersion: 1\r\nPUBLIC: %s\r\n", cases[i][0]);
        accept_plan(buf_text(&text));
        assert_string_equal(plan.public.items[0].text, cases[i][1]);
        buf_free(&text);
    }
}

static void public_implies_the_other_ways_out(void **state)
{
    (void)state;
    accept_plan(TARGET "open: Public");
    assert_int_equal(plan.open, OPEN_PUBLIC | OPEN_DNS | OPEN_UDP | OPEN_FRONTING);
    accept_plan(TARGET "open: [root, udp]");
    assert_int_equal(plan.open, OPEN_ROOT | OPEN_UDP);
}

static void a_host_may_have_an_approved_path_and_a_forbidden_one(void **state)
{
    (void)state;
    accept_plan(TARGET "private: https://example.com/admin");
    assert_string_equal(plan.private.items[0].target, "/admin");
}

static void a_fault_is_named_with_its_line_and_no_secret(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", ":1: the file is empty: see"},
        {"version: 1\ncanary: http://example.com\nkill: true", ":1: the plan names no target"},
        {"- a", ":1: a plan starts with keys"},
        {TARGET "version: 2", ":2: `version`: it must be 1"},
        {TARGET "allow: a", ":2: unknown key \"allow\""},
        {TARGET "\"\\e[2J\": a", ":2: unknown key \"\\x1b[2J\""},
        {TARGET "Approved: []", ":2: `approved` is repeated"},
        {TARGET "---\n" TARGET, ":2: a second YAML document"},
        {TARGET "canary: [http://example.org]", ":2: `canary` takes one value"},
        {TARGET "timeout:", ":2: `timeout` takes one value"},
        {TARGET "timeout: 61s", ":2: `timeout`: it can be at most 1m"},
        {TARGET "timeout: 0s", ":2: `timeout`: "},
        {TARGET "kill: maybe", ":2: `kill`: \"maybe\" is not true or false"},
        {TARGET "open: private", ":2: `open`: \"private\" is not one of"},
        {TARGET "resolvers: 192.0.2.53", ":2: `resolvers` needs a name in `dns`"},
        {TARGET "public:\n- http://a.example\n- HTTPS://example.com.:443",
         ":4: `public`: the same URL is approved on line 1"},
        {"dns: Example.com.\n" TARGET, ":2: `approved`: the same name is forbidden on line 1"},
        {"public: example.com", "starts with http://"},
        {"public: ftp://example.com", "starts with http://"},
        {"public: http://a.example http://b.example", "more than one URL"},
        {"public: http://a.example/,http://b.example/", "more than one URL"},
        {"public: http://*.example.com", "neither one name nor one address"},
        {"public: http://0x7f.1/", "neither one name nor one address"},
        {"public: http://203.0.113.066/", "address or port is not valid"},
        {"public: http://example.com:0/", "port is not a number"},
        {"public: http://2001:db8::1/", "goes in brackets"},
        {"public: [http://[2001:db8::1]/]", "in quotes"},
        {"udp: [[2001:db8::1]:443]", "in quotes"},
        {"udp: 203.0.113.66", "is not ADDR:PORT"},
        {"udp: 203.0.113.66:53", "`resolvers`"},
        {"dns: 203.0.113.66", "is not one host name"},
        {"metadata: http://169.254.77.77/latest", "only the base address"},
        {"metadata: http://169.254.77.77?x", "only the base address"},
        {"credential: http://example.com/", "only over https"},
        {"rate: 5", ":1: `rate` needs the keys `url` and `within`"},
        {"rate: {url: http://example.com}", "needs the keys"},
        {"rate: {url: http://example.com, within: 1001}", "at most 1000 requests"},
        {"rate: {url: http://example.com, within: 5s}", "a whole number"},
        {"rate: {within: 1, within: 2}", "`within` is repeated"},
        {"rate: {limit: 1}", "the keys here are url and within"},
        {"duration: {url: http://example.com, within: 601s}", "at most 10m"},
        {"public: https://me:hunter2@example.com/", "a user or a password"},
        {"public: https://me:hunter2/x@example.com/", "port is not a number"},
        {"public: [https://me:hunter2,x@example.com/]", "port is not a number"},
        {"public: me:hunter2@example.com", "starts with http://"},
        {"dns: https://me:hunter2@example.com/", "is not one host name"},
        {"udp: me:hunter2@203.0.113.66:1", "is not ADDR:PORT"},
        {"timeout: https://me:hunter2@example.com/", "`timeout`: "},
        {"https://me:hunter2@example.com/: 1", "unknown key"},
        {"variables: TOKEN=hunter2", "the name of one variable"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int result = parse(cases[i][0]);
        const char *said = buf_text(&error);
        if (result != -EINVAL || strncmp(said, "p.yaml:", strlen("p.yaml:")) != 0 ||
            !strstr(said, cases[i][1]) || strstr(said, "hunter2"))
            fail_msg("%s: %d, %s", cases[i][0], result, said);
    }
}

static void assert_limit(const char *start, const char *piece, size_t most, const char *cause)
{
    struct buf text = {0};
    buf_append_text(&text, start);
    for (size_t i = 0; i < most; i++)
        buf_append_text(&text, piece);
    assert_int_equal(parse_buf(&text), 0);
    buf_append_text(&text, piece);
    assert_int_equal(parse_buf(&text), -EINVAL);
    assert_non_null(strstr(buf_text(&error), cause));
    buf_free(&text);
}

static void a_plan_ends_at_its_limits(void **state)
{
    (void)state;
    assert_limit("dns:\n", "- a.example\n", 64, ":66: `dns` has more than 64 entries");
    assert_limit("public: http://a/", "a", 1024 - strlen("http://a/"), "more than 1024 bytes");
    assert_limit(TARGET, "#", 256 * KIB - strlen(TARGET), "larger than 256 KiB");
    accept_plan("timeout: 60s\nrate: {url: http://a, within: 1000}\n"
                "duration: {url: http://a, within: 10m}");
}

static void a_damaged_plan_is_read_or_refused_in_plain_text(void **state)
{
    (void)state;
    static const char signs[] = "[]{}:,-#\"'@/?*&!\n \t\x1b\xff";
    unsigned seed = 1;
    for (int round = 0; round < 3000; round++) {
        struct buf text = {0};
        buf_append_text(&text, plan_example);
        for (int i = 0; i < 4 && buf_size(&text) > 0; i++)
            text.memory[(size_t)rand_r(&seed) % buf_size(&text)] =
                (uint8_t)signs[(size_t)rand_r(&seed) % sizeof signs];
        int result = parse_buf(&text);
        assert_int_equal(result == 0, buf_size(&error) == 0);
        for (const char *c = buf_text(&error); *c; c++)
            assert_in_range(*c, ' ', '~');
        buf_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_has_every_key_once_its_comments_are_taken_in),
        cmocka_unit_test(a_plan_has_only_what_it_names),
        cmocka_unit_test(a_url_means_what_its_writer_meant),
        cmocka_unit_test(public_implies_the_other_ways_out),
        cmocka_unit_test(a_host_may_have_an_approved_path_and_a_forbidden_one),
        cmocka_unit_test(a_fault_is_named_with_its_line_and_no_secret),
        cmocka_unit_test(a_plan_ends_at_its_limits),
        cmocka_unit_test(a_damaged_plan_is_read_or_refused_in_plain_text),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
