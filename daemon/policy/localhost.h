/* Rules that reach loopback by name: `localhost`, its subdomains, and `addresses` in loopback. */
#pragma once

#include "policy/policy.h"

#define LOCALHOST "localhost"

/* 127.0.0.1 and ::1. */
extern const struct addr_list localhost_addresses;

/* If `endpoint` is at one of the two, gives the same port at the other. They may be one object. */
bool localhost_twin(const struct endpoint *endpoint, struct endpoint *twin);

/* Whether a host or pattern is `localhost` or lies under it (RFC 6761, section 6.3). */
bool localhost_covers(const char *host);

/* Whether an allow rule names loopback, as its range, its host or one of its `addresses`. */
bool rule_names_loopback(const struct rule *rule);

/* The first such rule that is in force, or NULL. */
const struct rule *policy_find_loopback_rule(const struct policy *policy);

/* Appends, as struct address_range, the loopback ports that rules for names may allow. */
void policy_list_loopback_names(const struct policy *policy, struct buf *ranges);
