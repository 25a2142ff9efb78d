/*
 * The input is parted by NULs: a target, a path pattern, an --allow rule, the main file, and the
 * text of every file that it includes. No path is opened.
 */
#include <errno.h>

#include "policy/path.h"
#include "policy/policy.h"
#include "policy/report.h"
#include "tests/fuzz/fuzz.h"

static const struct addr own_address = {AF_INET, {192, 0, 2, 1}};
static const struct own_network own = {.addresses = {&own_address, 1}};

static int on_read(void *context, const char *path, struct buf *text)
{
    struct reader rest = *(const struct reader *)context;
    struct reader main = take_until(&rest, '\0');
    struct reader file = strcmp(path, "main.yaml") == 0 ? main : rest;
    buf_append(text, file.data, file.size);
    return file.size > 0 ? 0 : -ENOENT;
}

static struct policy *parse(struct policy_input input)
{
    struct policy *policy = NULL;
    struct buf error = {0};
    int result = policy_parse(&policy, &input, &error);
    check_explained(result, &error);
    return result == 0 ? policy : NULL;
}

/* The kernel's list says what the judge does. */
static void check_address(const struct policy *policy, enum protocol protocol,
                          const struct endpoint *destination)
{
    struct address_range *ranges;
    size_t count, at = 0;
    int error = policy_address_ranges(policy, protocol, own, &ranges, &count);
    assert(error == 0);
    while (at < count && !(cidr_contains(&ranges[at].cidr, &destination->addr) &&
                           destination->port >= ranges[at].first_port &&
                           destination->port <= ranges[at].last_port))
        at++;
    bool listed = at < count && ranges[at].allow;
    /* What a udp://NAME rule adds to the list is judged again by the worker. */
    assert(listed == policy_judge_address(policy, protocol, destination, own).allow ||
           (listed && protocol == PROTOCOL_UDP && policy_relays_udp(policy, own)));
    free(ranges);
}

/* Each step towards an origin is allowed only if the one before it is. */
static void check_name(const struct policy *policy, const struct policy_target *target,
                       const struct http_head *request)
{
    if (target->protocol == PROTOCOL_DNS)
        return;
    const char *host = target->host, *detail;
    uint16_t port = target->destination.port;
    struct verdict name = policy_judge_name(policy, host, port, target->protocol, false);
    assert(name.allow ? name.rule || policy_mode(policy) == POLICY_OBSERVE : name.reason);
    assert(name.allow || !policy_judge_name(policy, host, port, target->protocol, true).allow);
    assert(!name.allow || policy_judge_lookup(policy, host).allow);
    assert(!name.allow || policy_mode(policy) != POLICY_CLOSED);
    if (target->protocol == PROTOCOL_TCP || target->protocol == PROTOCOL_UDP)
        return;

    struct verdict verdict =
        policy_judge_request(policy, host, port, target->protocol, request, &detail);
    assert(name.allow || !verdict.allow);
    if (!policy_governs_requests(policy, host, port, target->protocol))
        assert(verdict.allow == name.allow && !rule_asks(verdict.rule));
    struct buf text = {0};
    policy_describe_requests(&text, policy, host, port, target->protocol);
    assert(is_printable(buf_data(&text), buf_size(&text), ""));
    buf_free(&text);
}

static bool allows(const struct policy *policy, const struct policy_target *target)
{
    if (target->protocol == PROTOCOL_DNS)
        return policy_judge_lookup(policy, target->host).allow;
    if (!target->host[0])
        return policy_judge_address(policy, target->protocol, &target->destination, own).allow;
    return policy_judge_name(policy, target->host, target->destination.port, target->protocol,
                             false)
        .allow;
}

/* The rule that a denial suggests for a name does allow it. */
static void check_suggestion(const struct policy_target *target)
{
    struct buf rule = {0};
    policy_suggest(&rule, target->host, &target->destination, target->protocol);
    struct policy *policy =
        parse((struct policy_input){.allow = (const char *[]){buf_text(&rule)}, .allow_count = 1});
    assert(policy && allows(policy, target));
    policy_unref(policy);
    buf_free(&rule);
}

/* A grant that is admitted takes nothing away. */
static void check_grant(struct policy *policy, const char *rule, const struct policy_target *target)
{
    struct buf error = {0}, rules = {0};
    struct policy *grant, *granted = NULL;
    buf_append(&rules, rule, strlen(rule) + 1);
    int result = policy_parse_grant(&grant, rule, &error);
    if (result == 0)
        result = policy_admit_grant(policy, grant, false, &error);
    if (result == 0)
        result = policy_grant(&granted, policy, &rules, &error);
    check_explained(result, &error);
    policy_unref(grant);
    buf_free(&rules);
    if (!granted)
        return;
    assert(!allows(policy, target) || allows(granted, target));
    policy_unref(granted);
}

static void check_policy(struct reader files, const char *rule, const struct policy_target *target,
                         const struct http_head *request)
{
    struct policy_input input = {.path = "main.yaml", .read = on_read, .context = &files};
    struct policy *policy = parse(input);
    if (!policy)
        return;
    struct buf why = {0};
    check_explained(policy_is_wide(policy, &why) ? -1 : 0, &why);
    if (target->host[0])
        check_name(policy, target, request);
    else
        check_address(policy, target->protocol, &target->destination);
    if (rule[0])
        check_grant(policy, rule, target);
    policy_unref(policy);
}

static void check_pattern(const char *text, struct buf *request_target)
{
    struct path pattern = {0}, again = {0}, path = {0};
    struct buf cause = {0}, formatted = {0};
    const char *fault, *target = buf_text(request_target);
    bool valid = pattern_parse(&pattern, text, &cause) == 0;
    if (valid) {
        pattern_format(&formatted, &pattern);
        assert(is_printable(buf_data(&formatted), buf_size(&formatted), ""));
        assert(pattern_matches(&pattern, &pattern));
    }
    if (valid && pattern_parse(&again, buf_text(&formatted), &cause) == 0)
        assert(strcmp(again.readings[PATH_LITERAL], pattern.readings[PATH_LITERAL]) == 0);
    if (valid && path_read(&path, target, strcspn(target, "?"), false, &fault) == 0) {
        assert(!pattern_matches(&pattern, &path) || pattern_resembles(&pattern, &path));
        for (size_t i = 0; i < PATH_READINGS; i++)
            assert(!strstr(path.readings[i], "/../") && !strchr(path.readings[i], '\\'));
    }
    path_free(&pattern);
    path_free(&again);
    path_free(&path);
    buf_free(&cause);
    buf_free(&formatted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size);
    char *url = take_string(&input, '\0');
    char *pattern = take_string(&input, '\0');
    char *rule = take_string(&input, '\0');

    struct http_head request = {.method = "GET"};
    policy_request_target(&request.target, url);
    check_pattern(pattern, &request.target);

    struct policy_target target;
    struct buf error = {0};
    int result = policy_parse_target(&target, url, &error);
    check_explained(result, &error);
    if (result < 0) {
        target = (struct policy_target){"example.com", {.port = 443}, PROTOCOL_TLS};
    } else if (target.host[0]) {
        assert(is_canonical(target.host));
        check_suggestion(&target);
    }
    check_policy(input, rule, &target, &request);

    http_head_free(&request);
    free(url);
    free(pattern);
    free(rule);
    return 0;
}
