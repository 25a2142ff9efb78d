/* Users: the one as whom the daemon's children run, and those that selectors name. */
#pragma once

#include "base/buf.h"
#include "sys/privilege.h"

struct uid_range {
    uint32_t first, last;
};

/*
 * `run_as` is a name, UID or UID:GID, or NULL for the default. Says why it failed; -EINVAL means
 * that there is no such user.
 */
int user_choose(struct identity *identity, const char *run_as);

/* Appends a struct uid_range for the user, and one for each of its subordinate ranges. */
int user_list_uids(struct buf *ranges, const char *option, const char *name);
