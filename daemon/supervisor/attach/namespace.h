/*
 * The namespace attachment, and the supervisor of `postern run`: one sandbox, in a network
 * namespace of its own. Call these in the order of this file. One that
 * fails has already said why.
 */
#pragma once

#include "supervisor/supervisor.h"

/*
 * Loads the policy, locks the state directory and opens the audit log. It starts no process and
 * changes no signal, and every descriptor is close-on-exec. Returns NULL on failure.
 */
struct supervisor *namespace_prepare(const struct supervisor_config *config);

/* Starts the worker, which needs no network yet. Does not wait. */
int namespace_start_worker(void);

/* How a live sandbox follows its policy. Each appends to `cause` if it fails. */
struct namespace_hooks {
    int (*admit)(void *context, const struct policy *policy, struct buf *cause);
    int (*apply)(void *context, const struct sandbox_entry *sandbox, struct buf *cause);
    void *context;
};

/* Gives it the sandbox, and does not wait. Takes the listeners and `nflog_fd`, even on failure. */
int namespace_attach(struct listeners *listeners, int nflog_fd, pid_t init,
                     struct namespace_hooks hooks);

/* Makes the CA and reads the roots, unless that is done. */
int namespace_make_ca(struct buf *cause);

/* Waits until the sandbox is served. The caller then runs libuv's default loop. */
int namespace_await_ready(void);

/*
 * Nothing passes while the worker is paused, and the loop must not run meanwhile. A kill that
 * arrives during the pause takes effect before anything passes again.
 */
void namespace_pause(bool paused);

/* Waits until origins have all that the command sent, stops the worker, and fills `summary`. */
void namespace_stop(struct worker_summary *summary);

/* At any stage. Removes a default state directory. The loop must not run afterwards. */
void namespace_close(void);
