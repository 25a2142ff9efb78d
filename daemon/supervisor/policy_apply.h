/* Puts a change to the files or the grants in force. A NULL `only` is every sandbox. */
#pragma once

#include "supervisor/supervisor.h"

/*
 * The caller logs between begin, which changes the kernel's rules, and finish, which tells the
 * worker. If the first fails, it takes its change back and calls policy_apply_begin_or_halt().
 */
int policy_apply_begin(struct supervisor *supervisor, struct sandbox_entry *only,
                       struct buf *cause);
int policy_apply_begin_or_halt(struct supervisor *supervisor, struct sandbox_entry *only);
void policy_apply_finish(struct supervisor *supervisor, const struct sandbox_entry *only);

/* If a policy is wide, these say and log that, and add it to `warnings`. Pointers may be NULL. */
void policy_announce(struct supervisor *supervisor, const struct sandbox_entry *sandbox,
                     const struct policy *policy, json_t *warnings);
void policy_announce_files(struct supervisor *supervisor, json_t *warnings);
