/* One generation of the supervisor's children: a worker and, under `daemon`, its marker. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "audit/audit.h"
#include "sys/privilege.h"

/* The caller keeps `audit_fd`. */
struct children_plan {
    struct identity identity;
    uint32_t mark; /* zero for no marker */
    int audit_fd;
    struct audit_head *head;
};

/* Zeroed, there are none. */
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
