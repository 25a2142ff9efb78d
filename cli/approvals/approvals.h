/* What `approvals`, `approve` and `reject` share with the prompt. */
#pragma once

#include "cli/client/broadcast.h"

/*
 * A new array of the requests in a broadcast's responses, the first to lapse first. Where there are
 * several instances, each has the "state_dir" and "pid" of its own.
 */
json_t *held_gather(const struct broadcast *broadcast);

/* A NULL `state_dir` is any. Returns the request, as a new object; NULL after saying why not. */
json_t *held_decide(const char *state_dir, const char *id, bool approve);

void held_print(const json_t *request);
void held_print_summary(const json_t *request); /* the method, host and sandbox, with no newline */
void held_print_decision(const json_t *request, bool approve);

/* prompt.c: asks about each request until input or the last instance ends. */
void prompt_run(const char *state_dir, const char *sandbox);
