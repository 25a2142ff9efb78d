/* The verdict of a rule's `git`, `graphql`, `mcp` or `json`. Every `rule` may be NULL. */
#pragma once

#include "policy/policy.h"
#include "wire/body.h"

enum body_verdict {
    BODY_DENIED,
    BODY_ASKS, /* allowed if a person approves */
    BODY_ALLOWED,
};

/* Which of those keys the rule has, and the key's value. */
enum body_kind rule_body_kind(const struct rule *rule);
const json_t *rule_body_terms(const struct rule *rule);
bool rule_same_body_terms(const struct rule *one, const struct rule *other);

/* Whether requests are read for the log or for an approver, even where no such key judges them. */
bool policy_describes_bodies(const struct policy *policy, const struct rule *rule);

/* `body` is of the rule's kind. A denial appends its `cause`, in which no value is repeated. */
enum body_verdict rule_judge_body(const struct rule *rule, const struct body *body,
                                  struct buf *cause);

/* Whether the rule lets the tool be called, with approval or without. */
bool rule_lists_tool(const struct rule *rule, const char *tool);
