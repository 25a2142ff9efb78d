/* A credential's `command` runs outside the sandbox, so the sandbox must have no say in it. */
#pragma once

#include "cli/run/layout.h"

/* Zeroed, it is empty. */
struct command_environment {
    struct buf text;     /* NAME=VALUE, each with its NUL */
    struct buf pointers; /* to those, and then NULL */
};

/*
 * Makes the caller's environment, less each path in it that the sandbox can write. Fails, and says
 * why, if a command names such a path.
 */
int credential_commands_prepare(struct command_environment *environment,
                                const struct layout *layout, const struct policy *policy);
void credential_commands_free(struct command_environment *environment);
