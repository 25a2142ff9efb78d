#include "policy/sibling.h"

#include <errno.h>
#include <libpsl.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

enum {
    PORT_HTTPS = 443
};

/* It keeps the rules of two patterns, so that one is left when a host skips its own. */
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
    const char *name = wildcard_domain(pattern);
    const char *domain = name[0] ? psl_registrable_domain(psl_builtin(), name) : NULL;
    return domain ? domain : name;
}

static int add_domain(struct map *domains, const char *key, const struct rule *rule)
{
    struct map_node *node = map_find(domains, key, strlen(key));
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
    int result = map_insert(domains, &domain->node, key, strlen(key));
    if (result < 0)
        free(domain);
    return result;
}

int siblings_note_denial(struct map *domains, const struct rule *rule)
{
    if (!rule->deny || !rule->host || strcmp(rule->host, "*") == 0 ||
        !(rule->protocols & PROTOCOL_BIT(PROTOCOL_TLS)))
        return 0;
    for (size_t i = 0; i < rule->port_count; i++) {
        if (rule->ports[i].first <= PORT_HTTPS && rule->ports[i].last >= PORT_HTTPS)
            return add_domain(domains, sibling_domain(rule->host), rule);
    }
    return 0;
}

void siblings_free_domains(struct map *domains)
{
    map_each (node, domains)
        free(CONTAINER_OF(node, struct domain, node));
    map_free(domains);
}

static int add_restriction(struct policy *policy, const struct rule *rule)
{
    struct siblings *siblings = &policy->siblings;
    for (size_t i = 0; i < rule->port_count; i++)
        port_set_add(&siblings->ports, rule->ports[i].first, rule->ports[i].last);
    if (index_target(&policy->indexes, rule)->restriction != rule)
        return 0;
    policy->inspects = true;
    if (policy_watched_rule(policy, SIBLING_MAX_LOOKUPS - 1))
        return add_domain(&siblings->domains, "", rule);
    rule_list_add(&siblings->watched, rule);
    return add_domain(&siblings->domains, sibling_domain(rule->host), rule);
}

static const struct rule *restriction_of(const struct policy *policy, const char *host)
{
    const struct target *target = host[0] ? index_allowed_name(&policy->indexes, host) : NULL;
    return target ? target->restriction : NULL;
}

static const struct rule *find_in_domain(const struct map *domains, const char *key,
                                         const struct rule *own)
{
    struct map_node *node = map_find(domains, key, strlen(key));
    const struct domain *domain = node ? CONTAINER_OF(node, struct domain, node) : NULL;
    return domain ? domain->rules[domain->rules[0] == own] : NULL;
}

static const struct rule *find_by_name(const struct policy *policy, const char *host)
{
    if (!host[0])
        return NULL;
    const struct rule *own = restriction_of(policy, host);
    for (const char *key = host;; key += strcspn(key, "."), key += *key == '.') {
        const struct rule *rule = find_in_domain(&policy->siblings.domains, key, own);
        for (size_t i = 0; !rule && policy->siblings.has_denials && i < policy->source.count; i++)
            rule = find_in_domain(&policy->source.parts[i].file->content->denied_domains, key, own);
        if (rule || !key[0])
            return rule;
    }
}

/* Whether some rule allows a connection that only its address could make a sibling. */
static bool depends_on_addresses(const struct policy *policy)
{
    struct rule_walk walk = {0};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (!rule->deny && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TLS)) &&
            !rule->requests.digest && !rule_opts_out(rule) && index_holds(&policy->indexes, rule) &&
            !(rule->host && find_by_name(policy, rule->host)))
            return true;
    }
    return policy->mode == POLICY_OBSERVE || policy->mode == POLICY_ASK;
}

int policy_collect_siblings(struct policy *policy)
{
    static const uint16_t web_ports[] = {80, PORT_HTTPS, 8080, 8443};
    struct siblings *siblings = &policy->siblings;
    for (size_t i = 0; i < COUNT_OF(web_ports); i++)
        port_set_add(&siblings->ports, web_ports[i], web_ports[i]);

    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (rule_restricts(rule) && index_holds(&policy->indexes, rule) &&
            add_restriction(policy, rule) < 0)
            return -ENOMEM;
    }
    if (siblings->watched.failed)
        return -ENOMEM;
    if (siblings->domains.count > 0 && !depends_on_addresses(policy))
        buf_free(&siblings->watched);
    /* A deny rule alone never needs a CA, so that a running sandbox can always be given one more.
     */
    for (size_t i = 0; policy->inspects && i < policy->source.count; i++)
        siblings->has_denials |= policy->source.parts[i].file->content->denied_domains.count > 0;
    return port_set_sort(&siblings->ports);
}

const struct rule *policy_restriction(const struct policy *policy, const char *host,
                                      const char *asked)
{
    const struct rule *rule = restriction_of(policy, host);
    return rule && rule != restriction_of(policy, asked) ? rule : NULL;
}

bool policy_checks_siblings(const struct policy *policy, const struct sibling_query *query)
{
    const struct rule *rule = query->rule;
    if ((policy->siblings.domains.count == 0 && !policy->siblings.has_denials) ||
        rule_opts_out(rule))
        return false;
    if (query->sni[0] &&
        rule_opts_out(policy_judge_name(policy, query->sni, query->port, PROTOCOL_TLS, false).rule))
        return false;
    bool is_stream = !query->sni[0] || (rule && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP)));
    return !is_stream || port_set_has(&policy->siblings.ports, query->port);
}

const struct rule *policy_find_sibling(const struct policy *policy,
                                       const struct sibling_query *query)
{
    if (!policy_checks_siblings(policy, query))
        return NULL;
    const struct rule *rule = find_by_name(policy, query->host);
    return rule ? rule : find_by_name(policy, query->sni);
}

bool policy_name_prevails(const struct policy *policy, const struct rule *by_destination,
                          struct verdict named, const char *host, uint16_t port,
                          enum protocol protocol)
{
    if (rule_limits(named.rule) || policy_governs_requests(policy, host, port, protocol))
        return true;
    /* A server takes the same requests on its other web ports. */
    return restriction_of(policy, host) && named.rule != by_destination &&
           policy_checks_siblings(policy, &(struct sibling_query){by_destination, "", "", port});
}

const struct rule *policy_watched_rule(const struct policy *policy, size_t index)
{
    return rule_list_at(&policy->siblings.watched, index);
}
