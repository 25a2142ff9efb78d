/* What the commands that control an instance share. */
#pragma once

#include <jansson.h>

#include "cli/cli.h"

/* A new request; `sandbox` may be NULL. */
json_t *operate_request(const char *op, const char *sandbox);

/* Says a reply's "warnings" and "leaks", and returns the number of leaks. */
size_t operate_say_notes(const json_t *reply);

/*
 * Sends `body`, which it takes, with any --sandbox, to one instance. Prints the reply, as JSON or
 * with `print`, and says its notes. Returns the exit status, which is 1 if there is a leak.
 */
int operate(const struct options *options, json_t *body, void (*print)(const json_t *reply));
