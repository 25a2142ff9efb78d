/* Git's configuration files, as git-config(1) describes their syntax. */
#pragma once

#include <limits.h>

#include "base/buf.h"

#define GIT_CONFIG_MAX_BYTES (256 * KIB)

/* Start with `at` on the text, and the rest zeroed. */
struct git_config {
    const char *at;
    size_t section_size;
    char key[1024]; /* "section.subsection.name", in lower case apart from the subsection */
    char value[PATH_MAX];
};

/* Reads the next setting. Returns 1, 0 at the end, or -EINVAL. */
int git_config_next(struct git_config *config);

/*
 * Whether two files differ only in settings that make git run nothing and contact no new server,
 * such as user.name or a branch's upstream. Keys that match `extra_keys`, as
 * text_matches_any() takes them, count as harmless too.
 */
bool git_config_change_is_harmless(struct buf *before, struct buf *after,
                                   const char *const *extra_keys);
