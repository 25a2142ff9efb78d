/*
 * Clients keep addresses over a restart. So each sandbox's latest DNS answers are in a file in the
 * state directory, which only its worker reads (worker/dns/answer_history.h).
 */
#pragma once

#include <stdint.h>

#include "sys/state_dir.h"

/* Returns a descriptor, or a negative errno. A temporary directory has no such files. */
int answer_file_open(const struct state_dir *dir, const char *sandbox, uint32_t instance);
void answer_file_remove(const struct state_dir *dir, const char *sandbox, uint32_t instance);

/* Removes those from before the machine started, which no client can remember. */
void answer_files_sweep(const struct state_dir *dir);
