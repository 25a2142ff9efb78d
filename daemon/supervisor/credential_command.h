/* One run of a credential's `command`. Nothing here waits for it. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Zeroed, it is not running. */
struct credential_command {
    pid_t pid;
    int fd;
    uint64_t started_ms;
    struct buf output;
};

/*
 * It has no capability, terminal, input or standard error, and starts in /. `variables` ends with
 * NULL. Returns a negative errno if no process could be made.
 */
int credential_command_start(struct credential_command *command, char *const *argv,
                             char **variables);

/* Returns whether it has ended. `*fault` is then NULL if `output` holds its answer. */
bool credential_command_poll(struct credential_command *command, size_t max_bytes,
                             const char **fault);

/* Kills it, if it runs, and frees its output. */
void credential_command_stop(struct credential_command *command);
