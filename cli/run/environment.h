/* Keeps credentials out of the command's environment. Lists are strings, each with a NUL. */
#pragma once

#include "cli/run/layout.h"

/*
 * Copies this process's environment to `variables`, with `env.set`. Each of the policy's
 * credentials becomes a placeholder. Other variables that hold a credential are left out unless the
 * layout keeps them, and their names go to `removed`.
 */
void environment_make(const struct policy *policy, const struct layout *layout,
                      struct buf *variables, struct buf *removed);

/* Puts the placeholder wherever `text` has a credential's variable's value. Returns if it did. */
bool environment_blank(const struct policy *policy, struct buf *text);

/* Tells the user which were removed. */
void environment_report(const struct buf *removed);
