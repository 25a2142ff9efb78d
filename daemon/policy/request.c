/* The verdict on one request, and whether requests are read at all. */
#include <errno.h>
#include <string.h>

#include "policy/model.h"
#include "wire/query.h"

enum {
    PARAMETER_NAME_SIZE = 256
};

/* Headers and query parameters by which some framework replaces the method or the path. */
static const char *const overrides[] = {
    "_method",
    "_httpmethod",
    "http-method-override",
    "x-envoy-original-path",
    "x-forwarded-method",
    "x-forwarded-path",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-method",
    "x-original-uri",
    "x-original-url",
    "x-override-url",
    "x-rewrite-url",
};

bool policy_is_override(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        if (http_names_alike(name, overrides[i]))
            return true;
    }
    return false;
}

/* PHP also drops a name's leading spaces, and ends it at a bracket or a NUL. */
static bool is_override_parameter(const char *text, size_t size)
{
    while (size > 0 && (text[0] == '+' || (size >= 3 && memcmp(text, "%20", 3) == 0))) {
        size_t space = text[0] == '+' ? 1 : 3;
        text += space;
        size -= space;
    }
    char name[PARAMETER_NAME_SIZE];
    size = size < sizeof name ? size : sizeof name - 1;
    memcpy(name, text, size);
    name[percent_decode(name, percent_decode(name, size))] = '\0';
    name[strcspn(name, "=[")] = '\0';
    return policy_is_override(name);
}

static bool query_overrides(struct reader query)
{
    for (size_t start = 0, at = 0; at <= query.size; at++) {
        if (at < query.size && query.data[at] != '&' && query.data[at] != ';')
            continue;
        if (is_override_parameter((const char *)query.data + start, at - start))
            return true;
        start = at + 1;
    }
    return false;
}

/* What could make the origin do more than the method and the path say, or NULL. */
static const char *find_override(const struct http_head *request)
{
    for (struct http_field field = {0}; http_fields_next(&request->fields, &field);) {
        if (policy_is_override(field.name))
            return "a header overrides the method or the path";
    }
    if (query_overrides(query_of(request)))
        return "a query parameter overrides the method or the path";
    if (request->has_body &&
        (strcasecmp(request->method, "GET") == 0 || strcasecmp(request->method, "HEAD") == 0))
        return "a GET or HEAD may not carry a body";
    return NULL;
}

bool policy_request_is_irregular(const struct http_head *request)
{
    return request->upgrade[0] || find_override(request);
}

bool policy_path_is_irregular(const char *path)
{
    struct path readings = {0};
    const char *fault;
    int error = path_read(&readings, path, strlen(path), false, &fault);
    path_free(&readings);
    return error < 0;
}

static const struct span *allow_span(const struct policy *policy, const char *host, uint16_t port)
{
    return target_span(index_allowed_name(&policy->indexes, host), port);
}

static bool span_restricts(const struct span *span, enum protocol protocol)
{
    const struct rule *rule;
    for (unsigned at = 0; (rule = span_next_rule(span, protocol, &at));) {
        if (request_terms_restrict(&rule->requests))
            return true;
    }
    return false;
}

/* The first rule that matches, or else the nearest: one that lists the path, or has the method. */
static struct verdict match(const struct span *span, enum protocol protocol, const char *method,
                            const struct path *path)
{
    const struct rule *rule, *by_path = NULL, *by_method = NULL;
    for (unsigned at = 0; (rule = span_next_rule(span, protocol, &at));) {
        bool has_method = request_terms_match_method(&rule->requests, method);
        bool has_path = request_terms_match_path(&rule->requests, path);
        if (has_method && has_path)
            return (struct verdict){true, REASON_NONE, rule};
        if (!by_path && has_path && rule->requests.path_count > 0)
            by_path = rule;
        if (!by_method && has_method)
            by_method = rule;
    }
    if (by_method && !by_path)
        return (struct verdict){false, REASON_PATH_NOT_ALLOWED, by_method};
    return (struct verdict){false, REASON_METHOD_NOT_ALLOWED,
                            by_path ? by_path : span_rule(span, protocol)};
}

/*
 * A rule that asks, has limits or judges bodies, which comes before `matched` and which the request
 * escapes only by the spelling of its path; or NULL. `matched` is NULL for a request that is only
 * observed.
 */
static const struct rule *find_evaded(const struct span *span, enum protocol protocol,
                                      const struct rule *matched, const char *method,
                                      const struct path *path)
{
    const struct rule *rule;
    for (unsigned at = 0; (rule = span_next_rule(span, protocol, &at)) != matched;) {
        bool stricter = rule->requests.body || (rule_asks(rule) && !rule_asks(matched)) ||
                        (rule->limits && !(matched && rule_same_limits(rule, matched)));
        if (stricter && request_terms_resemble(&rule->requests, method, path))
            return rule;
    }
    return NULL;
}

static struct verdict judge_restricted(const struct span *span, enum protocol protocol,
                                       const struct http_head *request, bool observe,
                                       const char **detail)
{
    struct reader target = path_of(request);
    struct path path = {0};
    int result = path_read(&path, (const char *)target.data, target.size, false, detail);
    struct verdict verdict = {false, result == -ENOMEM ? REASON_LIMIT : REASON_PATH_NOT_ALLOWED,
                              span_rule(span, protocol)};
    if (result == 0)
        verdict = match(span, protocol, request->method, &path);
    const struct rule *evaded = NULL;
    if (result == 0 && (verdict.allow || observe))
        evaded = find_evaded(span, protocol, verdict.allow ? verdict.rule : NULL, request->method,
                             &path);
    path_free(&path);
    if (evaded) {
        *detail = evaded->requests.body
                      ? "the path is another spelling of one whose requests are read"
                      : "the path is another spelling of one that has `ask` or `limits`";
        return (struct verdict){false, REASON_PATH_NOT_ALLOWED, evaded};
    }
    if (result < 0 || (!verdict.allow && !observe))
        return verdict;

    *detail = find_override(request);
    if (!*detail && request->upgrade[0] &&
        !(verdict.allow && verdict.rule->requests.upgrade == CHOICE_YES))
        *detail = "an upgrade needs a rule with `upgrade: true`";
    if (*detail)
        return (struct verdict){false, REASON_METHOD_NOT_ALLOWED, verdict.rule};
    return verdict.allow ? verdict : (struct verdict){true, REASON_OBSERVED, NULL};
}

/* CONNECT would make a tunnel of an allowed host. TRACE, or IIS's TRACK, reflects a credential. */
static const char *const barred_methods[] = {"CONNECT", "TRACE", "TRACK"};

bool policy_method_is_barred(const char *method)
{
    for (size_t i = 0; i < COUNT_OF(barred_methods); i++) {
        if (strcasecmp(method, barred_methods[i]) == 0)
            return true;
    }
    return false;
}

/* Servers differ in which part of a list they take. */
static bool asks_for_barred_method(struct http_field field)
{
    if (!strcasestr(field.name, "method") || !policy_is_override(field.name))
        return false;
    for (size_t i = 0; i < COUNT_OF(barred_methods); i++) {
        if (strcasestr(field.value, barred_methods[i]))
            return true;
    }
    return false;
}

const char *policy_bars_request(const struct http_head *request)
{
    bool barred = policy_method_is_barred(request->method);
    for (struct http_field field = {0}; !barred && http_fields_next(&request->fields, &field);)
        barred = asks_for_barred_method(field);
    return barred ? "TRACE and CONNECT are never forwarded" : NULL;
}

static bool has_key(const struct policy *policy, const char *host, const struct http_head *request)
{
    struct buf name = {0};
    bool found = policy_find_client_key(policy, host, request, &name);
    buf_free(&name);
    return found;
}

struct verdict policy_judge_request(const struct policy *policy, const char *host, uint16_t port,
                                    enum protocol protocol, const struct http_head *request,
                                    const char **detail)
{
    *detail = NULL;
    struct verdict verdict = policy_judge_name(policy, host, port, protocol, false);
    /* An address rule may yet allow what no rule for the name does. */
    if ((verdict.allow || verdict.reason == REASON_NOT_ALLOWED) && has_key(policy, host, request))
        return (struct verdict){false, REASON_KEY_IN_QUERY, verdict.rule};
    if (!verdict.allow)
        return verdict;
    if ((*detail = policy_bars_request(request)))
        return (struct verdict){false, REASON_METHOD_NOT_ALLOWED, verdict.rule};
    const struct span *span = allow_span(policy, host, port);
    if (!span_restricts(span, protocol))
        return verdict;
    return judge_restricted(span, protocol, request, policy->mode == POLICY_OBSERVE, detail);
}

void policy_describe_requests(struct buf *out, const struct policy *policy, const char *host,
                              uint16_t port, enum protocol protocol)
{
    const struct span *span = allow_span(policy, host, port);
    const char *separator = "";
    const struct rule *rule;
    for (unsigned at = 0; (rule = span_next_rule(span, protocol, &at)); separator = "; ") {
        buf_append_text(out, separator);
        request_terms_describe(out, &rule->requests);
    }
}

bool policy_governs_requests(const struct policy *policy, const char *host, uint16_t port,
                             enum protocol protocol)
{
    const struct span *span = allow_span(policy, host, port);
    return span_has_request_terms(span, protocol) ||
           (protocol == PROTOCOL_TLS && span_takes_credentials(span) &&
            policy_has_credential(policy, host));
}

bool policy_has_request_rules(const struct policy *policy, const char *host)
{
    const struct target *target = index_allowed_name(&policy->indexes, host);
    for (size_t i = 0; target && i < target->span_count; i++) {
        if (span_has_request_terms(&target->spans[i], PROTOCOL_TLS) ||
            span_has_request_terms(&target->spans[i], PROTOCOL_HTTP))
            return true;
        for (unsigned at = 0; at < target->spans[i].rule_count; at++) {
            if (target->spans[i].rules[at]->limits)
                return true;
        }
    }
    return false;
}

bool policy_inspects(const struct policy *policy, const char *host, uint16_t port)
{
    return policy->inspects && policy_governs_requests(policy, host, port, PROTOCOL_TLS);
}

bool policy_inspects_any(const struct policy *policy)
{
    return policy->inspects;
}
