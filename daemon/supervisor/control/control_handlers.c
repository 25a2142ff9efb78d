#include "supervisor/control/control_handlers.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

#include "ipc/pod.h"
#include "supervisor/kill_switch.h"
#include "supervisor/reload.h"
#include "sys/files.h"

/* Who logged in, which sudo does not change. */
static json_t *describe_login(pid_t pid)
{
    char path[64];
    struct buf text = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/loginuid", pid);
    unsigned long uid = file_read(path, KIB, &text) || !buf_size(&text)
                            ? UINT32_MAX
                            : strtoul(buf_text(&text), NULL, 10);
    buf_free(&text);
    return uid < UINT32_MAX ? json_integer((json_int_t)uid) : NULL;
}

json_t *control_actor(const struct control_request *request, const char *action)
{
    const struct ucred *peer = &request->peer;
    const struct passwd *user = getpwuid(peer->uid);
    return json_pack("{ss sI so* si so*}", "action", action, "uid", (json_int_t)peer->uid, "user",
                     user ? message_string(user->pw_name) : NULL, "pid", peer->pid, "loginuid",
                     describe_login(peer->pid));
}

/* Keeps the gravest error of several workers. */
static void note_error(void *context, int error, struct message *reply)
{
    (void)reply;
    struct control_request *request = context;
    if (error && (!request->error || request->error == -ESRCH))
        request->error = error;
}

static void ask_workers(struct control_request *request, enum worker_op op, json_t *body,
                        worker_callback *on_reply, void (*on_done)(void *request))
{
    workers_send(request->supervisor, request->sandbox,
                 (struct worker_request){op, body, .on_reply = on_reply, .context = request},
                 &request->gathering, on_done);
}

static void handle_ca(struct control_request *request)
{
    const struct buf *pem = &request->supervisor->secrets.ca.certificate;
    if (buf_size(pem))
        control_reply(request, json_pack("{ss%}", "certificate", buf_data(pem), buf_size(pem)));
    else
        control_refuse(request, NULL, "this run has no CA, since its policy inspects no host");
}

static void handle_down(struct control_request *request)
{
    if (request->hooks->on_down)
        request->hooks->on_down(request);
    else
        control_refuse(request, NULL,
                       "this instance is a `postern run`, which ends with its command");
}

static void handle_restart(struct control_request *request)
{
    if (request->hooks->on_restart)
        request->hooks->on_restart(request);
    else
        control_refuse(request, NULL, "this instance is a `postern run`; only a daemon restarts");
}

static void handle_pod(struct control_request *request)
{
    if (request->hooks->on_pod)
        request->hooks->on_pod(request);
    else
        control_refuse(request, NULL, "this postern was started without --pods");
}

/* Changes of policy. A worker that has ended passes nothing, and the next is told the new one. */

static void on_in_force(void *context)
{
    struct control_request *request = context;
    control_reply(request, json_incref(request->report));
}

static void reply_when_in_force(struct control_request *request, struct buf *cause)
{
    if (request->report)
        ask_workers(request, WORKER_SYNC, NULL, NULL, on_in_force);
    else
        control_refuse(request, "invalid", "%s",
                       buf_size(cause) ? buf_text(cause) : "out of memory");
    buf_free(cause);
}

static void handle_reload(struct control_request *request)
{
    struct buf cause = {0};
    request->report = reload_now(request->supervisor, control_actor(request, "reload"), &cause);
    reply_when_in_force(request, &cause);
}

static void handle_allow(struct control_request *request)
{
    struct buf cause = {0};
    request->report = grants_add(
        request->supervisor, request->sandbox, message_text(&request->message, "rule"),
        message_number(&request->message, "duration_ms"), control_actor(request, "grant"), &cause);
    reply_when_in_force(request, &cause);
}

/* The kill switch. Only the report of a kill has "leaks". */

static void on_switched(void *context)
{
    struct control_request *request = context;
    json_t *warnings = json_object_get(request->report, "warnings");
    json_t *leaks = json_object_get(request->report, "leaks");
    list_each (node, &request->supervisor->workers.all) {
        pid_t stray = worker_process_stray(CONTAINER_OF(node, struct worker_process, link));
        if (stray)
            json_array_append_new(leaks,
                                  json_sprintf("the stalled worker, pid %d, could not be ended "
                                               "and still holds its connections",
                                               stray));
    }
    const char *log_error = workers_log_error(request->supervisor);
    if (request->error == -ESRCH)
        json_array_append_new(warnings, json_string("the record waits for the worker's restart"));
    else if (request->error)
        json_array_append_new(leaks, json_sprintf("the worker did not confirm the kill: %s",
                                                  strerror(-request->error)));
    else if (log_error)
        json_array_append_new(
            warnings,
            json_sprintf("the record waits, since the log cannot be written: %s", log_error));
    control_reply(request, json_incref(request->report));
}

static void handle_kill(struct control_request *request)
{
    request->report =
        kill_switch_kill(request->supervisor, request->sandbox, control_actor(request, "kill"));
    ask_workers(request, WORKER_STATUS, NULL, note_error, on_switched);
}

static void on_resumed(void *context)
{
    struct control_request *request = context;
    request->sandbox = NULL;
    ask_workers(request, WORKER_STATUS, NULL, note_error, on_switched);
}

static void handle_resume(struct control_request *request)
{
    if (request->sandbox && request->supervisor->killed) {
        control_refuse(
            request, NULL,
            "every sandbox is killed; only `postern resume` without --sandbox ends that");
        return;
    }
    request->report =
        kill_switch_resume(request->supervisor, request->sandbox, control_actor(request, "resume"));
    if (request->report)
        ask_workers(request, WORKER_SYNC, NULL, note_error, on_resumed);
    else
        control_refuse(request, NULL, "postern is stopping, since it could not change its rules");
}

/* Approvals and budgets. The workers' reports hold the workload's text, and are passed on unread.
 */

/* Joins arrays: "[a]" and "[b]" make "[a,b]". */
static void take_list(void *context, int error, struct message *reply)
{
    struct control_request *request = context;
    size_t size = buf_size(&reply->payload);
    note_error(request, error, reply);
    if (size <= 2)
        return;
    buf_append_text(&request->payload, buf_size(&request->payload) ? "," : "[");
    buf_append(&request->payload, buf_data(&reply->payload) + 1, size - 2);
}

static void send_report(struct control_request *request)
{
    if (request->error == -ESRCH)
        control_refuse(request, NULL, "the worker is restarting; try again");
    else if (request->error == -ENOBUFS)
        control_refuse(request, NULL, "nothing was done, because that cannot be logged now");
    else if (request->error)
        control_refuse(request, NULL, "the worker could not do it: %s", strerror(-request->error));
    else
        control_reply_with(request, json_object(), &request->payload);
}

static void on_listed(void *context)
{
    struct control_request *request = context;
    buf_append_text(&request->payload, buf_size(&request->payload) ? "]" : "[]");
    send_report(request);
}

/* What a worker held has ended with it. */
static void take_approvals(void *request, int error, struct message *reply)
{
    take_list(request, error == -ESRCH ? 0 : error, reply);
}

static void handle_approvals(struct control_request *request)
{
    const char *name = request->sandbox ? request->sandbox->name : "";
    ask_workers(request, WORKER_APPROVALS, json_pack("{ss}", "sandbox", name), take_approvals,
                on_listed);
}

/* One worker at most holds the request. */
static void take_decision(void *context, int error, struct message *reply)
{
    struct control_request *request = context;
    note_error(request, error == -ENOENT || error == -ESRCH ? 0 : error, reply);
    buf_append(&request->payload, buf_data(&reply->payload), buf_size(&reply->payload));
}

static void on_decided(void *context)
{
    struct control_request *request = context;
    if (!request->error && buf_size(&request->payload) == 0)
        control_refuse(request, "unknown",
                       "no request %s waits: it has lapsed, or was already decided",
                       message_text(&request->message, "id"));
    else if (request->error == -ENOTSUP)
        control_refuse(request, NULL, "--for is for a host; each request is decided by itself");
    else
        send_report(request);
}

static void handle_decide(struct control_request *request)
{
    bool approve = message_flag(&request->message, "approve");
    json_int_t duration_ms = message_number(&request->message, "duration_ms");
    ask_workers(request, WORKER_DECIDE,
                json_pack("{ss sb sI so}", "approval", message_text(&request->message, "id"),
                          "approve", approve, "duration_ms", duration_ms > 0 ? duration_ms : 0,
                          "actor", control_actor(request, approve ? "approve" : "reject")),
                take_decision, on_decided);
}

static void handle_budgets(struct control_request *request)
{
    const struct sandbox_entry *sandbox = request->sandbox;
    json_t *body = json_pack("{sI}", "id", (json_int_t)(sandbox ? sandbox->id : 0));
    if (message_flag(&request->message, "reset"))
        json_object_set_new(body, "reset",
                            supervisor_make_record(request->supervisor, AUDIT_CONTROL, sandbox,
                                                   control_actor(request, "budgets-reset")));
    ask_workers(request, WORKER_BUDGETS, body, take_list, on_listed);
}

// clang-format off
static const struct control_op ops[] = {
    {{.op = "status"}, control_status, .is_public = true},
    {{.op = "ca"}, handle_ca, .is_public = true},
    {{.op = "down"}, .handle = handle_down},
    {{"pod-select", POD_MEMBERS}, .handle = handle_pod},
    {{"pod-add", POD_MEMBERS}, .handle = handle_pod},
    {{"pod-del", POD_MEMBERS}, .handle = handle_pod, .outlives_client = true},
    {{"restart", {{"drain_ms", JSON_INTEGER}}}, .handle = handle_restart},
    {{.op = "reload"}, .handle = handle_reload},
    {{"allow", {{"rule", JSON_STRING}, {"duration_ms", JSON_INTEGER}}}, handle_allow,
     .selects_sandbox = true},
    {{.op = "kill"}, handle_kill, .selects_sandbox = true, .outlives_client = true},
    {{.op = "resume"}, handle_resume, .selects_sandbox = true},
    {{.op = "approvals"}, handle_approvals, .selects_sandbox = true},
    {{"decide", {{"id", JSON_STRING}, {"approve", JSON_TRUE}, {"duration_ms", JSON_INTEGER}}},
     .handle = handle_decide},
    {{"budgets", {{"reset", JSON_TRUE}}}, handle_budgets, .selects_sandbox = true},
    {{"credential", {{"host", JSON_STRING}, {"nonce", JSON_STRING}}}, control_credential,
     .selects_sandbox = true},
};
// clang-format on

const struct control_op *control_find_op(const struct message *message)
{
    for (const struct control_op *op = ops; op < ops + COUNT_OF(ops); op++)
        if (strcmp(op->message.op, message_text(message, "op")) == 0)
            return message_check(message, &op->message) ? NULL : op;
    return NULL;
}
