/*
 * The files that policies are compiled from. A file is parsed and indexed once, and is then shared
 * by every policy that includes it. Nothing here does I/O.
 *
 * Only one thread at a time may compile. Any thread may hold references, but the last reference to
 * a file in a cache must be dropped by the thread that owns the cache.
 */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "policy/policy.h"

enum policy_file_kind {
    POLICY_FILE_MAIN,
    POLICY_FILE_ALLOW,  /* the --allow rules; each ends in a NUL */
    POLICY_FILE_GRANTS, /* in the same form */
    POLICY_FILE_INCLUDE,
    POLICY_FILE_FRAGMENT, /* an include that is built into the binary */
    POLICY_FILE_PROFILE,  /* likewise, and its `credentials` and `command` count too */
};

struct policy_file {
    atomic_size_t references;
    struct list link; /* in its cache */
    uint64_t id;      /* unique in its cache; zero outside any */
    enum policy_file_kind kind;
    struct buf text;
    struct file_content *content; /* NULL until a policy is compiled from it */
    char name[];                  /* begins the source of each of its rules */
};

/* The files that are in use. It holds no references: a file leaves it when it is freed. */
struct policy_cache {
    struct list files;
    uint64_t last_id;
};

/* Takes `text`. The new file is in no cache. NULL without memory. */
struct policy_file *policy_file_new(enum policy_file_kind kind, const char *name, struct buf *text);
struct policy_file *policy_file_ref(struct policy_file *file);
void policy_file_unref(struct policy_file *file);

/*
 * A file's place in the tree of includes. Files are numbered in the order they are read, so a
 * file's includes follow it without a gap. --allow and grants have the place of the main file.
 * A profile comes last, and counts as included by every other file.
 */
#define POLICY_PLACE_PROFILE UINT16_MAX

struct policy_place {
    uint16_t number, last_included;
};

struct policy_part {
    struct policy_file *file;
    struct policy_place place;
    bool is_root; /* read from a path on the command line; known only where it was read */
};

/* All that a policy is compiled from, apart from its grants. */
struct policy_source {
    struct policy_part *parts; /* in order of precedence */
    size_t count;
    enum policy_mode mode; /* as in struct policy_input */
};

const struct policy_source *policy_source(const struct policy *policy);
bool policy_source_equal(const struct policy_source *one, const struct policy_source *other);

/* Takes the reference to `file`, which may be NULL for want of memory. */
int policy_source_add(struct policy_source *source, struct policy_file *file,
                      struct policy_place place);
bool policy_source_has(const struct policy_source *source, const struct policy_file *file);
void policy_source_free(struct policy_source *source);

/* Makes again the policy that `source` is of. It fails as policy_parse() does. */
int policy_compile(struct policy **policy, const struct policy_source *source, struct buf *error);

/* The files that were read from a path, the main file first; NULL past the last. */
const struct policy_file *policy_file_at(const struct policy *policy, size_t index);

/* The same, of those that the command line named: with --policy or --include. */
const struct policy_file *policy_root_at(const struct policy *policy, size_t index);

/* The policy without its grants; and those, as policy_grant() took them. */
struct policy *policy_base(struct policy *policy);
const struct buf *policy_grants(const struct policy *policy);
bool policy_has_grants(const struct policy *policy, const struct buf *rules);
