#include "policy/localhost.h"

#include <string.h>

#include "policy/model.h"
#include "policy/spelling.h"

static const struct addr both[] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};
const struct addr_list localhost_addresses = {both, COUNT_OF(both)};

bool localhost_covers(const char *host)
{
    const char *dot = strrchr(host, '.');
    return strcmp(dot ? dot + 1 : host, LOCALHOST) == 0;
}

void policy_widen_localhost(struct policy *policy)
{
    const struct target *target = index_find_name(&policy->allow, LOCALHOST);
    if (!target || target->has_credentials)
        return;
    for (const struct rule *rule = target->rules; rule; rule = rule->next_of_target) {
        if (rule->requests.digest || rule->deny_ech)
            return;
    }
    for (struct rule *rule = target->rules; rule; rule = rule->next_of_target) {
        if (rule->protocols == PROTOCOLS_WEB)
            rule->protocols = PROTOCOLS_STREAM;
    }
}

static bool is_loopback_range(const struct cidr *cidr)
{
    return addr_is_loopback(&cidr->addr);
}

bool rule_names_loopback(const struct rule *rule)
{
    if (!rule->host)
        return is_loopback_range(&rule->cidr);
    for (size_t i = 0; i < rule->address_count; i++) {
        if (is_loopback_range(&rule->addresses[i]))
            return true;
    }
    return rule->address_count == 0 && localhost_covers(rule->host);
}

const struct rule *policy_find_loopback_rule(const struct policy *policy)
{
    const struct rule *rule = policy->rules;
    while (rule && (rule->deny || !rule->in_force || !rule_names_loopback(rule)))
        rule = rule->next;
    return rule;
}

static void add_ports(struct buf *ranges, const struct rule *rule, struct cidr cidr)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        struct address_range range = {cidr, rule->ports[i].first, rule->ports[i].last, true};
        buf_append(ranges, &range, sizeof range);
    }
}

void policy_list_loopback_names(const struct policy *policy, struct buf *ranges)
{
    if (policy->mode == POLICY_CLOSED)
        return;
    for (const struct rule *rule = policy->rules; rule; rule = rule->next) {
        if (rule->deny || !rule->in_force || !rule->host || !rule_names_loopback(rule))
            continue;
        for (size_t i = 0; i < rule->address_count; i++) {
            if (is_loopback_range(&rule->addresses[i]))
                add_ports(ranges, rule, rule->addresses[i]);
        }
        for (size_t i = 0; rule->address_count == 0 && i < COUNT_OF(both); i++)
            add_ports(ranges, rule, cidr_make(&both[i], (unsigned)addr_size(&both[i]) * 8));
    }
}
