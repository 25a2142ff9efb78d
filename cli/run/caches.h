/*
 * The store (layer.h) for the command's caches and browser profiles. Each project has its own, so
 * that a run cannot poison what another project's runs execute; and one more for each run at once.
 */
#pragma once

#include "cli/run/layout.h"

/*
 * Finds a store under `directory` and gives it to those places. Returns a descriptor that holds its
 * lock, or a negative errno; the places then end with the run.
 */
int caches_open(struct layout *layout, const char *directory);
