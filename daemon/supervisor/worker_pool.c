#include "supervisor/worker_pool.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "supervisor/supervisor.h"
#include "sys/log.h"

enum {
    SILENCE_MS = 2500, /* a worker that is silent for this long makes postern unhealthy */
};

static bool concerns(const struct worker_process *worker, const struct sandbox_entry *sandbox)
{
    if (worker->drains_until_ms &&
        (worker->supervisor->workers.is_taking_over || worker->state == WORKER_DOWN))
        return false;
    return !sandbox || sandbox->worker == worker ||
           (sandbox->worker->slot == worker->slot && sandbox->id < worker->id_limit);
}

struct worker_process *workers_next(const struct supervisor *supervisor,
                                    const struct sandbox_entry *sandbox,
                                    const struct worker_process *worker)
{
    const struct list *all = &supervisor->workers.all;
    for (struct list *node = worker ? worker->link.next : all->next; node != all; node = node->next)
        if (concerns(CONTAINER_OF(node, struct worker_process, link), sandbox))
            return CONTAINER_OF(node, struct worker_process, link);
    return NULL;
}

int workers_grow(struct supervisor *supervisor, unsigned count)
{
    struct worker_pool *pool = &supervisor->workers;
    for (; pool->count < count; pool->count++)
        if (!(pool->slots[pool->count] = worker_process_new(supervisor, pool->count)))
            return -ENOMEM;
    return 0;
}

struct worker_process *workers_choose(const struct supervisor *supervisor)
{
    size_t loads[WORKERS_MAX] = {0}, least = 0;
    sandbox_each (sandbox, supervisor)
        loads[sandbox->worker->slot]++;
    for (size_t slot = 0; slot < supervisor->workers.count; slot++)
        least = loads[slot] < loads[least] ? slot : least;
    return supervisor->workers.slots[least];
}

int workers_start(struct supervisor *supervisor, json_t *record)
{
    supervisor->workers.started = time(NULL);
    list_append(&supervisor->workers.all, &supervisor->workers.slots[0]->link);
    return worker_process_start(supervisor->workers.slots[0], record);
}

void workers_need(struct worker_process *worker)
{
    struct worker_pool *pool = &worker->supervisor->workers;
    if (!pool->are_all_started || list_linked(&worker->link))
        return;
    list_append(&pool->all, &worker->link);
    worker->restarts = true;
    (void)worker_process_start(worker, NULL);
}

static void leave(struct gathering *gathering)
{
    if (--gathering->awaited == 0)
        gathering->on_done(gathering->context);
}

static void on_gathered(void *context, int error, struct message *reply)
{
    struct gathering *gathering = context;
    if (gathering->on_reply)
        gathering->on_reply(gathering->context, error, reply);
    leave(gathering);
}

void workers_send(struct supervisor *supervisor, const struct sandbox_entry *only,
                  struct worker_request request, struct gathering *gathering,
                  void (*on_done)(void *context))
{
    *gathering = (struct gathering){1, request.on_reply, on_done, request.context};
    request.on_reply = on_gathered;
    request.context = gathering;
    worker_each (worker, supervisor, only) {
        gathering->awaited++;
        json_incref(request.body);
        worker_process_send(worker, request);
    }
    json_decref(request.body);
    leave(gathering);
}

/* One of another version may count other things. */
static void add_totals(struct audit_totals *totals, const struct buf *payload)
{
    uint64_t *sums = (uint64_t *)totals;
    const uint64_t *counts = (const void *)payload->memory;
    for (size_t i = 0; buf_size(payload) == sizeof *totals && i < sizeof *totals / sizeof *sums;
         i++)
        sums[i] += counts[i];
}

static void replace_marker(struct worker_process *worker)
{
    log_msg("the marker does not answer");
    int fd = worker_spawn_marker(worker);
    if (fd < 0)
        return;
    worker_process_send(worker, (struct worker_request){WORKER_MARKER, .fds = &fd, .fd_count = 1});
    close(fd);
}

/* Not from their own callbacks, which still use them. */
static void on_sweep(struct timeout *sweep)
{
    struct worker_pool *pool = CONTAINER_OF(sweep, struct worker_pool, sweep);
    list_each (node, &pool->all) {
        struct worker_process *worker = CONTAINER_OF(node, struct worker_process, link);
        if (worker->drains_until_ms && worker->state == WORKER_DOWN &&
            !worker_process_stray(worker))
            worker_process_free(worker);
    }
}

void workers_take_status(struct worker_process *worker, const struct buf *totals)
{
    struct worker_pool *pool = &worker->supervisor->workers;
    add_totals(&pool->totals, totals);
    if (worker->state != WORKER_RUNNING || worker->stopping)
        return;
    if (pool->have_markers && message_flag(&worker->status, "marker_stalled"))
        replace_marker(worker);
    if (pool->on_finder_stalled && message_flag(&worker->status, "finder_stalled"))
        pool->on_finder_stalled();
    if (worker->drains_until_ms &&
        (message_flag(&worker->status, "idle") || loop_now_ms() >= worker->drains_until_ms))
        worker_process_stop(worker);
    if (worker == pool->slots[0])
        timeout_start(&pool->sweep, 0, on_sweep);
}

size_t workers_connections(const struct sandbox_entry *sandbox)
{
    size_t count = 0;
    worker_each (worker, sandbox->supervisor, sandbox)
        count += (uint32_t)json_integer_value(
            json_object_get(json_object_get(worker->status.body, "connections"), sandbox->name));
    return count;
}

const char *workers_log_error(const struct supervisor *supervisor)
{
    worker_each (worker, supervisor, NULL) {
        int error = (int)-(message_number(&worker->status, "audit_error") % 4096);
        if (error)
            return strerror(error);
        if (message_flag(&worker->status, "audit_blocked"))
            return "it takes no more records";
    }
    return NULL;
}

const char *workers_trouble(const struct supervisor *supervisor)
{
    worker_each (worker, supervisor, NULL) {
        if (worker->drains_until_ms)
            continue;
        if (worker->state != WORKER_RUNNING)
            return "a worker is restarting";
        if (loop_awake_ms() - worker->status_ms > SILENCE_MS)
            return "a worker does not answer";
        if (message_flag(&worker->status, "marker_stalled"))
            return "a marker does not answer";
    }
    return workers_log_error(supervisor) ? "the audit log cannot be written" : NULL;
}

struct awaited {
    struct gathering gathering;
    struct message *reply;
    int error;
    bool is_done;
};

static void on_awaited(void *context, int error, struct message *reply)
{
    struct awaited *awaited = context;
    awaited->error = awaited->error ? awaited->error : error;
    if (!awaited->reply)
        return;
    message_free(awaited->reply);
    *awaited->reply = *reply;
    *reply = (struct message){0};
}

static void on_all_awaited(void *awaited)
{
    ((struct awaited *)awaited)->is_done = true;
}

int workers_await(struct supervisor *supervisor, enum worker_op op, struct message *reply)
{
    struct awaited awaited = {.reply = reply};
    if (reply)
        *reply = (struct message){0};
    workers_send(supervisor, NULL,
                 (struct worker_request){op, .on_reply = on_awaited, .context = &awaited},
                 &awaited.gathering, on_all_awaited);
    while (!awaited.is_done)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    return awaited.error;
}

/* The first goes ahead, so that its record opens the log. */
int workers_await_ready(struct supervisor *supervisor)
{
    struct worker_pool *pool = &supervisor->workers;
    int error = workers_await(supervisor, WORKER_SYNC, NULL);
    if (pool->are_all_started)
        return 0;
    if (error) {
        log_msg("cannot start the worker: %s", error == -ESRCH ? "it ended" : strerror(-error));
        return error;
    }
    pool->slots[0]->restarts = pool->are_all_started = true;
    sandbox_each (sandbox, supervisor)
        workers_need(sandbox->worker);
    if (pool->count > 1)
        (void)workers_await(supervisor, WORKER_SYNC, NULL);
    return 0;
}

static void stop_all_but(struct supervisor *supervisor, const struct worker_process *spared)
{
    for (bool any_runs = true; any_runs;) {
        any_runs = false;
        worker_each (worker, supervisor, NULL) {
            if (worker != spared)
                worker_process_stop(worker);
            any_runs |= worker != spared && worker->state != WORKER_DOWN;
        }
        if (any_runs)
            uv_run(uv_default_loop(), UV_RUN_ONCE);
    }
}

void workers_await_stop(struct supervisor *supervisor, json_t *last)
{
    supervisor->workers.is_taking_over = supervisor->workers.are_all_started = false;
    stop_all_but(supervisor, supervisor->workers.slots[0]);
    if (last)
        supervisor_record(supervisor, AUDIT_CONTROL, NULL, last);
    stop_all_but(supervisor, NULL);
}
