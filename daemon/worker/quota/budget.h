/* A sandbox's accounts: one for its own `limits`, and one for each rule's. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "worker/quota/ledger.h"

struct rule;
struct sandbox;

/*
 * `instance` tells apart the sandboxes that have had one name. `on_expiry` is called whenever a
 * `duration` runs out. The sandbox has its name and its policy.
 */
int budget_open(struct sandbox *sandbox, uint32_t instance,
                void (*on_expiry)(struct sandbox *sandbox));

/* After a change of policy: starts the clock of each `duration` that is new. */
void budget_follow(struct sandbox *sandbox);

/* No slot may be left. The second is for a sandbox that is closed, and gone for good. */
void budget_close(struct sandbox *sandbox);
int budget_forget(const char *name, uint32_t instance);

/* `rule` is NULL for the sandbox's own, and `limits` are that one's. NULL if none can be made. */
struct account *budget_account(struct sandbox *sandbox, const struct rule *rule,
                               const struct limits *limits);
bool account_expired(const struct account *account, uint64_t now_ms);

/* Appends to `list` an object for each set of limits, with what is spent of it. */
void budget_describe(struct sandbox *sandbox, json_t *list);

/* Takes back all that was spent, and starts each `duration` again. */
int budget_reset(struct sandbox *sandbox);
