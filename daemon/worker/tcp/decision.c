#include "worker/tcp/decision.h"

#include <string.h>

#include "policy/sibling.h"

void decision_set(struct decision *decision, struct policy *policy, struct verdict verdict,
                  const char *host, enum protocol protocol)
{
    policy_ref(policy);
    decision_clear(decision);
    decision->policy = policy;
    decision->verdict = verdict;
    decision->protocol = protocol;
    memcpy(decision->host, host, strlen(host) + 1);
}

void decision_copy(struct decision *to, const struct decision *from)
{
    decision_set(to, from->policy, from->verdict, from->host, from->protocol);
    to->ech = from->ech;
    to->nameless = from->nameless;
}

void decision_clear(struct decision *decision)
{
    if (decision->policy)
        policy_unref(decision->policy);
    *decision = (struct decision){0};
}

bool decision_is_shortcut(const struct decision *bare)
{
    return bare->verdict.allow && bare->verdict.reason != REASON_OBSERVED;
}

bool decision_forbids(struct verdict verdict)
{
    return !verdict.allow && verdict.reason != REASON_NOT_ALLOWED &&
           verdict.reason != REASON_ADDRESS_NOT_ALLOWED;
}

struct verdict decision_over_limit(const struct decision *decision,
                                   const struct quota_denial *denial)
{
    return (struct verdict){false, REASON_LIMIT,
                            denial->scope == SCOPE_RULE ? decision->verdict.rule : NULL};
}

void decision_choose(struct decision *decision, const struct sandbox *sandbox,
                     const struct decision *bare, const char *host, uint16_t port,
                     enum protocol protocol, bool ech)
{
    bool nameless = !host[0];
    if (decision_forbids(bare->verdict)) {
        decision_set(decision, bare->policy, bare->verdict, host, protocol);
    } else if (host[0]) {
        struct verdict named = policy_judge_name(sandbox->policy, host, port, protocol, ech);
        if (decision_is_shortcut(bare) && !decision_forbids(named) &&
            !policy_name_prevails(sandbox->policy, bare->verdict.rule, named, host, port, protocol))
            decision_set(decision, bare->policy, bare->verdict, bare->host, protocol);
        else
            decision_set(decision, sandbox->policy, named, host, protocol);
    } else {
        decision_set(decision, bare->policy, bare->verdict, bare->host, protocol);
        if (decision->verdict.reason == REASON_NOT_ALLOWED)
            decision->verdict.reason = REASON_NO_NAME;
    }
    decision->ech = ech;
    decision->nameless = nameless;
}
