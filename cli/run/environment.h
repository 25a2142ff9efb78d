/* Keeps credentials out of the command's environment, which is the caller's own until exec. */
#pragma once

#include "policy/policy.h"

/*
 * Puts a placeholder in the variable of each of the policy's credentials, and wherever another
 * repeats its value. Removes, and names, the others that hold a credential, apart from the `kept`.
 * It says why it fails.
 */
int environment_clean(const struct policy *policy, const struct buf *kept);

/* Lists the names that would be removed. `kept` and `names` are lists as in sys/path.h. */
void environment_list_removed(const struct policy *policy, const struct buf *kept,
                              struct buf *names);
