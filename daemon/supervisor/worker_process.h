/*
 * Keeps one worker running, and carries requests to it (ipc/worker_protocol.h). A worker holds
 * nothing that the supervisor cannot tell it again. So whenever one dies or stalls there is one
 * remedy: end it, and start another.
 */
#pragma once

#include "ipc/worker_protocol.h"
#include "sys/spawn.h"

struct supervisor;
struct worker_process;

/*
 * -ESRCH means that there is no process, or that the one which was asked has ended. Unless it
 * became a stray, its sockets are closed by then. The reply is borrowed, and empty after an error.
 */
typedef void worker_callback(void *context, int error, struct message *reply);

struct worker_request {
    enum worker_op op;
    json_t *body;       /* its members, which are taken; NULL if it has none */
    struct buf payload; /* borrowed, as the descriptors are */
    const int *fds;
    size_t fd_count;
    bool urgent; /* the process gets 2 s, whatever it is busy with; a paused one gets none */
    worker_callback *on_reply; /* may be NULL; may be called before the request is sent */
    void *context;
};

struct worker_process *worker_process_new(struct supervisor *supervisor);

/* Each process is sent worker_sync_all(). Takes `extra`, for the first record. Says why it failed.
 */
int worker_process_start(struct worker_process *worker, struct identity identity, bool with_marker,
                         json_t *extra);

/* Never blocks. A WORKER_RECORD that no process has confirmed is sent to the next. */
void worker_process_send(struct worker_process *worker, struct worker_request request);

/* Cancels the callbacks with this context. */
void worker_process_forget(struct worker_process *worker, const void *context);

/* Whether the present process has been sent such a request. */
bool worker_process_was_sent(const struct worker_process *worker, enum worker_op op);

/* Ends the process, for one that cannot be told what it must know. */
void worker_process_replace(struct worker_process *worker);

/* Nothing passes while it is paused, and the loop must not run meanwhile. */
void worker_process_pause(struct worker_process *worker, bool paused);

/* The present process, and an earlier one that could not be ended; zero for none. */
pid_t worker_process_pid(const struct worker_process *worker);
pid_t worker_process_stray(struct worker_process *worker);

/* Asks it to complete the log and exit. Does nothing a second time. */
void worker_process_stop(struct worker_process *worker);

/* What the worker has to say of a `run` at its end. */
struct worker_summary {
    struct buf text;          /* denials and failures, for a terminal */
    struct buf refused_ports; /* of uint16_t: where the command's loopback had no server */
    bool denied;              /* `text` has a denial */
    bool whole;               /* one worker saw all of the run, and has reported */
};

/*
 * These run the loop, and so are not for callbacks. The first waits until all that was sent is in
 * force, or says why not; only from then on is a process that ends replaced. The second sends a
 * request without members, and the caller frees `reply`. The third stops the worker, and fills
 * `summary`, which the caller frees. Those two may be NULL.
 */
int worker_process_await_ready(struct worker_process *worker);
int worker_process_await(struct worker_process *worker, enum worker_op op, struct message *reply);
void worker_process_await_stop(struct worker_process *worker, struct worker_summary *summary);
