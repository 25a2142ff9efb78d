#include "policy/sibling.h"

#include <errno.h>
#include <libpsl.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

enum {
    PORT_HTTPS = 443
};

/* Two rules of different patterns are enough: one of them is not the asking host's own. */
struct domain {
    struct map_node node;
    const struct rule *rules[2];
};

bool rule_restricts(const struct rule *rule)
{
    return request_terms_restrict(&rule->requests) || rule->requests.counted;
}

bool rule_opts_out(const struct rule *rule)
{
    return rule && rule->requests.inspect == CHOICE_NO;
}

/* The list is the one compiled into libpsl, so no file is read. */
const char *sibling_domain(const char *pattern)
{
    const char *name = pattern + strspn(pattern, "*.");
    const char *domain = name[0] ? psl_registrable_domain(psl_builtin(), name) : NULL;
    return domain ? domain : name;
}

static int add_domain(struct siblings *siblings, const char *key, const struct rule *rule)
{
    struct map_node *node = map_find(&siblings->domains, key, strlen(key));
    if (node) {
        struct domain *known = CONTAINER_OF(node, struct domain, node);
        if (!known->rules[1])
            known->rules[1] = rule;
        return 0;
    }
    struct domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return -ENOMEM;
    domain->rules[0] = rule;
    int result = map_insert(&siblings->domains, &domain->node, key, strlen(key));
    if (result < 0)
        free(domain);
    return result;
}

static int add_restriction(struct policy *policy, const struct rule *rule)
{
    struct siblings *siblings = &policy->siblings;
    for (size_t i = 0; i < rule->port_count; i++)
        port_set_add(&siblings->ports, rule->ports[i].first, rule->ports[i].last);
    struct target *target = index_find_name(&policy->allow, rule->host);
    if (target->restriction)
        return 0;
    target->restriction = rule;
    policy->inspects = true;
    if (siblings->watched_count == SIBLING_MAX_LOOKUPS)
        return add_domain(siblings, "", rule);
    siblings->watched[siblings->watched_count++] = rule;
    return add_domain(siblings, sibling_domain(rule->host), rule);
}

/* Once for each pattern that is denied HTTPS. */
static int add_denial(struct policy *policy, const struct rule *rule)
{
    const struct target *target = index_find_name(&policy->deny, rule->host);
    if (rule->host[1] == '\0' || span_rule(target_span(target, PORT_HTTPS), PROTOCOL_TLS) != rule)
        return 0;
    return add_domain(&policy->siblings, sibling_domain(rule->host), rule);
}

static const struct rule *restriction_of(const struct policy *policy, const char *host)
{
    size_t cursor = 0;
    const struct target *target = host[0] ? index_next_name(&policy->allow, host, &cursor) : NULL;
    return target ? target->restriction : NULL;
}

static const struct rule *find_in_domain(const struct policy *policy, const char *key,
                                         const struct rule *own)
{
    struct map_node *node = map_find(&policy->siblings.domains, key, strlen(key));
    const struct domain *domain = node ? CONTAINER_OF(node, struct domain, node) : NULL;
    return domain ? domain->rules[domain->rules[0] == own] : NULL;
}

static const struct rule *find_by_name(const struct policy *policy, const char *host)
{
    if (!host[0])
        return NULL;
    const struct rule *own = restriction_of(policy, host);
    for (const char *key = host;; key += strcspn(key, "."), key += *key == '.') {
        const struct rule *rule = find_in_domain(policy, key, own);
        if (rule || !key[0])
            return rule;
    }
}

/* Whether only an address could make a sibling of what the rule allows. */
static bool depends_on_address(const struct policy *policy, const struct rule *rule)
{
    return rule->in_force && !rule->deny && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TLS)) &&
           !rule->requests.digest && !rule_opts_out(rule) &&
           !(rule->host && find_by_name(policy, rule->host));
}

int siblings_collect(struct policy *policy)
{
    static const uint16_t web_ports[] = {80, PORT_HTTPS, 8080, 8443};
    for (size_t i = 0; i < COUNT_OF(web_ports); i++)
        port_set_add(&policy->siblings.ports, web_ports[i], web_ports[i]);

    int result = 0;
    for (const struct rule *rule = policy->rules; rule && result == 0; rule = rule->next) {
        if (rule->in_force && rule_restricts(rule))
            result = add_restriction(policy, rule);
    }
    bool needs_addresses = policy->mode == POLICY_OBSERVE;
    for (const struct rule *rule = policy->rules; rule && !needs_addresses; rule = rule->next)
        needs_addresses = depends_on_address(policy, rule);
    if (!needs_addresses)
        policy->siblings.watched_count = 0;
    /* A denial alone never calls for a CA, so that one can always be added to a live policy. */
    for (const struct rule *rule = policy->rules; rule && result == 0; rule = rule->next) {
        if (policy->inspects && rule->deny && rule->host)
            result = add_denial(policy, rule);
    }
    return result;
}

void siblings_free(struct siblings *siblings)
{
    map_each (node, &siblings->domains)
        free(CONTAINER_OF(node, struct domain, node));
    map_free(&siblings->domains);
}

const struct rule *policy_restriction(const struct policy *policy, const char *host,
                                      const char *asked)
{
    const struct rule *rule = restriction_of(policy, host);
    return rule && rule != restriction_of(policy, asked) ? rule : NULL;
}

bool policy_screens(const struct policy *policy, const struct passage *passage)
{
    const struct rule *rule = passage->rule;
    if (policy->siblings.domains.count == 0 || rule_opts_out(rule))
        return false;
    if (passage->sni[0] &&
        rule_opts_out(
            policy_judge_name(policy, passage->sni, passage->port, PROTOCOL_TLS, false).rule))
        return false;
    bool is_stream = !passage->sni[0] || (rule && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP)));
    return !is_stream || port_set_has(&policy->siblings.ports, passage->port);
}

const struct rule *policy_find_sibling(const struct policy *policy, const struct passage *passage)
{
    if (!policy_screens(policy, passage))
        return NULL;
    const struct rule *rule = find_by_name(policy, passage->host);
    return rule ? rule : find_by_name(policy, passage->sni);
}

bool policy_name_prevails(const struct policy *policy, const struct rule *shortcut,
                          struct verdict named, const char *host, uint16_t port,
                          enum protocol protocol)
{
    if (rule_limits(named.rule) || policy_governs_requests(policy, host, port, protocol))
        return true;
    /* A server takes the same requests on its other web ports. */
    return restriction_of(policy, host) && named.rule != shortcut &&
           policy_screens(policy, &(struct passage){shortcut, "", "", port});
}

const struct rule *policy_watched_rule(const struct policy *policy, size_t index)
{
    return index < policy->siblings.watched_count ? policy->siblings.watched[index] : NULL;
}
