/* What init does while the command runs, to keep the mounts true as the host's files change. */
#pragma once

#include "cli/run/socket_masks.h"

enum {
    UPKEEP_INTERVAL_MS = 100
};

struct upkeep {
    struct layout *layout;
    struct socket_masks *sockets;
    struct buf overlays; /* their paths, from mounts_build() */
    struct buf contexts; /* a descriptor for each, from upkeep_start() */
    size_t next_place;
};

/* Call it in the new root, before the command can change that. */
void upkeep_start(struct upkeep *upkeep);

/* Hides the state directory or the log of an instance that has started since. */
void upkeep_hide(struct upkeep *upkeep, const char *path);

void upkeep_run(struct upkeep *upkeep);
