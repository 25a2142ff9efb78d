/* The policies that are built into the binary: the fragments of policies/, and profiles/. */
#pragma once

#include "policy/policy.h"

struct shipped {
    const char *name, *text;
};

/* Each list ends with an entry that has no name. */
extern const struct shipped shipped_fragments[], shipped_profiles[];

/* Letter case does not count. NULL if there is none. */
const struct shipped *shipped_find(const struct shipped *list, const char *name);

/* Appends, for a name that is not in the list, the nearest that is, and then all of them. */
void shipped_explain(struct buf *out, const struct shipped *list, const char *name);

typedef bool variable_test(const void *context, const char *name);

/* Appends a profile as a policy. Of each `#if NAME`, `#elif NAME` and `#else`, one part stays. */
void shipped_expand(struct buf *out, const struct shipped *profile, variable_test *is_set,
                    const void *context);

/* The variables in which a well-known API's clients look for this credential, and then NULL. */
const char *const *shipped_key_variables(const struct credential *credential);
