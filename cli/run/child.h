/*
 * The sandbox as postern sees it from outside, and as its caller should: as one ordinary process.
 * A function that fails has already said why.
 *
 *     child_create(); child_furnish(); start the worker; child_await_command(); child_run();
 *     child_kill(); child_free(); child_exit_status();
 */
#pragma once

#include <uv.h>

#include "cli/run/layout.h"
#include "cli/run/plan.h"
#include "sys/listeners.h"

struct child;

struct child_end {
    int status;
    int signal; /* that killed the command, or zero */
};

/*
 * Starts building the sandbox. Call it before any thread or loop exists. It leaves the signals that
 * it will forward blocked.
 */
int child_create(struct child **job, const struct plan *plan);

/* Gives it its files, and takes its network's descriptors, which the caller then owns. */
int child_furnish(struct child *job, const struct layout *layout, struct listeners *listeners,
                  int *nflog_fd);

/* Waits until it is built, with the command held before exec. */
int child_await_command(struct child *job);

/* The process from which all others in the sandbox descend. */
pid_t child_init(const struct child *job);

/* Asks for one more path to be hidden from the command. False if it must be asked again. */
bool child_hide(const struct child *job, const char *path);

/* Called just before postern stops with its command, and again when it goes on. */
typedef void child_stop_listener(void *context, bool stopped);

/* Lets the command go, and runs the loop until it ends or something else stops the loop. */
struct child_end child_run(struct child *job, uv_loop_t *loop, child_stop_listener *on_stop,
                           void *context);

/* Kills what is left of the sandbox, and waits for that. Takes NULL. */
void child_kill(struct child *job);

/* After child_kill(), and after the loop has finished closing handles. Takes NULL. */
void child_free(struct child *job);

/* Dies of the signal that killed the command, if one did. Otherwise returns the status. */
int child_exit_status(struct child_end end);
