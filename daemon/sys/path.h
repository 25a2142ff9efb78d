/* Paths as the kernel resolves them. A canonical path is absolute, and has no link, "." or "..". */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/buf.h"

/* Whether `path` is `directory` or lies beneath it. Both are canonical. */
bool path_within(const char *path, const char *directory);

/* Returns `out`, which holds `name` if that is absolute, and is empty if the result is too long. */
char *path_join(char out[PATH_MAX], const char *directory, const char *name);

/* Returns `out`, which holds the directory of an absolute path. */
char *path_parent(char out[PATH_MAX], const char *path);

/* What follows the last slash, or all of `path` if it has none. */
const char *path_name(const char *path);

/* As realpath(), but the end of an absolute path need not exist. */
bool path_resolve(char out[PATH_MAX], const char *path);

/* Returns `out`, in which a leading "~" of `path` has become `home`. */
char *path_expand(char out[PATH_MAX], const char *path, const char *home);

/* Opens a canonical path with O_PATH. It fails if a link has appeared on the way. */
int path_open(const char *path);

/* `entry` is absolute, and only its last component can be a link; `target` is then its text. */
typedef int path_visitor(void *context, const char *entry, const struct stat *status,
                         const char *target);

/* Visits, from the root down, each directory entry on which the meaning of `path` depends. */
int path_walk(const char *path, path_visitor *visit, void *context);

/* Makes what is missing on the way; `visit` may be NULL. Returns an O_PATH descriptor, or a
 * negative errno. */
int path_make_directory(const char *path, mode_t mode, path_visitor *visit, void *context);

/* The next entry but "." and "..", with its d_type. After the last it closes `listing`, if any. */
const struct dirent *listing_next(DIR *listing);

/* A list of paths in a buf, each with its NUL. */
void paths_add(struct buf *paths, const char *path);
bool paths_have(const struct buf *paths, const char *path);
const char *paths_next(const struct buf *paths, const char *previous);

// NOLINTNEXTLINE(bugprone-macro-parentheses): `path` is a name that the macro declares.
#define paths_each(path, paths) for (const char *path = NULL; ((path) = paths_next(paths, path));)
