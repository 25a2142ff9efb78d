/*
 * /tmp and the like are overlays, so that the host's sockets there lead nowhere. What the command
 * changes waits in a store (layer.h) on the same file system, and moves to the host's at exit.
 */
#pragma once

#include <stdint.h>

#include "cli/run/layout.h"

/* Returns `out`: the directory in `temp` that holds this user's stores. */
char *temp_dirs_store(char out[PATH_MAX], const char *temp);

/*
 * Gives each PLACE_TEMP a store, within the directory that its `text` names, and appends the
 * descriptors that hold their locks to `locks`. It says why it fails, and what a run that crashed
 * has left.
 */
int temp_dirs_open(struct layout *layout, struct buf *locks);

/*
 * Once the sandbox is gone, moves the changes. It leaves alone what the host has changed since
 * `began_ns`, and appends to `summary` what it left. Lists the places that it changed in `changed`.
 */
void temp_dirs_commit(struct layout *layout, int64_t began_ns, struct buf *changed,
                      struct buf *summary);
