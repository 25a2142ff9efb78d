/*
 * A client that finds api.corp.example.com through its search list still sends `api` as its SNI and
 * Host. The server picks its site by that short name, so an expansion must not let a workload name
 * another site there: with *.example.com allowed, `evil.example.net` may not pass for
 * evil.example.net.example.com, which a wildcard record may put at a CDN that serves both.
 */
#include <stdio.h>

#include "policy/connection.h"
#include "policy/guard.h"
#include "worker/dns/names.h"
#include "worker/dns/reserved.h"
#include "worker/dns/responder.h"

/* A name that the policy denies or restricts, or that was itself resolved, is short for nothing. */
static bool stands_alone(const struct sandbox *sandbox, const char *name,
                         const struct endpoint *destination, enum protocol protocol)
{
    if (answer_history_has(&sandbox->dns->history, name, &destination->addr))
        return true;
    const struct policy *policy = sandbox->policy;
    if (verdict_forbids(policy_judge_name(policy, name, destination->port, protocol, false)))
        return true;
    return verdict_allows_by_rule(policy_judge_lookup(policy, name)) &&
           (policy_has_request_rules(policy, name) || policy_has_credential(policy, name) ||
            hosts_has(names_hosts(), name, &destination->addr));
}

static bool is_short_for(const struct sandbox *sandbox, const char *name, const char *full,
                         const struct addr *address)
{
    size_t size = strlen(name);
    if (strncmp(full, name, size) != 0 || full[size] != '.')
        return false;
    if (hosts_has(names_hosts(), name, address) && hosts_has(names_hosts(), full, address))
        return true;
    bool listed = names_is_search_domain(sandbox, full + size + 1);
    bool exact = rule_names_one_host(policy_judge_lookup(sandbox->policy, full).rule);
    /* No public site has a name without a dot. postern cannot read a guest's search list. */
    if (!strchr(name, '.'))
        return listed || exact || sandbox->is_guest;
    if (!listed || exact)
        return listed;
    return guard_classify(address, *sandbox->own) != ADDRESS_PUBLIC &&
           !reserved_contains(address) &&
           !verdict_allows_by_rule(policy_judge_lookup(sandbox->policy, name));
}

bool dns_service_expand(const struct sandbox *sandbox, char name[NAME_SIZE],
                        const struct endpoint *destination, enum protocol protocol)
{
    if (!name[0] || !sandbox->dns || stands_alone(sandbox, name, destination, protocol))
        return false;
    const void *cursor = NULL;
    for (const char *full; (full = dns_service_next_host(sandbox, &destination->addr, &cursor));) {
        if (is_short_for(sandbox, name, full, &destination->addr)) {
            snprintf(name, NAME_SIZE, "%s", full);
            return true;
        }
    }
    return false;
}
