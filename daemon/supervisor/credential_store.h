/* The values of credentials: one for each file, variable or command, however many policies name it.
 */
#pragma once

#include "base/map.h"
#include "policy/policy.h"

#define SLOT_BIT(slot) ((uint64_t)1 << (slot))

/* A zeroed store is empty. */
struct credential_store {
    struct map values;
    uint64_t unsent;  /* the slots whose workers have not heard of a change */
    bool is_busy;     /* a refresh has found a command running; the caller clears it */
    char **variables; /* the environment of commands; NULL for this process's own */
};

/* Reads the policy's values, but for commands, which first run at a refresh. If one is unusable,
 * `cause` says why, and never what it holds. */
int credential_store_load(struct credential_store *store, const struct policy *policy,
                          struct buf *cause);

/* Lets the workers in these slots have the policy's values. */
void credential_store_lend(struct credential_store *store, const struct policy *policy,
                           uint64_t slots);

/*
 * A round: lend and refresh with every policy in use, and then sweep. That takes back what was not
 * lent again, drops the values which no policy has named, and tells of each that has changed.
 * `text` begins with its name.
 */
typedef void credential_listener(struct credential_store *store, bool usable, const char *text);
void credential_store_refresh(struct credential_store *store, const struct policy *policy);
void credential_store_sweep(struct credential_store *store, credential_listener *on_change);

/* NULL unless it is usable. Valid until the next load or refresh. */
const char *credential_store_value(struct credential_store *store,
                                   const struct credential *credential);

/* Appends the usable values that a slot was lent, as the payload of WORKER_CREDENTIALS. */
void credential_store_write(const struct credential_store *store, uint64_t slot, struct buf *pairs);
void credential_store_free(struct credential_store *store);
