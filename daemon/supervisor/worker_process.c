/*
 * A worker holds nothing that the supervisor cannot tell it again. So whenever one dies, stalls or
 * fails to take in a change, there is one remedy: end it, and start another.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/control/control_handlers.h"
#include "sys/log.h"

enum {
    CALL_TIMEOUT_MS = 10000,
    URGENT_TIMEOUT_MS = 2000,
    LOOK_FOR_KILL_MS = 100,
    UNSENT_MAX = 256,
    FIRST_DELAY_MS = 20,
    LAST_DELAY_MS = 5000,
    STABLE_MS = 10000 /* a worker that lived this long resets the delay */
};

/* Whatever the call is for, a kill does not wait behind it for longer than for one of its own. */
static int await_reply(struct keeper *keeper, int timeout_ms)
{
    struct pollfd channel = {.fd = keeper->children.channel, .events = POLLIN};
    for (int waited_ms = 0; waited_ms < timeout_ms; waited_ms += LOOK_FOR_KILL_MS) {
        if (TEMP_FAILURE_RETRY(poll(&channel, 1, LOOK_FOR_KILL_MS)) > 0)
            return 0;
        if (waited_ms >= URGENT_TIMEOUT_MS &&
            callers_want_kill(CONTAINER_OF(keeper, struct supervisor, keeper)))
            break;
    }
    return -ETIMEDOUT;
}

/* Takes the request's body, and borrows the rest. `reply` may be NULL. */
static int call_within(struct keeper *keeper, struct message request, struct message *reply,
                       int timeout_ms)
{
    struct message answer = {0};
    int channel = keeper->children.channel;
    int error = keeper->children.worker ? channel_send(channel, &request, timeout_ms) : -ESRCH;
    json_decref(request.body);
    if (!error)
        error = await_reply(keeper, timeout_ms);
    if (!error)
        error = channel_receive(channel, &answer, timeout_ms);
    if (error == -ETIMEDOUT)
        children_kill_worker(&keeper->children);
    json_int_t reported = message_number(&answer, "error");
    if (reported)
        error = reported < 0 && reported >= -EHWPOISON ? (int)reported : -EPROTO;
    if (reply && !error)
        *reply = answer;
    else
        message_free(&answer);
    return error;
}

int keeper_exchange(struct keeper *keeper, struct message request, struct message *reply)
{
    return call_within(keeper, request, reply, CALL_TIMEOUT_MS);
}

struct message keeper_request(const char *op)
{
    return (struct message){.body = json_pack("{ss}", "op", op)};
}

static json_t *make_record(const struct supervisor *supervisor, enum audit_event event,
                           const struct supervised *sandbox, json_t *extra)
{
    const struct loaded_policy *policy =
        sandbox ? supervised_policy(supervisor, sandbox) : &supervisor->policy;
    return json_pack("{ss si ss ss* so}", "op", "record", "event", event, "policy",
                     policy_hash(policy->parsed), "sandbox", sandbox ? sandbox->name : NULL,
                     "extra", extra);
}

static int send_record(struct supervisor *supervisor, enum audit_event event, json_t *extra)
{
    json_t *body = make_record(supervisor, event, NULL, extra);
    return keeper_exchange(&supervisor->keeper, (struct message){.body = body}, NULL);
}

/* A record that the worker itself refuses is counted there. */
static bool is_undelivered(int error)
{
    return error == -ETIMEDOUT || error == -ESRCH || error == -EPIPE;
}

static int send_unsent(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    for (json_t *body; (body = json_array_get(keeper->unsent, 0));) {
        int error = keeper_exchange(keeper, (struct message){.body = json_incref(body)}, NULL);
        if (is_undelivered(error))
            return error;
        json_array_remove(keeper->unsent, 0);
    }
    if (!keeper->dropped)
        return 0;
    int error = send_record(supervisor, AUDIT_CONTROL,
                            json_pack("{ss ss sI}", "reason", reason_name(REASON_AUDIT_UNAVAILABLE),
                                      "detail", "records were dropped while there was no worker",
                                      "count", (json_int_t)keeper->dropped));
    if (is_undelivered(error))
        return error;
    keeper->dropped = 0;
    return 0;
}

/* Returns the worker's wait status. */
static int end_worker(struct keeper *keeper)
{
    uv_handle_t *poll = (uv_handle_t *)&keeper->channel_poll;
    if (poll->loop && !uv_is_closing(poll))
        uv_close(poll, NULL);
    pid_t worker = keeper->children.worker;
    int status = children_end(&keeper->children);
    if (worker && waitpid(worker, NULL, WNOHANG) == 0)
        keeper->stray = worker;
    return status;
}

static void say_ended(int status, const char *consequence)
{
    if (WIFSIGNALED(status))
        log_msg("the worker died of SIG%s%s", sigabbrev_np(WTERMSIG(status)), consequence);
    else
        log_msg("the worker ended with status %d%s", WEXITSTATUS(status), consequence);
}

static void on_restart(uv_timer_t *timer);

static void restart_later(struct keeper *keeper)
{
    if (keeper->children.worker)
        say_ended(end_worker(keeper), "; connections wait for the next");
    uv_update_time(keeper->restart.loop);
    if (!keeper->delay_ms || uv_now(keeper->restart.loop) - keeper->started_ms >= STABLE_MS)
        keeper->delay_ms = FIRST_DELAY_MS;
    else if ((keeper->delay_ms *= 2) > LAST_DELAY_MS)
        keeper->delay_ms = LAST_DELAY_MS;
    uv_timer_start(&keeper->restart, on_restart, keeper->delay_ms, 0);
}

/* A worker never speaks unasked, so this is the end of its stream. */
static void on_channel(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    restart_later(CONTAINER_OF(poll, struct keeper, channel_poll));
}

static int start_worker(struct supervisor *supervisor, enum audit_event event, json_t *extra)
{
    struct keeper *keeper = &supervisor->keeper;
    struct children_plan plan = {
        .identity = supervisor->identity,
        .marks = supervisor->config.daemon,
        .audit_fd = supervisor->log.fd,
        .head_fd = supervisor->log.head_fd,
    };
    keeper->started_ms = uv_now(&supervisor->loop);
    int error = children_start(&keeper->children, &plan);
    if (error)
        json_decref(extra);
    else
        error = send_record(supervisor, event, extra);
    return error ? error : send_unsent(supervisor);
}

static int launch(struct supervisor *supervisor, enum audit_event event, json_t *extra)
{
    struct keeper *keeper = &supervisor->keeper;
    int error = start_worker(supervisor, event, extra);
    if (!error)
        error = briefing_replay(supervisor);
    if (!error)
        error = supervisor_poll(supervisor, &keeper->channel_poll, keeper->children.channel,
                                on_channel);
    if (error) {
        end_worker(keeper);
        log_msg("cannot start the worker: %s", error == -EPIPE ? "it ended" : strerror(-error));
    }
    return error;
}

static void on_restart(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, keeper.restart);
    if (launch(supervisor, AUDIT_CONTROL, json_pack("{ss}", "action", "worker-restart")))
        restart_later(&supervisor->keeper);
}

int keeper_start(struct supervisor *supervisor, json_t *extra)
{
    uv_timer_init(&supervisor->loop, &supervisor->keeper.restart);
    return launch(supervisor, AUDIT_POLICY, extra);
}

void keeper_stop(struct supervisor *supervisor, json_t *extra, struct buf *denials)
{
    struct keeper *keeper = &supervisor->keeper;
    if (keeper->restart.loop)
        uv_timer_stop(&keeper->restart);
    /* The records that wait, and the stop's own, need a worker. It is given no sandbox. */
    if (keeper->restart.loop && !keeper->children.worker &&
        start_worker(supervisor, AUDIT_CONTROL, json_pack("{ss}", "action", "worker-restart")))
        log_msg("the log lacks its last records, since no worker can be started");
    send_record(supervisor, AUDIT_CONTROL, extra);
    struct message reply;
    if (keeper_exchange(keeper, keeper_request("stop"), &reply) == 0) {
        if (denials)
            buf_append(denials, buf_data(&reply.payload), buf_size(&reply.payload));
        message_free(&reply);
    }
    int status = end_worker(keeper);
    if (status)
        say_ended(status, "");
}

int keeper_restart_if_failed(struct keeper *keeper, int error)
{
    if (error && keeper->children.worker)
        restart_later(keeper);
    return error;
}

/* Only an operator causes control records, such as a kill's, so those need no bound. */
static void keep_unsent(struct keeper *keeper, enum audit_event event, json_t *body)
{
    if (!keeper->unsent)
        keeper->unsent = json_array();
    bool fits = event == AUDIT_CONTROL || json_array_size(keeper->unsent) < UNSENT_MAX;
    if (!fits || json_array_append(keeper->unsent, body) < 0)
        keeper->dropped++;
}

int keeper_record(struct supervisor *supervisor, enum audit_event event,
                  const struct supervised *sandbox, json_t *extra)
{
    /* A log that is full is no reason to cut live streams, and a dead worker is seen anyway. */
    struct keeper *keeper = &supervisor->keeper;
    json_t *body = make_record(supervisor, event, sandbox, extra);
    int error = keeper_call(supervisor, json_incref(body), NULL);
    if (is_undelivered(error))
        keep_unsent(keeper, event, body);
    json_decref(body);
    return error;
}

int keeper_call(struct supervisor *supervisor, json_t *body, struct message *reply)
{
    int error = keeper_exchange(&supervisor->keeper, (struct message){.body = body}, reply);
    if (error == -ETIMEDOUT)
        restart_later(&supervisor->keeper);
    return error;
}

void keeper_replace_if_stalled(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper_restart_if_failed(
        keeper, call_within(keeper, keeper_request("status"), NULL, URGENT_TIMEOUT_MS));
}

pid_t keeper_stray(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    if (keeper->stray && waitpid(keeper->stray, NULL, WNOHANG) != 0)
        keeper->stray = 0;
    return keeper->stray;
}

int keeper_ask_status(struct supervisor *supervisor, struct message *reply)
{
    struct keeper *keeper = &supervisor->keeper;
    return keeper_restart_if_failed(keeper,
                                    keeper_exchange(keeper, keeper_request("status"), reply));
}
