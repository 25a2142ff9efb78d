/*
 * A grant may only add. But a rule for a host takes the place of a wildcard's rules and of an
 * include's, so each grant is checked before it is laid over a policy.
 */
#include <string.h>

#include "policy/model.h"

static bool overlaps(const struct rule *grant, const struct span *span)
{
    for (size_t i = 0; i < grant->port_count; i++)
        if (grant->ports[i].first <= span->last && grant->ports[i].last >= span->first)
            return true;
    return false;
}

static bool covers(const struct rule *grant, const struct span *span)
{
    for (size_t i = 0; i < grant->port_count; i++)
        if (grant->ports[i].first <= span->first && grant->ports[i].last >= span->last)
            return true;
    return false;
}

static bool has_restrictions(const struct rule *rule)
{
    return rule->terms || rule->requests.digest || rule->limits;
}

static int check_rule(const struct rule *grant, const struct span *span, const struct rule *rule,
                      struct buf *cause)
{
    bool shared = overlaps(grant, span);
    if (shared && has_restrictions(rule))
        return refuse(cause, "%s would lift the restrictions of %s; edit the policy instead",
                      grant->source, rule->source);
    if (shared && has_restrictions(grant) && (grant->protocols & rule->protocols))
        return refuse(cause, "%s would restrict what %s allows; edit the policy instead",
                      grant->source, rule->source);
    /* Every rule for a name lets it be looked up. */
    if (!grant->host || (rule_is_lookup(rule) && !has_restrictions(rule)))
        return 0;
    bool same_host = strcmp(grant->host, rule->host) == 0;
    bool replaced = !same_host || (shared && rule->included);
    bool repeated = (same_host || covers(grant, span)) && !(rule->protocols & ~grant->protocols);
    if (replaced && !repeated)
        return refuse(cause,
                      "%s would take the place of %s, and end what that allows on port %u; edit "
                      "the policy instead",
                      grant->source, rule->source, span->first);
    return 0;
}

static int check_target(const struct rule *grant, const struct target *target, struct buf *cause)
{
    int result = 0;
    for (size_t at = 0; target && at < target->span_count; at++)
        for (unsigned i = 0; result == 0 && i < target->spans[at].rule_count; i++)
            result = check_rule(grant, &target->spans[at], target->spans[at].rules[i], cause);
    return result;
}

/*
 * The grant takes names from the most specific pattern that covers all of it, and from each pattern
 * between the two that has some of its names. Only one with an inner `*` can have just some.
 */
static int check_name(const struct policy *policy, const struct rule *grant, struct buf *cause)
{
    const struct target *cover = index_allowed_name(&policy->indexes, grant->host);
    int result = check_target(grant, cover, cause);
    if (rule_names_one_host(grant))
        return result;
    size_t shortest = cover ? strlen(wildcard_tail(cover->rule->host)) : 0;
    size_t longest = strlen(wildcard_tail(grant->host));
    /* With equal tails, an inner `*` is the more specific. */
    size_t limit = longest + (wildcard_inner(grant->host) != NULL);
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; result == 0 && (rule = policy_next_rule(policy, &walk));) {
        if (rule->deny || !rule->host || !wildcard_inner(rule->host))
            continue;
        size_t tail = strlen(wildcard_tail(rule->host));
        if (tail >= shortest && tail < limit && wildcard_overlap(rule->host, grant->host))
            result = check_target(grant, index_target(&policy->indexes, rule), cause);
    }
    return result;
}

static int check(const struct policy *policy, const struct rule *grant, struct buf *cause)
{
    if (rule_opts_out(grant) && policy->inspects)
        return refuse(cause, "%s could open a way round an inspected host; edit the policy instead",
                      grant->source);
    if (grant->host)
        return check_name(policy, grant, cause);
    size_t cursor = 0;
    int result = 0;
    const struct target *target;
    while (result == 0 &&
           (target = index_next_range(&policy->indexes, SIDE_ALLOW, &grant->cidr.addr, &cursor)))
        if (target->rule->cidr.bits <= grant->cidr.bits)
            result = check_target(grant, target, cause);
    return result;
}

int policy_parse_grant(struct policy **grant, const char *rule, struct buf *error)
{
    struct buf rules = {0};
    buf_append(&rules, rule, strlen(rule) + 1);
    int result = policy_grant(grant, NULL, &rules, error);
    buf_free(&rules);
    return result;
}

int policy_admit_grant(const struct policy *policy, const struct policy *grant, bool gains_trust,
                       struct buf *error)
{
    struct buf cause = {0};
    const struct rule *rule = policy_next_rule(grant, &(struct rule_walk){0});
    int result = check(policy, rule, &cause);
    if (result == 0 && grant->inspects && !policy->inspects && !gains_trust)
        result = refuse(&cause,
                        "%s needs inspection, and the policy inspects no host, so its "
                        "sandbox may trust no CA; edit the policy instead",
                        rule->source);
    text_escape(error, buf_data(&cause), buf_size(&cause));
    buf_free(&cause);
    return result;
}
