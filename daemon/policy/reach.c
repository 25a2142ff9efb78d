/* What each rule reaches, and whether that is as good as everything. */
#include <errno.h>
#include <string.h>

#include "policy/model.h"
#include "policy/report.h"

struct survey {
    const struct policy *policy;
    const struct target *target;
    struct reach reach;
    struct port_range run; /* not yet in `reach.ports`; empty while `first` is zero */
    bool takes_credentials;
};

/* The denied targets that cover all of the rule's names or addresses, most specific first. */
static const struct target *next_denial(const struct policy *policy, const struct rule *rule,
                                        size_t *cursor)
{
    if (rule->host)
        return index_next_name(&policy->indexes, SIDE_DENY, rule->host, cursor);
    if (*cursor == 0)
        *cursor = addr_size(&rule->cidr.addr) * 8 - rule->cidr.bits;
    return index_next_range(&policy->indexes, SIDE_DENY, &rule->cidr.addr, cursor);
}

/* The protocols that are denied at `ports->first`. Cuts `ports` short where that may change. */
static unsigned denied_protocols(const struct survey *survey, struct port_range *ports)
{
    const struct rule *rule = survey->reach.rule;
    if (rule_is_lookup(rule))
        return policy_judge_lookup(survey->policy, rule->host).reason == REASON_DENIED
                   ? rule->protocols
                   : 0;
    unsigned denied = 0;
    const struct target *target;
    for (size_t at = 0; !rule->deny && (target = next_denial(survey->policy, rule, &at));) {
        const struct span *span = target_span(target, ports->first);
        if (!span && ports->first > target->spans[0].first)
            continue;
        uint16_t last = span ? span->last : (uint16_t)(target->spans[0].first - 1);
        ports->last = last < ports->last ? last : ports->last;
        for (unsigned i = 0; span && i < span->rule_count; i++)
            denied |= span->rules[i]->protocols;
    }
    /* As in judge.c, a name that is denied for TCP is denied for UDP. */
    if (rule->host && (denied & PROTOCOL_BIT(PROTOCOL_TCP)))
        denied |= PROTOCOL_BIT(PROTOCOL_UDP);
    return denied;
}

/* The protocols for which the span holds the rule, and no equal one comes first. */
static unsigned protocols_in_force(const struct span *span, const struct rule *rule)
{
    unsigned protocols = rule->protocols;
    for (unsigned i = 0; i < span->rule_count; i++) {
        if (span->rules[i] == rule)
            return protocols;
        if (same_text(span->rules[i]->requests.digest, rule->requests.digest))
            protocols &= ~span->rules[i]->protocols;
    }
    return 0;
}

static void end_run(struct survey *survey)
{
    if (survey->run.first)
        buf_append(&survey->reach.ports, &survey->run, sizeof survey->run);
}

static void add_ports(struct survey *survey, struct port_range ports)
{
    if (survey->run.first && survey->run.last + 1 == ports.first) {
        survey->run.last = ports.last;
        return;
    }
    end_run(survey);
    survey->run = ports;
}

static bool is_sibling(const struct survey *survey, const struct rule *rule, uint16_t port)
{
    struct sibling_query query = {rule, rule->host, rule->host, port};
    return policy_find_sibling(survey->policy, &query) != NULL;
}

static void add_protocols(struct survey *survey, const struct span *span, struct port_range ports,
                          unsigned protocols)
{
    struct reach *reach = &survey->reach;
    const struct rule *stream = span_rule(span, PROTOCOL_TCP);
    reach->protocols |= protocols;
    if (!reach->rule->host || (protocols & PROTOCOLS_DATAGRAM)) {
        reach->inspected = false;
    } else if (stream) {
        reach->inspected &= ports.first == ports.last && is_sibling(survey, stream, ports.first);
    } else if ((protocols & PROTOCOL_BIT(PROTOCOL_TLS)) && !reach->rule->deny) {
        /* A credential under a wildcard has only its own host inspected. */
        survey->takes_credentials = true;
        reach->inspected &= span_has_request_terms(span, PROTOCOL_TLS) ||
                            policy_has_credential(survey->policy, reach->rule->host) ||
                            is_sibling(survey, reach->rule, ports.first);
    }
}

static void survey_span(struct survey *survey, const struct span *span)
{
    unsigned in_force = protocols_in_force(span, survey->reach.rule);
    for (unsigned port = span->first; in_force && port <= span->last;) {
        struct port_range ports = {(uint16_t)port, span->last};
        unsigned protocols = in_force & ~denied_protocols(survey, &ports);
        if (protocols) {
            add_ports(survey, ports);
            add_protocols(survey, span, ports, protocols);
        }
        port = ports.last + 1U;
    }
}

static void survey_spans(struct survey *survey)
{
    const struct rule *rule = survey->reach.rule;
    struct port_range all = rule->ports[0];
    for (size_t i = 1; i < rule->port_count; i++) {
        all.first = rule->ports[i].first < all.first ? rule->ports[i].first : all.first;
        all.last = rule->ports[i].last > all.last ? rule->ports[i].last : all.last;
    }
    const struct span *last = target_span(survey->target, all.last);
    for (const struct span *span = target_span(survey->target, all.first); span <= last; span++)
        survey_span(survey, span);
    end_run(survey);
}

static void add_credentials(struct survey *survey)
{
    const struct policy *policy = survey->policy;
    const char *host = survey->reach.rule->host;
    const struct credential *credential;
    for (size_t at = 0;
         (credential = policy_next_credential(policy, strchr(host, '*') ? NULL : host, &at));) {
        if (credential->host[0] == '*'
                ? wildcard_overlap(host, credential->host)
                : index_allowed_name(&policy->indexes, credential->host) == survey->target &&
                      policy_judge_lookup(policy, credential->host).allow)
            buf_append(&survey->reach.credentials, (const void *)&credential, sizeof(void *));
    }
}

/* Only GET and HEAD are kept from having a body. */
static bool takes_writes(const struct request_terms *terms)
{
    if (terms->body_kind == BODY_GIT || terms->body_kind == BODY_GRAPHQL)
        return json_array_size(json_object_get(terms->body, "push")) > 0 ||
               json_array_size(json_object_get(terms->body, "mutations")) > 0;
    size_t reads = 0;
    for (size_t i = 0; i < terms->method_count; i++)
        reads += strcmp(terms->methods[i], "GET") == 0 || strcmp(terms->methods[i], "HEAD") == 0;
    return reads == 0 || reads < terms->method_count || terms->upgrade == CHOICE_YES;
}

static int visit_rule(const struct policy *policy, const struct rule *rule, reach_visitor *visit,
                      void *context)
{
    struct survey survey = {
        .policy = policy,
        .target = index_target(&policy->indexes, rule),
        .reach = {.rule = rule, .inspected = true},
    };
    struct reach *reach = &survey.reach;
    reach->writes =
        (takes_writes(&rule->requests) && !rule_is_lookup(rule)) || policy->mode == POLICY_OBSERVE;
    survey_spans(&survey);
    if (survey.takes_credentials)
        add_credentials(&survey);

    int result = reach->ports.failed || reach->credentials.failed ? -ENOMEM : 0;
    if (result == 0 && reach->protocols)
        result = visit(reach, context);
    buf_free(&reach->ports);
    buf_free(&reach->credentials);
    return result;
}

int policy_each_reach(const struct policy *policy, reach_visitor *visit, void *context)
{
    int result = 0;
    struct rule_walk walk = {0};
    for (const struct rule *rule; result == 0 && (rule = policy_next_rule(policy, &walk));) {
        if (policy->mode != POLICY_CLOSED)
            result = visit_rule(policy, rule, visit, context);
    }
    return result;
}

/* Two halves make a /0, and 2000::/3 is all of public IPv6. */
enum {
    WIDE_MAX_BITS = 3
};

bool rule_is_wide(const struct rule *rule)
{
    return !rule->deny &&
           (rule->host ? strcmp(rule->host, "*") == 0 : rule->cidr.bits <= WIDE_MAX_BITS);
}

bool policy_is_wide(const struct policy *policy, struct buf *why)
{
    if (policy->mode == POLICY_CLOSED)
        return false;
    if (policy->mode == POLICY_OBSERVE) {
        buf_append_text(why, "observe mode allows whatever no rule covers");
        return true;
    }
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (!rule_is_wide(rule))
            continue;
        text_escape(why, rule->source, strlen(rule->source));
        const char *range = rule->cidr.bits ? "much of the internet" : "any address";
        buf_printf(why, " allows %s", rule->host ? "any name" : range);
        return true;
    }
    return false;
}
