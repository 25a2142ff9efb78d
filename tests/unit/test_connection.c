/* How rules for addresses and for names combine. */
#include "policy/connection.h"
#include "tests/unit/policy_fixture.h"

#define SERVER "192.0.2.1"
#define GIVEN "given.example.com"

static const struct endpoint undialled;
static struct policy *policy;

/* The sandbox was given SERVER for one name. */
static const char *next_host(const void *context, const struct addr *wanted, const void **cursor)
{
    struct addr server = address(SERVER);
    bool found = !*cursor && addr_equal(wanted, &server);
    *cursor = context;
    return found ? context : NULL;
}

static struct connection_facts facts_for(const char *text, const char *destination,
                                         enum protocol protocol, const char *name)
{
    policy_unref(policy);
    policy = PARSE(text);
    return (struct connection_facts){.policy = policy,
                                     .destination = {address(destination), 443},
                                     .resolved = "",
                                     .protocol = protocol,
                                     .name = name,
                                     .next_host = next_host,
                                     .context = GIVEN};
}

/* `line` is that of the deciding rule, or zero. */
static void expect(struct decision decision, enum reason reason, int line, const char *host)
{
    assert_int_equal(decision.verdict.reason, reason);
    assert_int_equal(decision.verdict.allow, reason == REASON_NONE || reason == REASON_OBSERVED);
    const char *source = rule_source(decision.verdict.rule);
    assert_int_equal(source ? strtol(strchr(source, ':') + 1, NULL, 10) : 0, line);
    assert_string_equal(decision.host, host);
}

static struct decision judge(const char *text, enum protocol protocol, const char *name)
{
    struct connection_facts facts = facts_for(text, SERVER, protocol, name);
    return connection_judge(&facts);
}

static struct decision judge_request(const char *text, const char *name, const char *method,
                                     const char *host)
{
    struct connection_facts facts = facts_for(text, SERVER, PROTOCOL_TLS, name);
    struct http_head request = {0};
    memcpy(request.method, method, strlen(method));
    memcpy(request.authority, host, strlen(host));
    memcpy(request.host, host, strlen(host));
    buf_append_text(&request.target, "/");
    facts.request = &request;
    struct decision decision = connection_judge(&facts);
    http_head_free(&request);
    return decision;
}

static void test_a_denial_of_either_kind_is_final(void **state)
{
    (void)state;
    expect(judge("allow: [a.test]\ndeny: [" SERVER "]", PROTOCOL_TLS, "a.test"), REASON_DENIED, 2,
           "a.test");
    const char *text = "allow: [" SERVER "]\ndeny: [a.test]";
    expect(judge(text, PROTOCOL_TLS, "a.test"), REASON_DENIED, 2, "a.test");
    expect(judge(text, PROTOCOL_TLS, "b.test"), REASON_NONE, 1, "");
    struct decision nameless = judge(text, PROTOCOL_TCP, "");
    expect(nameless, REASON_NONE, 1, "");
    assert_false(connection_skips_name(&nameless, 443));
}

static void test_an_address_rule_yields_only_to_restrictions_and_limits(void **state)
{
    (void)state;
    const char *text = "allow:\n- " SERVER "\n- plain.test\n- {host: get.test, methods: GET}\n"
                       "- {host: capped.test, limits: {upload: 1KB}}";
    expect(judge(text, PROTOCOL_TLS, "plain.test"), REASON_NONE, 2, "");
    expect(judge(text, PROTOCOL_TLS, "get.test"), REASON_NONE, 4, "get.test");
    expect(judge(text, PROTOCOL_TLS, "capped.test"), REASON_NONE, 5, "capped.test");
    expect(judge_request(text, "get.test", "GET", "get.test"), REASON_NONE, 4, "get.test");
    expect(judge_request(text, "get.test", "PUT", "get.test"), REASON_METHOD_NOT_ALLOWED, 4,
           "get.test");
    expect(judge_request(text, "other.test", "PUT", "other.test"), REASON_NONE, 2, "");
    expect(judge_request(text, "other.test", "PUT", "get.test"), REASON_HOST_MISMATCH, 0, "");
    expect(judge_request(text, "", "PUT", "get.test"), REASON_HOST_MISMATCH, 0, "");
    expect(judge_request(text, "", "TRACE", ""), REASON_METHOD_NOT_ALLOWED, 0, "");
}

static void test_a_tcp_rule_needs_a_name_of_the_destination(void **state)
{
    (void)state;
    const char *text = "allow: ['tcp://*.example.com:443']";
    struct decision decision = judge(text, PROTOCOL_TCP, "");
    expect(decision, REASON_NONE, 1, GIVEN);
    assert_true(decision.nameless && connection_skips_name(&decision, 443));

    struct connection_facts facts = facts_for(text, "192.0.2.2", PROTOCOL_TCP, "");
    expect(connection_judge(&facts), REASON_NO_NAME, 0, "");
    facts.resolved = "db.example.com";
    expect(connection_judge(&facts), REASON_NONE, 1, "db.example.com");
    expect(judge("allow: [" GIVEN "]", PROTOCOL_TCP, ""), REASON_NO_NAME, 0, "");
}

static void test_observe_mode_names_a_stream_and_still_reads_it(void **state)
{
    (void)state;
    struct decision decision = judge("mode: observe", PROTOCOL_TCP, "");
    expect(decision, REASON_OBSERVED, 0, GIVEN);
    assert_false(connection_skips_name(&decision, 443));
    expect(judge("mode: observe\nallow: [a.test]", PROTOCOL_TLS, "a.test"), REASON_NONE, 2,
           "a.test");
}

static void test_the_addresses_of_localhost_stand_for_each_other(void **state)
{
    (void)state;
    struct connection_facts facts = facts_for("allow: ['127.0.0.1:443']", "::1", PROTOCOL_TCP, "");
    struct decision decision = connection_judge(&facts);
    expect(decision, REASON_NONE, 1, "");
    struct endpoint twin = {address("127.0.0.1"), 443};
    assert_true(connection_judge_upstream(&decision, &twin, facts.own).allow);
    assert_false(connection_judge_upstream(&decision, &facts.destination, facts.own).allow);

    facts = facts_for("allow: ['127.0.0.1:443']\ndeny: ['[::1]']", "::1", PROTOCOL_TCP, "");
    expect(connection_judge(&facts), REASON_DENIED, 2, "");
}

static void test_a_live_connection_is_held_to_the_address_that_it_reached(void **state)
{
    (void)state;
    struct connection_facts facts =
        facts_for("allow: [a.test, " GIVEN "]", SERVER, PROTOCOL_TLS, "a.test");
    const struct endpoint *upstream = &facts.destination;
    expect(connection_rejudge(&facts, &undialled, false), REASON_NONE, 1, "a.test");
    expect(connection_rejudge(&facts, upstream, false), REASON_DESTINATION_MISMATCH, 1, "a.test");
    facts.name = GIVEN;
    expect(connection_rejudge(&facts, upstream, false), REASON_NONE, 1, GIVEN);
    facts.name = facts.resolved = "a.test";
    expect(connection_rejudge(&facts, upstream, false), REASON_NONE, 1, "a.test");
    expect(connection_rejudge(&facts, &(struct endpoint){address("10.0.0.1"), 443}, false),
           REASON_ADDRESS_NOT_ALLOWED, 1, "a.test");
    facts.name = "";
    expect(connection_rejudge(&facts, upstream, false), REASON_NOT_ALLOWED, 0, "a.test");
}

static void test_an_unread_connection_may_have_named_any_host_of_its_address(void **state)
{
    (void)state;
    struct connection_facts facts =
        facts_for("allow: [" SERVER "]\ndeny: [" GIVEN "]", SERVER, PROTOCOL_TCP, "");
    expect(connection_rejudge(&facts, &undialled, false), REASON_NONE, 1, "");
    expect(connection_rejudge(&facts, &undialled, true), REASON_DENIED, 2, "");
    facts = facts_for("allow:\n- " SERVER "\n- {host: " GIVEN ", methods: GET}", SERVER,
                      PROTOCOL_TCP, "");
    expect(connection_rejudge(&facts, &undialled, true), REASON_NOT_ALLOWED, 3, "");
}

static void test_a_stored_decision_outlives_the_sandboxs_policy(void **state)
{
    (void)state;
    struct decision stored = {0};
    decision_store(&stored, judge("allow: [a.test]", PROTOCOL_TLS, "a.test"));
    expect(judge("mode: closed", PROTOCOL_TLS, "a.test"), REASON_KILLED, 0, "a.test");
    struct verdict limit = {false, REASON_LIMIT, stored.verdict.rule};
    expect(decision_denied(&stored, limit, NULL), REASON_LIMIT, 1, "a.test");
    expect(stored, REASON_NONE, 1, "a.test");
    decision_clear(&stored);
    assert_false(stored.verdict.allow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_denial_of_either_kind_is_final),
        cmocka_unit_test(test_an_address_rule_yields_only_to_restrictions_and_limits),
        cmocka_unit_test(test_a_tcp_rule_needs_a_name_of_the_destination),
        cmocka_unit_test(test_observe_mode_names_a_stream_and_still_reads_it),
        cmocka_unit_test(test_the_addresses_of_localhost_stand_for_each_other),
        cmocka_unit_test(test_a_live_connection_is_held_to_the_address_that_it_reached),
        cmocka_unit_test(test_an_unread_connection_may_have_named_any_host_of_its_address),
        cmocka_unit_test(test_a_stored_decision_outlives_the_sandboxs_policy),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    policy_unref(policy);
    return failed;
}
