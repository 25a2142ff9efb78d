/* Builds the command's files from the places of its layout, as a new root. */
#pragma once

#include "cli/run/layout.h"

/*
 * Call it in new mount and PID namespaces. It lists the overlays' paths in `overlays`, and leaves
 * /run writable. These say why they fail.
 */
int mounts_build(struct layout *layout, struct buf *overlays);

/* Closes what is not the host's to writes, and enters the working directory. */
int mounts_seal(const struct layout *layout);
