#include "policy/policy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

static int build_indexes(struct policy *policy, struct buf *error)
{
    for (struct rule *rule = policy->rules; rule; rule = rule->next) {
        int result = index_add(rule->deny ? &policy->deny : &policy->allow, rule);
        if (result < 0)
            return result;
    }
    int result = index_build(&policy->allow, error);
    return result < 0 ? result : index_build(&policy->deny, error);
}

static int build(struct policy *policy, const struct policy_input *input, struct buf *error)
{
    policy->references = 1;
    policy->rules_end = &policy->rules;
    int result = policy_load(policy, input, error);
    if (result == 0)
        result = build_indexes(policy, error);
    if (result == 0)
        result = credentials_index(&policy->credentials, &policy->allow, error);
    if (result == 0)
        result = policy_compute_hash(policy);
    if (result < 0)
        return result;
    policy_widen_localhost(policy);
    result = policy_collect_ports(policy);
    return result < 0 ? result : siblings_collect(policy);
}

int policy_parse(struct policy **policy, const struct policy_input *input, struct buf *error)
{
    struct buf message = {0};
    *policy = calloc(1, sizeof **policy);
    int result = *policy ? build(*policy, input, &message) : -ENOMEM;
    if (result < 0) {
        if (buf_size(&message) == 0)
            buf_printf(error, "cannot load the policy: %s", strerror(-result));
        text_escape(error, buf_data(&message), buf_size(&message));
        policy_unref(*policy);
        *policy = NULL;
    }
    buf_free(&message);
    return result;
}

struct policy *policy_ref(struct policy *policy)
{
    policy->references++;
    return policy;
}

void policy_unref(struct policy *policy)
{
    if (!policy || --policy->references > 0)
        return;
    siblings_free(&policy->siblings);
    index_free(&policy->allow);
    index_free(&policy->deny);
    for (struct rule *rule = policy->rules, *next; rule; rule = next) {
        next = rule->next;
        rule_release(rule);
        free(rule);
    }
    credentials_free(&policy->credentials);
    access_free(policy);
    free(policy->tcp_hosts);
    free(policy);
}

const char *policy_hash(const struct policy *policy)
{
    return policy->hash;
}

enum policy_mode policy_mode(const struct policy *policy)
{
    return policy->mode;
}

const char *policy_mode_name(enum policy_mode mode)
{
    static const char *const names[] = {
        [POLICY_ENFORCE] = "enforce", [POLICY_OBSERVE] = "observe", [POLICY_CLOSED] = "closed"};
    return names[mode];
}

bool policy_reroutes(const struct policy *policy)
{
    return policy->reroutes;
}

size_t policy_rule_count(const struct policy *policy)
{
    return policy->rule_count;
}
