#include "policy/localhost.h"

#include <string.h>

#include "policy/model.h"

static const struct addr both[] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};
const struct addr_list localhost_addresses = {both, COUNT_OF(both)};

bool localhost_twin(const struct endpoint *endpoint, struct endpoint *twin)
{
    if (!addr_list_has(localhost_addresses, &endpoint->addr))
        return false;
    *twin = (struct endpoint){both[endpoint->addr.family == AF_INET], endpoint->port};
    return true;
}

bool localhost_covers(const char *host)
{
    const char *dot = strrchr(host, '.');
    return strcmp(dot ? dot + 1 : host, LOCALHOST) == 0;
}

/* Makes localhost:PORT allow any TCP, as 127.0.0.1:PORT does, unless its requests must be read. */
void policy_widen_localhost(struct policy *policy)
{
    struct target *target = index_find(&policy->own, &(struct rule){.host = LOCALHOST});
    if (!target || policy_has_credential(policy, LOCALHOST))
        return;
    for (unsigned i = 0; i < target->entry_count; i++) {
        if (target->entries[i].rule->requests.digest || target->entries[i].rule->deny_ech)
            return;
    }
    policy->widens_localhost = true;
    for (struct span *span = target->spans; span < target->spans + target->span_count; span++) {
        for (unsigned i = 0; i < span->rule_count; i++)
            span->rules[i] = span->rules[i]->widened ? span->rules[i]->widened : span->rules[i];
    }
}

bool rule_names_loopback(const struct rule *rule)
{
    if (rule_is_lookup(rule))
        return false;
    if (!rule->host)
        return addr_is_loopback(&rule->cidr.addr);
    for (size_t i = 0; i < rule->address_count; i++) {
        if (addr_is_loopback(&rule->addresses[i].addr))
            return true;
    }
    return rule->address_count == 0 && localhost_covers(rule->host);
}

static const struct rule *next_loopback_rule(const struct policy *policy, struct rule_walk *walk)
{
    for (const struct rule *rule; (rule = policy_next_rule(policy, walk));) {
        if (!rule->deny && rule_names_loopback(rule) && index_holds(&policy->indexes, rule))
            return rule;
    }
    return NULL;
}

const struct rule *policy_find_loopback_rule(const struct policy *policy)
{
    return next_loopback_rule(policy, &(struct rule_walk){.only_special = true});
}

static void add_ports(struct buf *ranges, const struct rule *rule, struct cidr cidr)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        struct address_range range = {cidr, rule->ports[i].first, rule->ports[i].last, true, false};
        buf_append(ranges, &range, sizeof range);
    }
}

void policy_list_loopback_names(const struct policy *policy, struct buf *ranges)
{
    if (policy->mode == POLICY_CLOSED)
        return;
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = next_loopback_rule(policy, &walk));) {
        if (!rule->host || !(rule->protocols & PROTOCOLS_STREAM))
            continue;
        for (size_t i = 0; i < rule->address_count; i++) {
            if (addr_is_loopback(&rule->addresses[i].addr))
                add_ports(ranges, rule, rule->addresses[i]);
        }
        for (size_t i = 0; rule->address_count == 0 && i < COUNT_OF(both); i++)
            add_ports(ranges, rule, cidr_make(&both[i], (unsigned)addr_size(&both[i]) * 8));
    }
}
