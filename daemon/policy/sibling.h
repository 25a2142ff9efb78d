/*
 * Inside TLS that postern does not read, a request can name any site of the same server. So the
 * siblings of a restricted host are inspected too, which holds each request's Host to the SNI.
 *
 * A host is restricted if a rule of its most specific pattern has `methods`, `paths`, `ask` or a
 * limit on requests. A sibling shares its registrable domain or an address. Addresses take lookups,
 * so worker/tcp/sibling.h compares those.
 */
#pragma once

#include "policy/policy.h"

/* For the log: why postern looks a name up unasked, and why it refuses what it cannot read. */
#define SIBLING_LOOKUP "to find the siblings of a restricted host"
#define SIBLING_REFUSAL                                                             \
    "its server may be a restricted host's, so it must be HTTP or TLS, unless the " \
    "rule that allows it has `inspect: false`"

enum {
    SIBLING_MAX_LOOKUPS = 128 /* restricted patterns; with more, every host is a sibling */
};

/* Whether the rule makes its host restricted. */
bool rule_restricts(const struct rule *rule);

/* Whether it has `inspect: false`. `rule` may be NULL. */
bool rule_opts_out(const struct rule *rule);

/* The end of a host or pattern that its siblings share: "example.com", or "" for "*". */
const char *sibling_domain(const char *pattern);

/*
 * The rule that restricts `host`, or NULL. A host's own rules say what it may be asked on each
 * port, so the result is NULL too where `asked`, which may be empty, has the same rules.
 */
const struct rule *policy_restriction(const struct policy *policy, const char *host,
                                      const char *asked);

/* An allowed connection, whose server may be a sibling. Names that it lacks are empty. */
struct sibling_query {
    const struct rule *rule; /* NULL if observe mode allowed it */
    const char *host;        /* the name that is dialled */
    const char *sni;
    uint16_t port;
};

/*
 * Whether the connection must be read if its server were a sibling. What a `tcp` or address rule
 * allows, or has no SNI, is read only on web ports and on those of restricted rules.
 */
bool policy_checks_siblings(const struct policy *policy, const struct sibling_query *query);

/* The rule that makes its server a sibling by name, or NULL. */
const struct rule *policy_find_sibling(const struct policy *policy,
                                       const struct sibling_query *query);

/*
 * Whether the rules for `host` judge a connection that `by_destination`, an address or `tcp` rule,
 * would allow unread. `named` is what policy_judge_name() said.
 */
bool policy_name_prevails(const struct policy *policy, const struct rule *by_destination,
                          struct verdict named, const char *host, uint16_t port,
                          enum protocol protocol);

/*
 * The restricted patterns whose addresses must be known; NULL past the last. There are none if no
 * rule allows a connection that an address could make a sibling.
 */
const struct rule *policy_watched_rule(const struct policy *policy, size_t index);
