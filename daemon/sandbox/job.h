/*
 * The sandbox as postern sees it from outside, and as its caller should: as one ordinary process.
 * A function that fails has already said why.
 *
 *     job_create(); job_furnish(); start the worker; job_await_command(); job_run();
 *     job_kill(); job_free(); job_exit_status();
 */
#pragma once

#include <uv.h>

#include "sandbox/layout.h"
#include "sandbox/plan.h"
#include "supervisor/listeners.h"

struct job;

struct job_end {
    int status;
    int signal; /* that killed the command, or zero */
};

/*
 * Starts building the sandbox. Call it before any thread or loop exists. It leaves the signals that
 * it will forward blocked.
 */
int job_create(struct job **job, const struct plan *plan);

/* Gives it its files, and takes its network's descriptors, which the caller then owns. */
int job_furnish(struct job *job, const struct layout *layout, struct listeners *listeners,
                int *nflog_fd);

/* Waits until it is built, with the command held before exec. */
int job_await_command(struct job *job);

/* The process from which all others in the sandbox descend. */
pid_t job_init(const struct job *job);

/* Asks for one more path to be hidden from the command. False if it must be asked again. */
bool job_hide(const struct job *job, const char *path);

/* Called just before postern stops with its command, and again when it goes on. */
typedef void job_stop_listener(void *context, bool stopped);

/* Lets the command go, and runs the loop until it ends or something else stops the loop. */
struct job_end job_run(struct job *job, uv_loop_t *loop, job_stop_listener *on_stop, void *context);

/* Kills what is left of the sandbox, and waits for that. Takes NULL. */
void job_kill(struct job *job);

/* After job_kill(), and after the loop has finished closing handles. Takes NULL. */
void job_free(struct job *job);

/* Dies of the signal that killed the command, if one did. Otherwise returns the status. */
int job_exit_status(struct job_end end);
