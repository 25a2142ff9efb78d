/*
 * Requests about approvals and budgets, which only the worker knows. Its reports hold the
 * workload's text, so they are passed on unread.
 */
#include <errno.h>
#include <string.h>

#include "supervisor/control/control_handlers.h"

static void refuse(const struct request *request, int error)
{
    if (error == -ESRCH || error == -EPIPE)
        requests_refuse(request->fd, "the worker is restarting; try again");
    else
        requests_refuse(request->fd, "the worker could not do it: %s", strerror(-error));
}

static void pass_on(const struct request *request, struct message *report)
{
    struct message reply = {.body = json_object(), .payload = report->payload};
    report->payload = (struct buf){0};
    message_free(report);
    requests_send(request->fd, &reply);
}

void approvals_answer(struct supervisor *supervisor, const struct request *request)
{
    struct supervised *sandbox;
    if (requests_sandbox(supervisor, request, &sandbox))
        return;
    struct message report = {0};
    json_t *body = json_pack("{ss ss}", "op", "approvals", "sandbox", sandbox ? sandbox->name : "");
    int error = keeper_call(supervisor, body, &report);
    /* What a worker held has ended with it. */
    if (error == -ESRCH || error == -EPIPE) {
        buf_append_text(&report.payload, "[]");
        error = 0;
    }
    if (error)
        refuse(request, error);
    else
        pass_on(request, &report);
}

void decide_answer(struct supervisor *supervisor, const struct request *request)
{
    const char *id = message_text(request->message, "id");
    bool approve = json_is_true(json_object_get(request->message->body, "approve"));
    json_t *body = json_pack("{ss ss sb so}", "op", "decide", "id", id, "approve", approve, "actor",
                             requests_actor(&request->peer, approve ? "approve" : "reject"));
    struct message report;
    int error = keeper_call(supervisor, body, &report);
    if (error == -ENOENT || error == -ESRCH)
        requests_refuse_unknown(
            request->fd,
            json_sprintf("no request %s waits: it has lapsed, or was already decided", id));
    else if (error)
        refuse(request, error);
    else
        pass_on(request, &report);
}

void budgets_answer(struct supervisor *supervisor, const struct request *request)
{
    struct supervised *sandbox;
    if (requests_sandbox(supervisor, request, &sandbox))
        return;
    bool reset = json_is_true(json_object_get(request->message->body, "reset"));
    int error = reset ? keeper_record(supervisor, AUDIT_CONTROL, sandbox,
                                      requests_actor(&request->peer, "budgets-reset"))
                      : 0;
    if (error) {
        requests_refuse(request->fd, "nothing was reset, because that cannot be logged now");
        return;
    }
    json_t *body = json_pack("{ss sI sb}", "op", "budgets", "id",
                             (json_int_t)(sandbox ? sandbox->id : 0), "reset", reset);
    struct message report;
    error = keeper_call(supervisor, body, &report);
    if (error)
        refuse(request, error);
    else
        pass_on(request, &report);
}
