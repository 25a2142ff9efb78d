/*
 * Holds one request, or one connection that is not read, to the limits of its sandbox and its rule.
 *
 * A connection has a slot on each account that it has used. That counts once towards
 * `connections`, and once towards `concurrent` until the connection closes. Each further
 * request that is in flight on it at the same time counts towards `concurrent` too.
 */
#pragma once

#include "policy/policy.h"

struct quota_slot;
struct sandbox;

enum scope {
    SCOPE_RULE,
    SCOPE_SANDBOX,
    SCOPE_COUNT
};

/* What one request or connection has in use. Zeroed, it limits nothing. */
struct quota_usage {
    struct quota_slot *slots[SCOPE_COUNT];
    uint64_t reserved[SCOPE_COUNT]; /* its part of each account's */
};

/* Who asks. `rule` may be NULL, and `slots` is the list that its connection keeps. */
struct quota_subject {
    struct sandbox *sandbox;
    const struct rule *rule;
    struct quota_slot **slots;
};

/* Which limit is in the way. */
struct quota_denial {
    const char *detail; /* a constant clause */
    enum scope scope;
    unsigned retry_s; /* zero if waiting will not help */
};

/* The verdict for a subject with that `rule`. It names the rule only if the limit is the rule's. */
struct verdict quota_verdict(const struct quota_denial *denial, const struct rule *rule);

/* Whether any limit applies, so that a cost is worth working out. */
bool quota_applies(const struct quota_subject *subject);

/*
 * Counts a new request or connection, unless it is over a limit. `upload_bytes` are reserved and
 * not yet spent, so that requests which come together do not each begin and then run out.
 */
bool quota_admit(struct quota_usage *usage, const struct quota_subject *subject, uint64_t url_bytes,
                 uint64_t upload_bytes, struct quota_denial *denial);

/* For what is already under way: moves it to the present limits. Fails if its time is up. */
bool quota_renew(struct quota_usage *usage, const struct quota_subject *subject,
                 struct quota_denial *denial);

bool quota_limits_upload(const struct quota_usage *usage);

/* Spends as much of `size` as is left, and returns that. `denial` is set if it is not all. */
uint64_t quota_spend(struct quota_usage *usage, uint64_t size, struct quota_denial *denial);

/*
 * For a DNS question or a datagram, which belongs to no connection and is sent whole or not at all.
 * Only `upload` and `duration` apply, and the subject's `slots` are not used. The first spends
 * nothing.
 */
bool quota_covers_packet(const struct quota_subject *subject, uint64_t size,
                         struct quota_denial *denial);
bool quota_spend_packet(const struct quota_subject *subject, uint64_t size,
                        struct quota_denial *denial);

void quota_release(struct quota_usage *usage);

/* When the connection closes, after its usages are released. */
void quota_slots_free(struct quota_slot **slots);
