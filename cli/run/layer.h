/*
 * A layer takes the changes that the command makes to one directory, in overlayfs's form. A store
 * is a directory of layers, which one run at a time has locked.
 */
#pragma once

#include "cli/run/layout.h"

#define LAYER_FILES "files"
#define LAYER_WORK "work"
#define LAYER_PATH "path" /* a link to the directory */

enum {
    LAYER_MAX_DEPTH = 200 /* of directories that are moved or removed */
};

/* Returns `layer`, which is the path of the layer for `directory`; empty without memory. */
char *layer_path(char layer[PATH_MAX], const char *store, const char *directory);

/* Makes the layer for `directory`, or readies it for another mount. Its path goes in `layer`. */
int layer_prepare(char layer[PATH_MAX], const char *store, const char *directory, mode_t mode);

/* Returns a descriptor that holds the store's lock, or a negative errno. */
int layer_lock_store(const char *store);

/* Whether a file must be kept. */
typedef bool layer_filter(const void *context, const struct stat *status);

/* As `rm -rf`, but for what `keep`, unless NULL, keeps. Returns whether `name` is gone. */
bool layer_remove(int directory, const char *name, layer_filter *keep, const void *context);

/*
 * Gives the caches and browser profiles, or else the places of `files.private`, a store under
 * `directory`. Each project has its own, so that a run cannot poison what another project's runs
 * execute; and one more for each run at once. Returns a descriptor that holds its lock, or a
 * negative errno; the places then end with the run.
 */
int layer_open_store(struct layout *layout, const char *directory, bool is_private);
