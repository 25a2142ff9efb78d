/* What a rule, or a whole policy, lets one sandbox spend. Zero means no limit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buf;
struct policy;
struct rule;

struct rate {
    uint64_t count, period_ms;
};

struct limits {
    struct rate connections, requests;
    uint64_t concurrent, upload_bytes, url_bytes, duration_ms;
};

/* Each is NULL where there are no limits. `rule` may be NULL. */
const struct limits *policy_limits(const struct policy *policy);
const struct limits *rule_limits(const struct rule *rule);

/* Appends them as a policy would have them, such as "requests: 100/min, upload: 5MB". */
void limits_describe(struct buf *out, const struct limits *limits);

/* The rules with limits, less those that were replaced or repeat another; NULL past the last. */
const struct rule *policy_limited_rule(const struct policy *policy, size_t index);

/* Whether the sandbox or a `udp` rule has an `upload` or a `duration`. */
bool policy_limits_udp(const struct policy *policy);

/* False for a wildcard, an address and NULL. */
bool rule_names_one_host(const struct rule *rule);

struct rule_cursor {
    size_t span, rule;
};

/* The rules that let something reach `host`: one for each call, then NULL. `*cursor` is zeroed. */
const struct rule *policy_next_host_rule(const struct policy *policy, const char *host,
                                         struct rule_cursor *cursor);

/*
 * For a rule with limits: a SHA-256, in hex, of what it matches. It stays the same when the rule
 * moves or its limits change, so that what was spent under it stays spent.
 */
const char *rule_identity(const struct rule *rule);
