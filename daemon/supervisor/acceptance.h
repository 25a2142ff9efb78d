/*
 * A policy that a command could have written is never used unseen. postern keeps a copy of each
 * policy file as it was last used. A file that differs from its copy needs `postern accept` if a
 * run could have made the change (supervisor/write_log.h), however the file is edited after that.
 */
#pragma once

#include <limits.h>

#include "policy/policy.h"

/* Where this user's copies and write log are; NULL if there is no such place. */
const char *acceptance_directory(char out[PATH_MAX]);

/* -EPERM, with the changes in `cause`, or zero. */
int acceptance_check(const struct policy *policy, struct buf *cause);

/*
 * Accepts the files, and appends the changes to `report`. It is -EAGAIN, and only shows them, if
 * they are not the ones that a refusal last showed.
 */
int acceptance_give(const struct policy *policy, struct buf *report);

/* Brings every copy up to date, or marks its file. Call it before and after a run. */
void acceptance_sweep(void);
