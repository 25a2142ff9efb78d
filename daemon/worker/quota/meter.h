/*
 * Holds one request, or one connection that is not read, to the limits of its sandbox and its rule.
 *
 * A connection has a claim on each account that it has used. That counts once towards
 * `connections`, and takes one place of `concurrent` until the connection closes. Each further
 * request that is in flight on it at the same time takes another.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "policy/policy.h"

struct claim;
struct sandbox;

enum scope {
    SCOPE_RULE,
    SCOPE_SANDBOX,
    SCOPE_COUNT
};

/* A zeroed meter limits nothing. */
struct meter {
    struct claim *claims[SCOPE_COUNT];
    uint64_t reserved[SCOPE_COUNT]; /* its part of each account's */
};

/* Who asks. `rule` may be NULL, and `claims` is the list that its connection keeps. */
struct payer {
    struct sandbox *sandbox;
    const struct rule *rule;
    struct claim **claims;
};

/* What is known to be needed beforehand. */
struct demand {
    uint64_t url_bytes, upload_bytes;
};

/* Which limit is in the way. */
struct excess {
    const char *detail; /* a constant clause */
    enum scope scope;
    unsigned retry_s; /* zero if waiting will not help */
};

/* Whether any limit applies, so that a demand is worth working out. */
bool meter_applies(const struct payer *payer);

/*
 * Counts the newcomer, unless it is over a limit. Its upload is reserved, not yet spent, so that
 * requests which come together do not each begin and then run out.
 */
bool meter_admit(struct meter *meter, const struct payer *payer, struct demand demand,
                 struct excess *excess);

/* For what is already under way: moves it to the present limits. Fails if its time is up. */
bool meter_renew(struct meter *meter, const struct payer *payer, struct excess *excess);

bool meter_limits_upload(const struct meter *meter);

/* Spends as much of `size` as is left, and returns that. `excess` is set if it is not all. */
uint64_t meter_spend(struct meter *meter, uint64_t size, struct excess *excess);

/*
 * For a DNS question or a datagram, which belongs to no connection and is sent whole or not at all.
 * Only `upload` and `duration` apply, and the payer's `claims` are not used. The first spends
 * nothing.
 */
bool meter_covers(const struct payer *payer, uint64_t size, struct excess *excess);
bool meter_pay(const struct payer *payer, uint64_t size, struct excess *excess);

void meter_release(struct meter *meter);

/* When the connection closes, after its meters are released. */
void claims_free(struct claim **claims);
