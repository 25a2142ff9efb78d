/* Every verdict takes the same steps: mode closed, deny rules, allow rules, mode observe. */
#include "policy/guard.h"
#include "policy/localhost.h"
#include "policy/model.h"

static const enum protocol stream_protocols[] = {PROTOCOL_TLS, PROTOCOL_HTTP, PROTOCOL_TCP};

static struct verdict allowed(const struct rule *rule)
{
    return (struct verdict){true, rule ? REASON_NONE : REASON_OBSERVED, rule};
}

static struct verdict denied(enum reason reason, const struct rule *rule)
{
    return (struct verdict){false, reason, rule};
}

/* A deny rule, and the last port up to which it is known to hold. */
struct denial {
    const struct rule *rule;
    uint16_t last_port;
};

static struct denial denial_in(const struct target *target, uint16_t port, enum protocol protocol)
{
    const struct span *span = target_span(target, port);
    return (struct denial){span_rule(span, protocol), span ? span->last : 0};
}

static struct denial name_denial(const struct policy *policy, const char *host, uint16_t port,
                                 enum protocol protocol)
{
    struct denial denial = {0};
    const struct target *target;
    for (size_t at = 0;
         !denial.rule && (target = index_next_name(&policy->indexes, SIDE_DENY, host, &at));)
        denial = denial_in(target, port, protocol);
    return denial;
}

/* A denied IPv4 address is denied in its IPv6 forms too, and `localhost` at its addresses. */
static struct denial address_denial(const struct policy *policy, const struct addr *address,
                                    uint16_t port, enum protocol protocol)
{
    static const struct rule localhost = {.deny = true, .host = LOCALHOST};
    struct addr forms[2] = {*address};
    size_t count = guard_embedded(address, &forms[1]) ? 2 : 1;
    struct denial denial = {0};
    for (size_t i = 0; i < count; i++) {
        const struct target *target;
        size_t at = 0;
        while (!denial.rule &&
               (target = index_next_range(&policy->indexes, SIDE_DENY, &forms[i], &at)))
            denial = denial_in(target, port, protocol);
    }
    if (!denial.rule && addr_list_has(localhost_addresses, address))
        denial = denial_in(index_target(&policy->indexes, &localhost), port, protocol);
    return denial;
}

/* One of the deny rules that together cover all of `span`, or NULL. `address` may be NULL. */
static const struct rule *span_denial(const struct policy *policy, const char *host,
                                      const struct addr *address, const struct span *span,
                                      enum protocol protocol)
{
    struct denial denial = {0};
    for (unsigned port = span->first; port <= span->last; port = denial.last_port + 1U) {
        denial = name_denial(policy, host, (uint16_t)port, protocol);
        if (!denial.rule && address)
            denial = address_denial(policy, address, (uint16_t)port, PROTOCOL_TCP);
        if (!denial.rule)
            break;
    }
    return denial.rule;
}

static bool rule_permits(const struct rule *rule, const struct addr *address,
                         enum address_class class)
{
    if (rule && rule->host && rule->address_count == 0 && localhost_covers(rule->host))
        return addr_list_has(localhost_addresses, address);
    if (!rule || rule->address_count == 0)
        return class == ADDRESS_PUBLIC;
    for (size_t i = 0; i < rule->address_count; i++) {
        const struct cidr *cidr = &rule->addresses[i];
        if (cidr_contains(cidr, address) && guard_accepts(cidr, class))
            return true;
    }
    return false;
}

/* Whether the target's rules leave any connection to `host` possible, at `address` if not NULL. */
static struct verdict judge_any_port(const struct policy *policy, const struct target *target,
                                     const char *host, const struct addr *address,
                                     enum address_class class)
{
    struct verdict verdict = denied(REASON_NOT_ALLOWED, NULL);
    for (size_t at = 0; target && at < target->span_count; at++) {
        const struct span *span = &target->spans[at];
        for (size_t i = 0; i < COUNT_OF(stream_protocols); i++) {
            const struct rule *rule = span_rule(span, stream_protocols[i]);
            if (!rule || (address && !rule_permits(rule, address, class)))
                continue;
            const struct rule *denial =
                span_denial(policy, host, address, span, stream_protocols[i]);
            if (!denial)
                return allowed(rule);
            verdict = denied(REASON_DENIED, denial);
        }
    }
    return verdict;
}

/* The rule that denies `host` outright, on every port and for every protocol, or NULL. */
static const struct rule *total_denial(const struct policy *policy, const char *host,
                                       const struct addr *address)
{
    static const struct span every_port = {.first = 1, .last = UINT16_MAX};
    return span_denial(policy, host, address, &every_port, PROTOCOL_TCP);
}

struct verdict policy_judge_lookup(const struct policy *policy, const char *host)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct rule *denial = total_denial(policy, host, NULL);
    if (denial)
        return denied(REASON_DENIED, denial);
    /* A question carries data out, so it leaves only for a name that can be connected to. */
    struct verdict verdict = judge_any_port(policy, index_allowed_name(&policy->indexes, host),
                                            host, NULL, ADDRESS_PUBLIC);
    return !verdict.allow && policy->mode == POLICY_OBSERVE ? allowed(NULL) : verdict;
}

bool policy_permits_answer(const struct policy *policy, const char *host,
                           const struct addr *address, struct addr_list own)
{
    if (policy->mode == POLICY_CLOSED)
        return false;
    enum address_class class = guard_classify(address, own);
    if (judge_any_port(policy, index_allowed_name(&policy->indexes, host), host, address, class)
            .allow)
        return true;
    return policy->mode == POLICY_OBSERVE && class == ADDRESS_PUBLIC &&
           !total_denial(policy, host, address);
}

struct verdict policy_judge_address(const struct policy *policy, enum protocol protocol,
                                    const struct endpoint *destination, struct addr_list own)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct addr *address = &destination->addr;
    const struct rule *denial = address_denial(policy, address, destination->port, protocol).rule;
    if (denial)
        return denied(REASON_DENIED, denial);

    enum address_class class = guard_classify(address, own);
    const struct target *target;
    for (size_t at = 0; (target = index_next_range(&policy->indexes, SIDE_ALLOW, address, &at));) {
        const struct rule *rule = span_rule(target_span(target, destination->port), protocol);
        /* If the guard refuses this range, it refuses the wider ones that follow. */
        if (rule)
            return guard_accepts(&rule->cidr, class) ? allowed(rule)
                                                     : denied(REASON_ADDRESS_NOT_ALLOWED, rule);
    }
    if (policy->mode != POLICY_OBSERVE)
        return denied(REASON_NOT_ALLOWED, NULL);
    return class == ADDRESS_PUBLIC ? allowed(NULL) : denied(REASON_ADDRESS_NOT_ALLOWED, NULL);
}

struct verdict policy_judge_name(const struct policy *policy, const char *host, uint16_t port,
                                 enum protocol protocol, bool ech)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct rule *denial = name_denial(policy, host, port, protocol).rule;
    if (denial)
        return denied(REASON_DENIED, denial);

    const struct rule *rule =
        span_rule(target_span(index_allowed_name(&policy->indexes, host), port), protocol);
    if (rule)
        return ech && rule->deny_ech ? denied(REASON_ECH_NOT_ALLOWED, rule) : allowed(rule);
    return policy->mode == POLICY_OBSERVE ? allowed(NULL) : denied(REASON_NOT_ALLOWED, NULL);
}

struct verdict policy_judge_upstream(const struct policy *policy, const struct rule *rule,
                                     const struct endpoint *upstream, struct addr_list own)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct addr *address = &upstream->addr;
    const struct rule *denial = address_denial(policy, address, upstream->port, PROTOCOL_TCP).rule;
    if (denial)
        return denied(REASON_DENIED, denial);
    if (!rule_permits(rule, address, guard_classify(address, own)))
        return denied(REASON_ADDRESS_NOT_ALLOWED, rule);
    return allowed(rule);
}
