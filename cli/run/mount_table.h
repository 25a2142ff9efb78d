/* The mounts of the caller's namespace, from /proc/self/mountinfo. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

struct mount_entry {
    dev_t device;
    const char *root;  /* the directory of the file system that is mounted */
    const char *point; /* where */
};

/* Zeroed, it is empty. */
struct mount_table {
    struct buf text, entries;
};

int mount_table_read(struct mount_table *table);
int mount_table_parse(struct mount_table *table); /* from `text`, which need not be trusted */
void mount_table_free(struct mount_table *table);

/* NULL past the last. */
const struct mount_entry *mount_table_at(const struct mount_table *table, size_t index);

/* The mount that holds a canonical path. NULL in a chroot whose root is no mount. */
const struct mount_entry *mount_table_find(const struct mount_table *table, const char *path);
bool mount_table_has_beneath(const struct mount_table *table, const char *path);

/* Lists the other paths at which `path`, or a part of it, is mounted. */
void mount_table_list_aliases(const struct mount_table *table, const char *path, struct buf *paths);
