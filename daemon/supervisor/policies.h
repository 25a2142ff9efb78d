/* The policy files: --policy, and those in --policy-dir. A failure's cause goes into `cause`. */
#pragma once

#include "policy/policy.h"
#include "supervisor/config.h"

/* A policy with its source, which is what a worker is sent. A zeroed value holds none. */
struct loaded_policy {
    struct policy *parsed;
    struct buf source;
};

/* As in struct policy_input. With a NULL reader, files are simply read. */
struct policy_reader {
    int (*read)(void *context, const char *path, struct buf *text);
    void *context;
};

/* Loads --policy, and checks every policy in --policy-dir. */
int policies_load_default(struct loaded_policy *policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, struct buf *cause);

/* Leaves `policy` zeroed if the sandbox has no file of its own. */
int policies_load_named(struct loaded_policy *policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause);

/* Whether such an entry of --policy-dir is meant as a policy. */
bool policies_is_named(const char *file_name);

/* Whether they were parsed from the same bytes. */
bool policies_same(const struct loaded_policy *one, const struct loaded_policy *other);

void policies_free(struct loaded_policy *policy);
