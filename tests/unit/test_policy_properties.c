/* Random policies, from a fixed seed, against references that scan every rule. */
#include <regex.h>

#include "policy/connection.h"
#include "policy/guard.h"
#include "policy/spelling.h"
#include "tests/unit/policy_fixture.h"

enum {
    ROUNDS = 400,
    RULES = 8,
    PORTS = 8
};

static unsigned seed = 20261225;

static unsigned pick(size_t count)
{
    return (unsigned)rand_r(&seed) % (unsigned)count;
}

struct sample {
    const char *target;
    bool deny, prefixed; /* by tcp:// for a name, by udp:// for a range */
    unsigned first, last;
};

static struct policy *make_policy(struct sample rules[RULES], const char *const *targets,
                                  size_t count, const char *prefix, const char *mode)
{
    struct buf lists[2] = {0}, text = {0};
    for (struct sample *rule = rules; rule < rules + RULES; rule++) {
        rule->target = targets[pick(count)];
        rule->deny = pick(4) == 0;
        rule->prefixed = pick(2);
        rule->first = 1 + pick(PORTS);
        rule->last = rule->first + pick(PORTS + 1 - rule->first);
        buf_printf(&lists[rule->deny], "- '%s%s:%u-%u'\n", rule->prefixed ? prefix : "",
                   rule->target, rule->first, rule->last);
    }
    buf_printf(&text, "mode: %s\nallow:\n%sdeny:\n%s", mode, buf_text(&lists[0]),
               buf_text(&lists[1]));
    struct policy *policy = PARSE(buf_text(&text));
    buf_free(&lists[0]);
    buf_free(&lists[1]);
    buf_free(&text);
    return policy;
}

static const char *const patterns[] = {"*",     "*.t",      "*.a.t", "*.b.a.t", "a.t",    "b.a.t",
                                       "ba.t",  "t",        "*a.t",  "b*.t",    "*b.a.t", "c.*.a.t",
                                       "*.*.t", "*.b*.a.t", "a.*",   "c*b.a.t"};
static const char *const hosts[] = {"t",    "a.t",    "b.a.t", "c.b.a.t", "d.c.b.a.t",
                                    "ba.t", "cb.a.t", "a.t.u", "a.u",     "c.c.a.t"};

static bool has_leading_star(const char *pattern)
{
    return strcmp(pattern, "*") == 0 || strncmp(pattern, "*.", 2) == 0;
}

static bool matches(const char *pattern, const char *host)
{
    bool leading = has_leading_star(pattern);
    struct buf text = {0};
    buf_append_text(&text, leading ? "^.+" : "^");
    for (const char *c = pattern + leading; *c; c++)
        buf_printf(&text, *c == '*' ? "[^.]%c" : "[%c]", *c);
    buf_append_text(&text, "$");
    regex_t regex;
    assert_int_equal(regcomp(&regex, buf_text(&text), REG_EXTENDED | REG_NOSUB), 0);
    bool match = regexec(&regex, host, 0, NULL, 0) == 0;
    regfree(&regex);
    buf_free(&text);
    return match;
}

/* The order that policy/wildcard.h defines, as one number. Zero if the pattern does not match. */
static size_t rank(const char *pattern, const char *host)
{
    const char *star = strrchr(pattern, '*'), *label = star;
    if (!matches(pattern, host))
        return 0;
    if (!star)
        return SIZE_MAX;
    while (label > pattern && label[-1] != '.')
        label--;
    size_t inner = star > pattern || !has_leading_star(pattern);
    size_t labels = (size_t)(label - pattern) * 2 + !has_leading_star(pattern);
    return 1 + strlen(star + 1) * 10000 + (inner + (size_t)(star - label)) * 100 + labels;
}

/* rank(), remembered: a regular expression is slow to compile. */
static size_t specificity(const char *pattern, const char *host)
{
    static struct {
        bool known;
        size_t rank;
    } ranks[COUNT_OF(patterns)][COUNT_OF(hosts)];
    size_t p = 0, h = 0;
    while (strcmp(patterns[p], pattern) != 0)
        p++;
    while (strcmp(hosts[h], host) != 0)
        h++;
    if (!ranks[p][h].known)
        ranks[p][h].rank = rank(pattern, host);
    ranks[p][h].known = true;
    return ranks[p][h].rank;
}

static bool naive_name(const struct sample *rules, const char *host, unsigned port, bool tcp)
{
    size_t best = 0;
    for (const struct sample *rule = rules; rule < rules + RULES; rule++) {
        if (!rule->deny && specificity(rule->target, host) > best)
            best = specificity(rule->target, host);
    }
    bool allow = false;
    for (const struct sample *rule = rules; rule < rules + RULES; rule++) {
        size_t score = specificity(rule->target, host);
        if (score == 0 || port < rule->first || port > rule->last)
            continue;
        if (rule->deny)
            return false;
        allow |= score == best && (rule->prefixed || !tcp);
    }
    return allow;
}

static void check_host(const struct policy *policy, const struct sample *rules, const char *host)
{
    bool any = false;
    for (unsigned port = 1; port <= PORTS + 1; port++) {
        bool allow = naive_name(rules, host, port, false);
        assert_int_equal(policy_judge_name(policy, host, port, PROTOCOL_TLS, false).allow, allow);
        assert_int_equal(policy_judge_name(policy, host, port, PROTOCOL_TCP, false).allow,
                         naive_name(rules, host, port, true));
        any |= allow;
    }
    assert_int_equal(policy_judge_lookup(policy, host).allow, any);
}

static void names_and_lookups_agree_with_the_reference(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct sample rules[RULES];
        struct policy *policy =
            make_policy(rules, patterns, COUNT_OF(patterns), "tcp://", "enforce");
        for (size_t i = 0; i < COUNT_OF(hosts); i++)
            check_host(policy, rules, hosts[i]);
        policy_unref(policy);
    }
}

static void patterns_that_share_a_name_overlap(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        for (size_t h = 0; h < COUNT_OF(hosts); h++) {
            bool match = specificity(patterns[i], hosts[h]) > 0;
            assert_int_equal(wildcard_overlap(patterns[i], hosts[h]), match);
            for (size_t j = 0; match && j < COUNT_OF(patterns); j++)
                assert_true(!specificity(patterns[j], hosts[h]) ||
                            wildcard_overlap(patterns[i], patterns[j]));
        }
    }
}

static bool naive_udp(const struct sample *rules, const struct endpoint *to, struct own_network own,
                      bool observe)
{
    enum address_class class = guard_classify(&to->addr, own);
    struct addr inner = to->addr;
    guard_embedded(&to->addr, own, &inner);
    bool allow = observe && class == ADDRESS_PUBLIC;
    for (const struct sample *rule = rules; rule < rules + RULES; rule++) {
        struct cidr cidr;
        assert_int_equal(spelling_cidr(&cidr, rule->target, NULL), 0);
        if (to->port < rule->first || to->port > rule->last)
            continue;
        bool covers = cidr_contains(&cidr, &to->addr);
        if (rule->deny && (covers || cidr_contains(&cidr, &inner)))
            return false;
        allow |= !rule->deny && rule->prefixed && covers && guard_accepts(&cidr, class);
    }
    return allow;
}

static bool first_match(const struct address_range *ranges, size_t count, const struct endpoint *to)
{
    for (size_t i = 0; i < count; i++) {
        if (to->port >= ranges[i].first_port && to->port <= ranges[i].last_port &&
            cidr_contains(&ranges[i].cidr, &to->addr))
            return ranges[i].allow;
    }
    return false;
}

/* Whatever a name's rule allows, the kernel must give to the worker. */
static void the_kernels_list_holds_the_udp_of_names(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct sample rules[RULES];
        struct policy *policy =
            make_policy(rules, patterns, COUNT_OF(patterns), "udp://", "enforce");
        struct connection_facts facts = {.policy = policy, .name = ""};
        struct address_range *ranges;
        size_t count;
        assert_int_equal(policy_address_ranges(policy, PROTOCOL_UDP, facts.own, &ranges, &count),
                         0);
        assert_true(count == 0 || policy_relays_udp(policy, facts.own));
        for (size_t i = 0; i < COUNT_OF(hosts); i++) {
            facts.resolved = hosts[i];
            facts.destination =
                (struct endpoint){address(pick(2) ? "192.0.2.1" : "2001:db8::1"), 1 + pick(PORTS)};
            bool allow = naive_name(rules, hosts[i], facts.destination.port, true);
            assert_int_equal(connection_judge_datagram(&facts).verdict.allow, allow);
            assert_true(!allow || first_match(ranges, count, &facts.destination));
        }
        free(ranges);
        policy_unref(policy);
    }
}

static void check_addresses(const struct policy *policy, const struct sample *rules)
{
    const char *probes =
        "10.0.0.1 10.0.5.7 10.128.0.1 127.0.0.1 127.9.0.1 192.0.2.1 192.0.2.9 "
        "0.0.0.0 169.254.169.254 168.63.129.16 :: ::1 fd00::1 2001:db8::1 "
        "::ffff:192.0.2.1 64:ff9b::10.0.0.1 64:ff9b::192.0.2.9 2002:7f00:1:: "
        "2002:c000:201:: 2001::1 ::192.0.2.1 198.51.100.7 2001:db8:5::7 "
        "64:ff9b::198.51.100.7 2001:db8:6400::10.0.5.7 2001:db8:6400::192.0.2.1 "
        "2001:db8:6400:a00:5:700:: 2001:db8:6400:0:c0:2:900:0 2001:db8:6400:c0:0:201::";
    struct cidr links[] = {{address("198.51.100.0"), 24}, {address("2001:db8:5::"), 64}};
    struct cidr nat64 = {address("2001:db8:6400::"), (uint16_t[]){40, 48, 56, 64, 96}[pick(5)]};
    struct addr self = address("192.0.2.9");
    struct own_network own = {{&self, 1}, {links, COUNT_OF(links)}, {&nat64, 1}};
    struct address_range *ranges;
    size_t count;
    assert_int_equal(policy_address_ranges(policy, PROTOCOL_UDP, own, &ranges, &count), 0);
    struct address_range *routed;
    size_t routed_count;
    assert_int_equal(policy_guest_ranges(policy, own, &routed, &routed_count), 0);
    for (size_t i = 0; i < routed_count; i++)
        if (routed[i].is_local)
            routed[i] = (struct address_range){{self, 32}, 1, UINT16_MAX, false, false};
    char *copy = strdup(probes), *rest = copy;
    for (const char *text; (text = strsep(&rest, " "));) {
        struct endpoint to = {address(text), 1 + pick(PORTS)};
        bool allow = naive_udp(rules, &to, own, policy_mode(policy) == POLICY_OBSERVE);
        assert_int_equal(policy_judge_address(policy, PROTOCOL_UDP, &to, own).allow, allow);
        assert_int_equal(first_match(ranges, count, &to), allow);
        assert_int_equal(first_match(routed, routed_count, &to), allow);
    }
    free(routed);
    free(copy);
    free(ranges);
}

static void addresses_and_the_kernels_list_agree_with_the_reference(void **state)
{
    (void)state;
    const char *cidrs[] = {"0.0.0.0/0",  "10.0.0.0/9",   "10.0.5.7",  "127.0.0.0/16",
                           "64.0.0.0/2", "192.0.2.0/24", "192.0.2.9", "168.63.129.16",
                           "[::]/0",     "[::1]",        "2000::/3",  "[64:ff9b::/96]"};
    for (int round = 0; round < 4 * ROUNDS; round++) {
        struct sample rules[RULES];
        struct policy *policy =
            make_policy(rules, cidrs, COUNT_OF(cidrs), "udp://", pick(3) ? "enforce" : "observe");
        check_addresses(policy, rules);
        policy_unref(policy);
    }
}

static void a_damaged_policy_parses_or_is_refused_with_its_place(void **state)
{
    (void)state;
    static const char clean[] = "version: 1\ninclude: [github]\nallow:\n- https://a.test:8/\n"
                                "- '[2001:db8::/32]:1-9'\n- host: b.test\n  ports: [1]\n"
                                "  addresses: [10.0.0.0/8]\ndeny: ['*.c.test']\n";
    static const char noise[] = "[]{}:/*&!-.,'\"\n\t #0\x1b\xc2\xa0";
    for (int round = 0; round < 10 * ROUNDS; round++) {
        char text[sizeof clean];
        memcpy(text, clean, sizeof clean);
        for (unsigned i = pick(3); i < 3; i++)
            text[pick(sizeof clean - 1)] = noise[pick(sizeof noise - 1)];
        const char *files[] = {"main.yaml", text, NULL};
        struct policy_input input = {.path = files[0], .read = on_fixture_read, .context = files};
        struct policy *policy;
        struct buf error = {0};
        if (policy_parse(&policy, &input, &error) < 0)
            assert_int_equal(strncmp(buf_text(&error), "main.yaml:", 10), 0);
        assert_null(strpbrk(buf_text(&error), "\x1b\n\xc2"));
        policy_unref(policy);
        buf_free(&error);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_lookups_agree_with_the_reference),
        cmocka_unit_test(patterns_that_share_a_name_overlap),
        cmocka_unit_test(the_kernels_list_holds_the_udp_of_names),
        cmocka_unit_test(addresses_and_the_kernels_list_agree_with_the_reference),
        cmocka_unit_test(a_damaged_policy_parses_or_is_refused_with_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
