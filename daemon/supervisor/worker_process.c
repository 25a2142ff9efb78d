/*
 *   state     requests                          the timer
 *   DOWN      fail at once                      starts the next process
 *   RUNNING   are sent                          asks for a status, and counts how long they wait
 *   ENDING    wait, and fail when it is DOWN    gives up on a process that SIGKILL has not ended
 */
#include "supervisor/worker_process.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/macros.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"
#include "sys/privilege.h"

enum {
    TICK_MS = 250,
    HEARTBEAT_MS = 500,
    REPLY_TIMEOUT_MS = 8000,
    URGENT_TIMEOUT_MS = 2000,
    EXIT_TIMEOUT_MS = 5000,
    FIRST_DELAY_MS = 20,
    LAST_DELAY_MS = 5000,
    STABLE_MS = 10000, /* a worker that lived this long resets the delay */
    UNSENT_MAX = 256,
};

struct call {
    struct list link;
    json_int_t seq;
    uint64_t waited_ms;
    enum worker_op op;
    bool urgent;
    json_t *record; /* to be kept if it is not confirmed */
    worker_callback *on_reply;
    void *context;
};

static void on_timer(struct timeout *timer);

/* Only an operator causes control records, such as a kill's, so those need no bound. */
static void keep_unsent(struct worker_process *worker, json_t *record)
{
    bool fits = json_integer_value(json_object_get(record, "event")) == AUDIT_CONTROL ||
                json_array_size(worker->unsent) < UNSENT_MAX;
    if (!fits || json_array_append(worker->unsent, record) < 0)
        worker->dropped++;
}

static void finish_call(struct call *call, int error, struct message *reply)
{
    list_remove(&call->link);
    if (call->on_reply)
        call->on_reply(call->context, error, error ? &(struct message){0} : reply);
    json_decref(call->record);
    free(call);
}

static void restart(struct worker_process *worker)
{
    worker->replaced = true;
    worker->supervisor->workers.started = time(NULL);
    (void)worker_process_start(
        worker, supervisor_make_record(worker->supervisor, AUDIT_CONTROL, NULL,
                                       json_pack("{ss}", "action", "worker-restart")));
}

/* The last records need a process too, so a stop allows one more. It is given no sandbox. */
static void plan_restart(struct worker_process *worker)
{
    bool has_records = json_array_size(worker->unsent) || worker->dropped;
    if (worker->drains_until_ms)
        return;
    if (worker->stopping && has_records && worker->restarts) {
        worker->restarts = false;
        restart(worker);
    } else if (worker->stopping && has_records) {
        log_msg("the log lacks its last records, since no worker would take them");
    } else if (!worker->stopping && worker->restarts) {
        bool stable = !worker->delay_ms || loop_awake_ms() - worker->started_ms >= STABLE_MS;
        worker->delay_ms = stable ? FIRST_DELAY_MS : MIN(2 * worker->delay_ms, LAST_DELAY_MS);
        timeout_start(&worker->timer, worker->delay_ms, on_timer);
    }
}

static void reap(struct worker_process *worker)
{
    int status = 0;
    const char *next =
        worker->restarts && !worker->stopping ? "; connections wait for the next" : "";
    if (waitpid(worker->pid, &status, WNOHANG) == 0)
        worker->stray = worker->pid;
    else if (WIFSIGNALED(status))
        log_msg("the worker died of signal %d%s", WTERMSIG(status), next);
    else if (status || !worker->stopping)
        log_msg("the worker ended with status %d%s", WEXITSTATUS(status), next);
    if (worker->stray != worker->pid)
        audit_file_forget_writer(&worker->supervisor->log, worker->pid);
    worker_end_marker(worker);
    message_free(&worker->status);
    watch_close(&worker->exit);
    timeout_stop(&worker->timer);
    worker->state = WORKER_DOWN;
    worker->pid = 0;
    for (struct list *node; (node = list_pop(&worker->calls));) {
        struct call *call = CONTAINER_OF(node, struct call, link);
        if (call->record)
            keep_unsent(worker, call->record);
        finish_call(call, -ESRCH, NULL);
    }
    plan_restart(worker);
}

static void on_pidfd(struct watch *exit)
{
    reap(CONTAINER_OF(exit, struct worker_process, exit));
}

void worker_process_replace(struct worker_process *worker)
{
    if (worker->state != WORKER_RUNNING)
        return;
    worker->state = WORKER_ENDING;
    privilege_kill(worker->pid, worker->supervisor->workers.identity.uid);
    channel_close(&worker->channel);
    timeout_start(&worker->timer, EXIT_TIMEOUT_MS, on_timer);
    /* It becomes readable only after the kernel has closed the process's sockets. */
    int pidfd = (int)syscall(__NR_pidfd_open, worker->pid, 0);
    if (pidfd >= 0)
        (void)watch_start(&worker->exit, pidfd, on_pidfd);
}

/*
 * A request that waits its turn is charged only for the time that it is first in line. A record
 * waits for the log, which no other process could write either. Counting ticks leaves out the time
 * for which the supervisor itself was stopped or busy.
 */
static bool has_stalled(struct worker_process *worker)
{
    bool is_first = true;
    list_each (node, &worker->calls) {
        struct call *call = CONTAINER_OF(node, struct call, link);
        bool overtakes = worker_ops[call->op].overtakes;
        if (call->op != WORKER_RECORD && (overtakes || is_first))
            call->waited_ms += TICK_MS;
        is_first &= overtakes;
        if (call->waited_ms >= (call->urgent ? URGENT_TIMEOUT_MS : REPLY_TIMEOUT_MS))
            return true;
    }
    return false;
}

static void ask_for_status(struct worker_process *worker)
{
    list_each (node, &worker->calls)
        if (CONTAINER_OF(node, struct call, link)->op == WORKER_STATUS)
            return;
    if (!worker->stopping && loop_awake_ms() - worker->status_ms >= HEARTBEAT_MS)
        worker_process_send(worker, (struct worker_request){.op = WORKER_STATUS});
}

static void on_timer(struct timeout *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, timer);
    if (worker->state == WORKER_DOWN) {
        restart(worker);
    } else if (worker->state == WORKER_ENDING) {
        reap(worker);
    } else if (has_stalled(worker)) {
        log_msg("the worker does not answer");
        worker_process_replace(worker);
    } else {
        timeout_start(timer, TICK_MS, on_timer);
        worker_process_stray(worker);
        ask_for_status(worker);
    }
}

static void take_reply(struct worker_process *worker, struct call *call, int error,
                       struct message *reply)
{
    bool is_status = call->op == WORKER_STATUS && !error;
    if (is_status) {
        message_free(&worker->status);
        worker->status = (struct message){.body = json_incref(reply->body)};
        worker->status_ms = loop_awake_ms();
    }
    finish_call(call, error, reply);
    if (is_status)
        workers_take_status(worker, &reply->payload);
}

/* The worker reads the workload's bytes, so nothing that it says is taken on trust. */
static bool on_reply(struct channel *channel, struct message *reply)
{
    struct worker_process *worker = CONTAINER_OF(channel, struct worker_process, channel);
    json_int_t seq = message_number(reply, "seq"), error = message_number(reply, "error");
    struct list *node = worker->calls.next;
    while (node != &worker->calls && CONTAINER_OF(node, struct call, link)->seq != seq)
        node = node->next;
    if (node == &worker->calls || error > 0 || error < -EHWPOISON || error == -ESRCH)
        worker_process_replace(worker);
    else
        take_reply(worker, CONTAINER_OF(node, struct call, link), (int)error, reply);
    message_free(reply);
    return worker->state == WORKER_RUNNING;
}

static void on_channel_end(struct channel *channel)
{
    worker_process_replace(CONTAINER_OF(channel, struct worker_process, channel));
}

static int post(struct worker_process *worker, const struct worker_request *request)
{
    assert(request->fd_count <= MESSAGE_MAX_FDS);
    const struct message_type *type = &worker_ops[request->op].message;
    struct message message = {.body =
                                  json_pack("{ss sI sI}", "op", type->op, "seq", worker->last_seq,
                                            "fds", (json_int_t)request->fd_count),
                              .payload = request->payload};
    for (; message.fd_count < request->fd_count; message.fd_count++)
        message.fds[message.fd_count] = request->fds[message.fd_count];
    bool has_members = request->body || type->members[0].name;
    int error = has_members && json_object_update(message.body, request->body)
                    ? -ENOMEM
                    : channel_post(&worker->channel, &message);
    json_decref(message.body);
    (void)channel_flush(&worker->channel, 0); /* a failure is met again in the channel's turn */
    worker->sent[request->op] |= !error;
    return error;
}

static int begin_call(struct worker_process *worker, const struct worker_request *request)
{
    if (worker->state == WORKER_DOWN)
        return -ESRCH;
    struct call *call = malloc(sizeof *call);
    if (!call)
        return -ENOMEM;
    *call = (struct call){.seq = ++worker->last_seq,
                          .op = request->op,
                          .urgent = request->urgent,
                          .on_reply = request->on_reply,
                          .context = request->context};
    int error = worker->state == WORKER_RUNNING ? post(worker, request) : 0;
    if (error) {
        free(call);
        return error;
    }
    call->record = request->op == WORKER_RECORD ? json_incref(request->body) : NULL;
    list_append(&worker->calls, &call->link);
    return 0;
}

void worker_process_send(struct worker_process *worker, struct worker_request request)
{
    /* A process that went on would forward what waits for it before it read the request. */
    if (request.urgent && worker->paused)
        worker_process_replace(worker);
    int error = begin_call(worker, &request);
    /* A process that has not heard of a change would go on by the old state. */
    if (error && worker_ops[request.op].cost != COSTS_REQUEST && request.op != WORKER_ADD)
        worker_process_replace(worker);
    if (error && request.op == WORKER_RECORD)
        keep_unsent(worker, request.body);
    json_decref(request.body);
    if (error && request.on_reply)
        request.on_reply(request.context, error, &(struct message){0});
}

static void send_unsent(struct worker_process *worker)
{
    json_int_t dropped = (json_int_t)worker->dropped;
    worker->dropped = 0;
    for (size_t left = json_array_size(worker->unsent); left > 0; left--) {
        json_t *record = json_incref(json_array_get(worker->unsent, 0));
        json_array_remove(worker->unsent, 0);
        worker_process_send(worker, (struct worker_request){WORKER_RECORD, .body = record});
    }
    if (!dropped)
        return;
    json_t *extra =
        json_pack("{ss ss sI}", "reason", reason_name(REASON_AUDIT_UNAVAILABLE), "detail",
                  "records were dropped while there was no worker", "count", dropped);
    supervisor_record(worker->supervisor, AUDIT_CONTROL, NULL, extra);
}

static void on_stopped(void *context, int error, struct message *reply)
{
    (void)error;
    struct worker_process *worker = context;
    struct worker_summary *summary = &worker->summary;
    const json_t *denied = json_object_get(reply->body, "denied");
    summary->denied = json_is_true(denied);
    summary->whole = denied && !worker->replaced;
    buf_append(&summary->text, buf_data(&reply->payload), buf_size(&reply->payload));
    size_t i;
    const json_t *port;
    json_array_foreach (json_object_get(reply->body, "refused"), i, port)
        buf_append(&summary->refused_ports, &(uint16_t){(uint16_t)json_integer_value(port)},
                   sizeof(uint16_t));
}

static void send_stop(struct worker_process *worker)
{
    worker_process_send(
        worker, (struct worker_request){WORKER_STOP, .on_reply = on_stopped, .context = worker});
}

int worker_process_adopt(struct worker_process *worker, int channel)
{
    worker->state = WORKER_RUNNING;
    worker->started_ms = worker->status_ms = loop_awake_ms();
    memset(worker->sent, 0, sizeof worker->sent);
    policy_source_free(&worker->sent_files);
    worker->channel = (struct channel){.on_message = on_reply, .on_end = on_channel_end};
    timeout_start(&worker->timer, TICK_MS, on_timer);
    int error = channel_open(&worker->channel, channel);
    if (error)
        worker_process_replace(worker);
    return error;
}

int worker_process_start(struct worker_process *worker, json_t *record)
{
    worker->started_ms = loop_awake_ms();
    int channel = worker_spawn(worker);
    int error = channel < 0 ? channel : worker_process_adopt(worker, channel);
    if (error) {
        log_msg("cannot start the worker: %s", strerror(-error));
        json_decref(record);
        if (channel < 0)
            plan_restart(worker);
        return error;
    }
    if (record)
        worker_process_send(worker, (struct worker_request){WORKER_RECORD, .body = record});
    /* That record is about this process, and must not pile up while processes fail to start. */
    list_each (node, &worker->calls) {
        json_decref(CONTAINER_OF(node, struct call, link)->record);
        CONTAINER_OF(node, struct call, link)->record = NULL;
    }
    send_unsent(worker);
    if (worker->stopping)
        send_stop(worker);
    else
        worker_sync_all(worker);
    return 0;
}

struct worker_process *worker_process_new(struct supervisor *supervisor, unsigned slot)
{
    struct worker_process *worker = malloc(sizeof *worker);
    if (worker)
        *worker = (struct worker_process){.supervisor = supervisor,
                                          .slot = slot,
                                          .calls = {&worker->calls, &worker->calls},
                                          .unsent = json_array()};
    return worker;
}

void worker_process_free(struct worker_process *worker)
{
    assert(worker->state == WORKER_DOWN);
    list_remove(&worker->link);
    timeout_stop(&worker->timer);
    policy_source_free(&worker->sent_files);
    buf_free(&worker->summary.text);
    buf_free(&worker->summary.refused_ports);
    json_decref(worker->unsent);
    free(worker);
}

void worker_process_forget(struct worker_process *worker, const void *context)
{
    list_each (node, &worker->calls)
        if (CONTAINER_OF(node, struct call, link)->context == context)
            CONTAINER_OF(node, struct call, link)->on_reply = NULL;
}

bool worker_process_is_quiet(const struct worker_process *worker)
{
    return worker->state != WORKER_ENDING && list_empty(&worker->calls) &&
           json_array_size(worker->unsent) == 0 &&
           !(worker->stopping && worker->state == WORKER_RUNNING);
}

void worker_process_pause(struct worker_process *worker, bool paused)
{
    worker->paused = paused;
    if (worker->state == WORKER_RUNNING)
        kill(worker->pid, paused ? SIGSTOP : SIGCONT);
}

pid_t worker_process_stray(struct worker_process *worker)
{
    if (worker->stray && waitpid(worker->stray, NULL, WNOHANG) != 0) {
        audit_file_forget_writer(&worker->supervisor->log, worker->stray);
        worker->stray = 0;
    }
    return worker->stray;
}

void worker_process_stop(struct worker_process *worker)
{
    if (worker->stopping)
        return;
    worker->stopping = true;
    send_stop(worker);
    if (worker->state == WORKER_DOWN) {
        timeout_stop(&worker->timer);
        plan_restart(worker);
    }
}
