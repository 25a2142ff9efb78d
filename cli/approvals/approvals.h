/* What `approvals`, `approve` and `reject` share with the prompt. */
#pragma once

#include "cli/client/broadcast.h"

/*
 * A new array of the requests in a broadcast's responses, the first to lapse first. Where there are
 * several instances, each has the "state_dir" and "pid" of its own.
 */
json_t *held_gather(const struct broadcast *broadcast);

struct held_answer {
    bool approve;
    uint64_t lasts_ms; /* for a host; zero for once */
};

/*
 * A NULL `state_dir` is any. Returns what was decided on, as a new object; NULL after saying why
 * not. An approval that lasts is followed by a grant, and the object then has that in "grant".
 */
json_t *held_decide(const char *state_dir, const char *id, struct held_answer answer);

void held_print(const json_t *request);
void held_print_summary(const json_t *request); /* the method, host and sandbox, with no newline */
void held_print_decision(const json_t *request, struct held_answer answer);

/* prompt.c: asks about each request until input ends. */
void prompt_run(const char *state_dir, const char *sandbox);
