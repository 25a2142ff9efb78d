/*
 * The policy files: --policy, and those in --policy-dir. Every load reads its files again, and
 * parses only those that no policy in use has. A failure's cause goes into `cause`.
 */
#pragma once

#include "policy/policy.h"
#include "supervisor/config.h"

/* As in struct policy_input. With a NULL reader, files are simply read. */
struct policy_reader {
    int (*read)(void *context, const char *path, struct buf *text);
    void *context;
};

/* Loads --policy, and checks every policy in --policy-dir. */
int policies_load_default(struct policy **policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, struct buf *cause);

/* Gives NULL if the sandbox has no file of its own. */
int policies_load_named(struct policy **policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause);

/* Whether such an entry of --policy-dir is meant as a policy. */
bool policies_is_named(const char *file_name);
