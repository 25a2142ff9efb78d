/*
 * Keeps one worker running, and carries requests to it (ipc/worker_protocol.h). A worker holds
 * nothing that the supervisor cannot tell it again. So whenever one dies or stalls there is one
 * remedy: end it, and start another.
 */
#pragma once

#include "ipc/channel.h"
#include "ipc/worker_protocol.h"
#include "policy/file.h"

struct supervisor;

/* What the worker has to say of a `run` at its end. */
struct worker_summary {
    struct buf text;          /* denials and failures, for a terminal */
    struct buf refused_ports; /* of uint16_t: where the command's loopback had no server */
    bool denied;              /* `text` has a denial */
    bool whole;               /* one worker saw all of the run, and has reported */
};

struct worker_process {
    struct list link; /* in the pool */
    struct supervisor *supervisor;
    unsigned slot;
    enum {
        WORKER_DOWN,
        WORKER_RUNNING,
        WORKER_ENDING
    } state;
    pid_t pid, marker; /* zero for none */

    /* Only for one that an earlier supervisor started. It takes nothing new, and has no successor.
     */
    uint64_t drains_until_ms;
    uint32_t id_limit; /* it has no sandbox from this number on */

    /* Of the present process: what it was sent, and its latest reply to WORKER_STATUS. */
    bool sent[WORKER_OP_COUNT];
    struct policy_source sent_files;
    struct message status;
    uint64_t status_ms;

    bool restarts; /* a process that ends is replaced */
    bool stopping;
    struct worker_summary summary;

    /* The rest is worker_process.c's. */
    pid_t stray;
    struct channel channel;
    struct watch exit;
    struct timeout timer;
    struct list calls; /* oldest first */
    json_int_t last_seq;
    bool paused, replaced;
    uint64_t started_ms, delay_ms;
    json_t *unsent;   /* records that wait for the next process */
    uint64_t dropped; /* further ones, which it is told the number of */
};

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

/* Only one that is down may be freed. */
struct worker_process *worker_process_new(struct supervisor *supervisor, unsigned slot);
void worker_process_free(struct worker_process *worker);

/* Each process is sent worker_sync_all(). Takes `record`, which may be NULL. Says why it failed. */
int worker_process_start(struct worker_process *worker, json_t *record);

/* For a process that is running already, with no request open. Takes `channel`. */
int worker_process_adopt(struct worker_process *worker, int channel);

/* Never blocks. A WORKER_RECORD that no process has confirmed is sent to the next. */
void worker_process_send(struct worker_process *worker, struct worker_request request);

/* Cancels the callbacks with this context. */
void worker_process_forget(struct worker_process *worker, const void *context);

/* Whether no request, record or end is awaited. */
bool worker_process_is_quiet(const struct worker_process *worker);

/* Ends the process, for one that cannot be told what it must know. */
void worker_process_replace(struct worker_process *worker);

/* Nothing passes while it is paused, and the loop must not run meanwhile. */
void worker_process_pause(struct worker_process *worker, bool paused);

/* An earlier process that could not be ended; zero for none. Reaps one that has ended since. */
pid_t worker_process_stray(struct worker_process *worker);

/* Asks it to complete the log and exit. Does nothing a second time. */
void worker_process_stop(struct worker_process *worker);

/* worker_spawn.c. These set `pid` and `marker`, and return the other end of a new channel. */
int worker_spawn(struct worker_process *worker);
int worker_spawn_marker(struct worker_process *worker); /* ends the one before */
void worker_end_marker(struct worker_process *worker);
