/* Keeps credentials out of the command's environment. Lists are strings, each with a NUL. */
#pragma once

#include "policy/policy.h"

/*
 * Copies this process's environment to `variables`. Each of the policy's credentials becomes a
 * placeholder, there and wherever another variable repeats its value. Other variables that hold a
 * credential are left out unless they are `kept`, and their names go to `removed`.
 */
void environment_make(const struct policy *policy, const struct buf *kept, struct buf *variables,
                      struct buf *removed);

/* Tells the user which were removed. */
void environment_report(const struct buf *removed);
