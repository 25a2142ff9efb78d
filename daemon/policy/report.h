/* What can be said of a policy as a whole: what it reaches, whether it is wide, what changed. */
#pragma once

#include "policy/policy.h"
#include "policy/rule.h"

/*
 * What a rule still covers, once includes, replaced rules and denials have had their effect. Where
 * a rule differs from port to port, the answer is that of its most open part.
 */
struct reach {
    const struct rule *rule;
    struct buf ports;       /* struct port_range: sorted, and none adjoins the next */
    unsigned protocols;     /* of PROTOCOL_BIT() */
    bool inspected;         /* of an allow rule: postern reads every request */
    bool writes;            /* more than a GET or HEAD can pass */
    struct buf credentials; /* const struct credential *: those that its requests may get */
};

typedef int reach_visitor(const struct reach *reach, void *context);

/*
 * Visits each rule that covers anything, allow or deny, in order of precedence. A denial of only
 * some of a rule's names or addresses takes nothing from it. Stops at a negative result.
 */
int policy_each_reach(const struct policy *policy, reach_visitor *visit, void *context);

/* Whether it allows `*` or a range from /0 to /3, and so any host that a workload chooses. */
bool rule_is_wide(const struct rule *rule);

/* If it is, appends the first cause to `why`, as a clause that is safe for a terminal. */
bool policy_is_wide(const struct policy *policy, struct buf *why);

typedef void change_visitor(void *context, const char *line);

/* Visits a line, safe for a terminal, for each rule that is valid but looks like a typing error. */
void policy_list_doubts(const struct policy *policy, change_visitor *visit, void *context);

/*
 * Visits each setting, rule and credential that `policy` has and `other` lacks, as a line such as
 * "allow example.com:443 tls GET /a (policy.yaml:3)". A line is safe for a terminal. A rule
 * that only moved is not a change.
 */
int policy_list_changes(const struct policy *policy, const struct policy *other,
                        change_visitor *visit, void *context);
