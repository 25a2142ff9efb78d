/* What statx() tells of a file and stat() does not. */
#pragma once

#include <time.h>

/* Returns 1, 0 or a negative errno. `flags` is zero or AT_SYMLINK_NOFOLLOW. */
int statx_is_mount_root(const char *path, int flags);

/* Returns -ENODATA if the file system keeps no such time. */
int statx_birth_time(const char *path, struct timespec *out);
