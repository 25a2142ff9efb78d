/* `files.private` and `files.text`: files that the command has, and the host never gets. */
#pragma once

#include "cli/run/layout.h"

/*
 * Makes what these places are mounted on, and their store under `directory`. Appends to `locks`
 * the descriptors that must stay open during the run. Says why it fails.
 */
int private_open(struct layout *layout, const struct policy *policy, const char *directory,
                 struct buf *locks);

/* Once those are closed: removes the files that only held a place, unless another run needs them.
 */
void private_close(const struct layout *layout);
