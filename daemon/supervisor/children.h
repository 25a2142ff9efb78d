/* Starts and ends the supervisor's children. */
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "sys/spawn.h"

/* The caller keeps the descriptors. */
struct children_plan {
    struct identity identity;
    bool marks; /* whether there is a marker */
    int audit_fd, head_fd;
};

/* A worker and, under `daemon`, its marker. Zeroed, there are none. */
struct children {
    pid_t worker, marker;
    int channel; /* to the worker */
    uid_t uid;
};

int children_start(struct children *children, const struct children_plan *plan);

/* Sends the worker SIGKILL, with or without CAP_KILL. */
void children_kill_worker(const struct children *children);

/*
 * Closes the channel, which makes them leave, and kills those that do not. Returns the worker's
 * wait status.
 */
int children_end(struct children *children);

/* Under `run`, the finder (helpers/finder.c). Zeroed, there is none. */
struct finder {
    uv_poll_t first_question;
    int channel, inside;
    pid_t init, pid;
};

/*
 * Returns the worker's end of the channel, or says why not. The process starts at the first
 * question. `inside` is any socket of the sandbox's network, and stays the caller's.
 */
int finder_open(struct finder *finder, uv_loop_t *loop, int inside, pid_t init);

/* The loop must then finish closing its handles before `finder` is freed. */
void finder_close(struct finder *finder);
