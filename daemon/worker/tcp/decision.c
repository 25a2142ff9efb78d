#include "worker/tcp/decision.h"

#include <string.h>

#include "policy/sibling.h"

void route_set(struct route *route, struct policy *policy, struct verdict verdict, const char *host,
               enum protocol protocol)
{
    policy_ref(policy);
    route_clear(route);
    route->policy = policy;
    route->verdict = verdict;
    route->protocol = protocol;
    memcpy(route->host, host, strlen(host) + 1);
}

void route_copy(struct route *to, const struct route *from)
{
    route_set(to, from->policy, from->verdict, from->host, from->protocol);
    to->ech = from->ech;
    to->nameless = from->nameless;
}

void route_clear(struct route *route)
{
    if (route->policy)
        policy_unref(route->policy);
    *route = (struct route){0};
}

bool route_is_shortcut(const struct route *bare)
{
    return bare->verdict.allow && bare->verdict.reason != REASON_OBSERVED;
}

bool route_forbids(struct verdict verdict)
{
    return !verdict.allow && verdict.reason != REASON_NOT_ALLOWED &&
           verdict.reason != REASON_ADDRESS_NOT_ALLOWED;
}

struct verdict route_over_limit(const struct route *route, const struct excess *excess)
{
    return (struct verdict){false, REASON_LIMIT,
                            excess->scope == SCOPE_RULE ? route->verdict.rule : NULL};
}

void route_choose(struct route *route, const struct sandbox *sandbox, const struct route *bare,
                  const char *host, uint16_t port, enum protocol protocol, bool ech)
{
    bool nameless = !host[0];
    if (route_forbids(bare->verdict)) {
        route_set(route, bare->policy, bare->verdict, host, protocol);
    } else if (host[0]) {
        struct verdict named = policy_judge_name(sandbox->policy, host, port, protocol, ech);
        if (route_is_shortcut(bare) && !route_forbids(named) &&
            !policy_name_prevails(sandbox->policy, bare->verdict.rule, named, host, port, protocol))
            route_set(route, bare->policy, bare->verdict, bare->host, protocol);
        else
            route_set(route, sandbox->policy, named, host, protocol);
    } else {
        route_set(route, bare->policy, bare->verdict, bare->host, protocol);
        if (route->verdict.reason == REASON_NOT_ALLOWED)
            route->verdict.reason = REASON_NO_NAME;
    }
    route->ech = ech;
    route->nameless = nameless;
}
