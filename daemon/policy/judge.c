/* Every verdict takes the same steps: mode closed, deny rules, allow rules, mode observe. */
#include <sys/param.h>

#include "policy/localhost.h"
#include "policy/model.h"

static const struct port_range every_port = {1, UINT16_MAX};

/* An address that a name leads to, or that is asked for by itself. */
struct place {
    const struct addr *address;
    struct own_network own;
    enum address_class class;
};

static struct place place_of(const struct addr *address, struct own_network own)
{
    return (struct place){address, own, guard_classify(address, own)};
}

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

static struct denial name_denial_for(const struct policy *policy, const char *host, uint16_t port,
                                     enum protocol protocol)
{
    struct denial denial = {0};
    const struct target *target;
    for (size_t at = 0;
         !denial.rule && (target = index_next_name(&policy->indexes, SIDE_DENY, host, &at));)
        denial = denial_in(target, port, protocol);
    return denial;
}

/* A name's deny rule with no protocol is held, and hashed, as one for TCP. It denies UDP too. */
static struct denial name_denial(const struct policy *policy, const char *host, uint16_t port,
                                 enum protocol protocol)
{
    struct denial denial = name_denial_for(policy, host, port, protocol);
    if (!denial.rule && protocol == PROTOCOL_UDP)
        return name_denial_for(policy, host, port, PROTOCOL_TCP);
    return denial;
}

/* What an address rule must cover for that protocol. */
static enum protocol transport_of(enum protocol protocol)
{
    return protocol == PROTOCOL_UDP ? PROTOCOL_UDP : PROTOCOL_TCP;
}

/* A denied IPv4 address is denied in its IPv6 forms too, and `localhost` at its addresses. */
static struct denial address_denial(const struct policy *policy, const struct place *place,
                                    uint16_t port, enum protocol protocol)
{
    const struct addr *address = place->address;
    static const struct rule localhost = {.deny = true, .host = LOCALHOST};
    struct addr forms[2] = {*address};
    size_t count = guard_embedded(address, place->own, &forms[1]) ? 2 : 1;
    struct denial denial = {0};
    for (size_t i = 0; i < count; i++) {
        const struct target *target;
        size_t at = 0;
        while (!denial.rule &&
               (target = index_next_range(&policy->indexes, SIDE_DENY, &forms[i], &at)))
            denial = denial_in(target, port, protocol);
    }
    if (denial.rule || !addr_list_has(localhost_addresses, address))
        return denial;
    const struct target *named = index_target(&policy->indexes, &localhost);
    denial = denial_in(named, port, protocol);
    return !denial.rule && protocol == PROTOCOL_UDP ? denial_in(named, port, PROTOCOL_TCP) : denial;
}

/* One of the deny rules that together cover all of `ports`, or NULL. `place` may be NULL. */
static const struct rule *ports_denial(const struct policy *policy, const char *host,
                                       const struct place *place, struct port_range ports,
                                       enum protocol protocol)
{
    struct denial denial = {0};
    for (unsigned port = ports.first; port <= ports.last; port = denial.last_port + 1U) {
        denial = name_denial(policy, host, (uint16_t)port, protocol);
        if (!denial.rule && place)
            denial = address_denial(policy, place, (uint16_t)port, transport_of(protocol));
        if (!denial.rule)
            break;
    }
    return denial.rule;
}

/* `rule` is NULL for observe mode, here and below. */
static bool rule_permits(const struct rule *rule, const struct place *place)
{
    if (rule && rule->host && rule->address_count == 0 && localhost_covers(rule->host))
        return addr_list_has(localhost_addresses, place->address);
    if (!rule || rule->address_count == 0)
        return place->class == ADDRESS_PUBLIC;
    for (size_t i = 0; i < rule->address_count; i++) {
        const struct cidr *cidr = &rule->addresses[i];
        if (cidr_contains(cidr, place->address) && guard_accepts(cidr, place->class))
            return true;
    }
    return false;
}

/*
 * Whether an address rule can permit what the name's rule does not. `addresses` is a whole list.
 * And a name must not lead a guest to the host's loopback, which no address rule lets it reach.
 */
static bool defers_to_address_rules(const struct rule *rule, const struct place *place)
{
    if (rule && (rule->address_count > 0 || (rule->host && localhost_covers(rule->host))))
        return false;
    return place->class != ADDRESS_LOOPBACK;
}

/* Whether an address rule allows the place on one of `ports` on which `host` is not denied. */
static bool has_address_rule(const struct policy *policy, const char *host,
                             const struct place *place, struct port_range ports,
                             enum protocol protocol)
{
    const struct target *target;
    for (size_t at = 0;
         (target = index_next_range(&policy->indexes, SIDE_ALLOW, place->address, &at)) &&
         guard_accepts(&target->rule->cidr, place->class);) {
        for (size_t i = 0; i < target->span_count; i++) {
            const struct span *span = &target->spans[i];
            struct port_range shared = {MAX(span->first, ports.first), MIN(span->last, ports.last)};
            if (shared.first <= shared.last && span_rule(span, transport_of(protocol)) &&
                !ports_denial(policy, host, place, shared, protocol))
                return true;
        }
    }
    return false;
}

/* What one rule leaves possible on some of `ports`, at `place` if that is not NULL. */
static struct verdict judge_ports(const struct policy *policy, const struct rule *rule,
                                  const char *host, const struct place *place,
                                  struct port_range ports, enum protocol protocol)
{
    if (!place || rule_permits(rule, place)) {
        const struct rule *denial = ports_denial(policy, host, place, ports, protocol);
        return denial ? denied(REASON_DENIED, denial) : allowed(rule);
    }
    if (defers_to_address_rules(rule, place) &&
        has_address_rule(policy, host, place, ports, protocol))
        return allowed(rule);
    return denied(REASON_NOT_ALLOWED, NULL);
}

/* A dns:// rule has no port, and so goes with an address rule for any. */
static struct verdict judge_lookup_rule(const struct policy *policy, const struct rule *rule,
                                        const char *host, const struct place *place)
{
    struct verdict verdict = judge_ports(policy, rule, host, place, every_port, PROTOCOL_TCP);
    if (verdict.reason != REASON_NOT_ALLOWED)
        return verdict;
    return judge_ports(policy, rule, host, place, every_port, PROTOCOL_UDP);
}

/* Whether the rules for `host` leave it any use, at `place` if that is not NULL. */
static struct verdict judge_any_port(const struct policy *policy, const char *host,
                                     const struct place *place)
{
    static const enum protocol protocols[] = {PROTOCOL_TLS, PROTOCOL_HTTP, PROTOCOL_TCP,
                                              PROTOCOL_UDP, PROTOCOL_DNS};
    const struct target *target = index_allowed_name(&policy->indexes, host);
    struct verdict verdict = denied(REASON_NOT_ALLOWED, NULL);
    for (size_t at = 0; target && at < target->span_count; at++) {
        const struct span *span = &target->spans[at];
        struct port_range ports = {span->first, span->last};
        for (size_t i = 0; i < COUNT_OF(protocols); i++) {
            const struct rule *rule = span_rule(span, protocols[i]);
            if (!rule)
                continue;
            struct verdict own = rule_is_lookup(rule)
                                     ? judge_lookup_rule(policy, rule, host, place)
                                     : judge_ports(policy, rule, host, place, ports, protocols[i]);
            if (own.allow)
                return own;
            if (own.rule)
                verdict = own;
        }
    }
    return verdict;
}

struct verdict policy_judge_lookup(const struct policy *policy, const char *host)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct rule *denial = ports_denial(policy, host, NULL, every_port, PROTOCOL_TCP);
    if (denial)
        return denied(REASON_DENIED, denial);
    /* A question carries data out, so it leaves only for a name that a rule has a use for. */
    struct verdict verdict = judge_any_port(policy, host, NULL);
    return !verdict.allow && policy->mode == POLICY_OBSERVE ? allowed(NULL) : verdict;
}

bool policy_permits_answer(const struct policy *policy, const char *host,
                           const struct addr *address, struct own_network own)
{
    if (policy->mode == POLICY_CLOSED)
        return false;
    struct place place = place_of(address, own);
    if (judge_any_port(policy, host, &place).allow)
        return true;
    if (policy->mode != POLICY_OBSERVE)
        return false;
    /*
     * Only a client that has the address shows which port it wants, which `learn` must know. The
     * guard still denies its connection.
     */
    if (place.class == ADDRESS_PRIVATE && !index_allowed_name(&policy->indexes, host))
        place.class = ADDRESS_PUBLIC;
    return judge_lookup_rule(policy, NULL, host, &place).allow;
}

struct verdict policy_judge_address(const struct policy *policy, enum protocol protocol,
                                    const struct endpoint *destination, struct own_network own)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    const struct addr *address = &destination->addr;
    struct place place = place_of(address, own);
    const struct rule *denial = address_denial(policy, &place, destination->port, protocol).rule;
    if (denial)
        return denied(REASON_DENIED, denial);

    const struct target *target;
    for (size_t at = 0; (target = index_next_range(&policy->indexes, SIDE_ALLOW, address, &at));) {
        const struct rule *rule = span_rule(target_span(target, destination->port), protocol);
        /* If the guard refuses this range, it refuses the wider ones that follow. */
        if (rule)
            return guard_accepts(&rule->cidr, place.class)
                       ? allowed(rule)
                       : denied(REASON_ADDRESS_NOT_ALLOWED, rule);
    }
    if (policy->mode != POLICY_OBSERVE)
        return denied(REASON_NOT_ALLOWED, NULL);
    return place.class == ADDRESS_PUBLIC ? allowed(NULL) : denied(REASON_ADDRESS_NOT_ALLOWED, NULL);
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

bool policy_asks_about(const struct policy *policy, const char *host, uint16_t port)
{
    /* A stream on another port would be a way round a host's restrictions. */
    if (policy->mode != POLICY_ASK || localhost_covers(host) ||
        policy_has_request_rules(policy, host) || policy_has_credential(policy, host))
        return false;
    if (port == 0)
        return policy_judge_lookup(policy, host).reason == REASON_NOT_ALLOWED;
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_HTTP; protocol++)
        if (policy_judge_name(policy, host, port, protocol, false).reason != REASON_NOT_ALLOWED)
            return false;
    return true;
}

struct verdict policy_judge_upstream(const struct policy *policy, const struct rule *rule,
                                     enum protocol protocol, const struct endpoint *upstream,
                                     struct own_network own)
{
    if (policy->mode == POLICY_CLOSED)
        return denied(REASON_KILLED, NULL);
    struct verdict by_address = policy_judge_address(policy, protocol, upstream, own);
    if (by_address.reason == REASON_DENIED)
        return by_address;
    struct place place = place_of(&upstream->addr, own);
    if (rule_permits(rule, &place) ||
        (by_address.allow && by_address.rule && defers_to_address_rules(rule, &place)))
        return allowed(rule);
    return denied(REASON_ADDRESS_NOT_ALLOWED, rule);
}
