/* Builds the command's files from the places of its layout, as a new root. */
#pragma once

#include "sandbox/layout.h"

/*
 * Call it in new mount and PID namespaces. It lists the overlays' paths in `overlays`, and leaves
 * /run writable. These say why they fail.
 */
int view_build(struct layout *layout, struct buf *overlays);

/* Closes what is not the host's to writes, and enters the working directory. */
int view_seal(const struct layout *layout);
