/*
 * The workers. Each sandbox has a slot, and each slot in use has one worker that takes its traffic.
 * After `postern restart`, that slot's earlier workers go on beside it until they have drained.
 */
#pragma once

#include "audit/audit.h"
#include "supervisor/worker_process.h"
#include "sys/spawn.h"

struct sandbox_entry;

struct worker_pool {
    struct identity identity;
    bool have_markers;
    unsigned count;
    struct worker_process *slots[WORKERS_MAX]; /* the first always runs */
    int nflogs[WORKERS_MAX];                   /* each slot's socket; zero for none */
    struct list all;                           /* those that were started, or adopted */
    bool are_all_started;                      /* a slot starts with its first sandbox */
    bool is_taking_over; /* those that drain are told nothing, since half would mislead them */
    time_t started;      /* the first, or else the latest that took the place of another */
    struct audit_totals totals;
    struct timeout sweep;
    void (*on_finder_stalled)(void);
};

/* Every worker that must hear of a change to the sandbox; of any, for NULL. */
// NOLINTBEGIN(bugprone-macro-parentheses): `worker` is a name that the macro declares.
#define worker_each(worker, supervisor, sandbox) \
    for (struct worker_process *worker = NULL;   \
         (worker = workers_next(supervisor, sandbox, worker));)
// NOLINTEND(bugprone-macro-parentheses)
struct worker_process *workers_next(const struct supervisor *supervisor,
                                    const struct sandbox_entry *sandbox,
                                    const struct worker_process *worker);

/* Raises the number of slots to `count`. */
int workers_grow(struct supervisor *supervisor, unsigned count);

/* The one with the fewest sandboxes. */
struct worker_process *workers_choose(const struct supervisor *supervisor);

/* Starts the first, which logs `record`. The second starts any other that is wanted from then on.
 */
int workers_start(struct supervisor *supervisor, json_t *record);
void workers_need(struct worker_process *worker);

/* The sender keeps it until `on_done`, so that waiting for the workers cannot fail. */
struct gathering {
    size_t awaited;
    worker_callback *on_reply;
    void (*on_done)(void *context);
    void *context;
};

/* Sends the request to each, with its `on_reply`, and then calls `on_done` with its context. */
void workers_send(struct supervisor *supervisor, const struct sandbox_entry *only,
                  struct worker_request request, struct gathering *gathering,
                  void (*on_done)(void *context));

/* Acts on `worker->status`, which came with these `totals`. */
void workers_take_status(struct worker_process *worker, const struct buf *totals);

/* How many the sandbox has, as its workers last said. */
size_t workers_connections(const struct sandbox_entry *sandbox);

/* What keeps some sandbox's traffic from passing, as a clause; NULL if nothing does. */
const char *workers_trouble(const struct supervisor *supervisor);

/* Why the log cannot be written, as the workers last said; NULL if it can. */
const char *workers_log_error(const struct supervisor *supervisor);

/*
 * These run the loop, and so are not for callbacks. The first waits until all that was sent is in
 * force, or says why not; only from then on is the first worker replaced if it ends. The second
 * sends all a request without members, and fills `reply`, which may be NULL, with the last one.
 * The third stops them, and takes `last`, the members of a final control record, or NULL.
 */
int workers_await_ready(struct supervisor *supervisor);
int workers_await(struct supervisor *supervisor, enum worker_op op, struct message *reply);
void workers_await_stop(struct supervisor *supervisor, json_t *last);
