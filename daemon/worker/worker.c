#include "worker/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipc/channel.h"
#include "sys/egress.h"
#include "sys/log.h"
#include "sys/loop.h"
#include "sys/privilege.h"
#include "worker/dns/resolver.h"
#include "worker/http/approvals.h"
#include "worker/http/certificates.h"
#include "worker/http/credential_inject.h"
#include "worker/http/tls.h"
#include "worker/metrics.h"
#include "worker/owner/attribution.h"
#include "worker/packets.h"
#include "worker/quota/ledger.h"
#include "worker/sandboxes.h"
#include "worker/udp.h"

enum {
    CHANNEL_TIMEOUT_MS = 10000
};

struct worker_setup {
    int channel, audit_fd, marker;
    struct audit_head *head;
};

static struct {
    struct worker_setup setup;
    uv_loop_t uv;
    uv_poll_t channel, marker;
    bool stop_requested;
} worker;

static int set_upstreams(struct message *request, struct message *reply)
{
    (void)reply;
    /* A payload is not aligned; a fresh buf is. */
    struct buf copy = {0};
    buf_append(&copy, buf_data(&request->payload), buf_size(&request->payload));
    size_t count = buf_size(&copy) / sizeof(struct endpoint);
    int error =
        copy.failed ? -ENOMEM : resolver_set_upstreams((const void *)buf_data(&copy), count);
    buf_free(&copy);
    return error;
}

static int set_addresses(struct message *request, struct message *reply)
{
    (void)reply;
    return sandboxes_set_own(&request->payload);
}

static int set_authority(struct message *request, struct message *reply)
{
    (void)reply;
    return certificates_set_authority(&request->payload);
}

static int set_roots(struct message *request, struct message *reply)
{
    (void)reply;
    return certificates_set_roots(&request->payload);
}

static int set_credentials(struct message *request, struct message *reply)
{
    (void)reply;
    return credential_set_values(&request->payload);
}

static int append_record(struct message *request, struct message *reply)
{
    (void)reply;
    return audit_append(&(struct audit_record){
        .event = (enum audit_event)message_number(request, "event"),
        .policy = message_text(request, "policy"),
        .sandbox = json_string_value(json_object_get(request->body, "sandbox")),
        .extra = json_object_get(request->body, "extra"),
    });
}

static int add_sandbox(struct message *request, struct message *reply)
{
    (void)reply;
    return sandboxes_add(request);
}

static int set_policy(struct message *request, struct message *reply)
{
    (void)reply;
    return sandboxes_set_policy((uint32_t)message_number(request, "id"), &request->payload);
}

static int remove_sandbox(struct message *request, struct message *reply)
{
    (void)reply;
    return sandboxes_remove((uint32_t)message_number(request, "id"));
}

static int open_relay(struct message *request, struct message *reply)
{
    (void)reply;
    struct sandbox *sandbox = sandboxes_find((uint32_t)message_number(request, "id"));
    if (!sandbox || request->fd_count % 2)
        return -EINVAL;
    if (sandbox->datagrams)
        return 0;
    size_t families = request->fd_count / 2;
    request->fd_count = 0;
    bool redirected = json_is_true(json_object_get(request->body, "redirected"));
    return udp_open(sandbox, request->fds, families, redirected ? packets_read_now : NULL);
}

static int take_descriptor(struct message *request)
{
    if (request->fd_count != 1)
        return -1;
    request->fd_count = 0;
    return request->fds[0];
}

static int open_packets(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : packets_open(fd, sandboxes_find);
}

static int use_diag(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : attribution_use_diag(fd);
}

static int use_finder(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : attribution_use_finder(fd);
}

static int open_metrics(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : metrics_open(fd);
}

static int reopen_log(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : audit_reopen(fd);
}

static int open_ledger(struct message *request, struct message *reply)
{
    (void)reply;
    int fd = take_descriptor(request);
    return fd < 0 ? -EBADF : ledger_open(fd, message_text(request, "boot_id"));
}

/* For a report that may be too large for a body. Takes `report`. */
static int reply_with(struct message *reply, json_t *report)
{
    char *text = json_dumps(report, JSON_COMPACT);
    json_decref(report);
    if (!text)
        return -ENOMEM;
    buf_append_text(&reply->payload, text);
    free(text);
    return reply->payload.failed ? -ENOMEM : 0;
}

static int report_approvals(struct message *request, struct message *reply)
{
    return reply_with(reply, approvals_list(message_text(request, "sandbox")));
}

static int decide(struct message *request, struct message *reply)
{
    json_t *described = NULL;
    int error = approvals_decide(message_text(request, "id"),
                                 json_is_true(json_object_get(request->body, "approve")),
                                 json_object_get(request->body, "actor"), &described);
    return error ? error : reply_with(reply, described);
}

static int report_budgets(struct message *request, struct message *reply)
{
    json_t *list = json_array();
    int error = sandboxes_budgets((uint32_t)message_number(request, "id"),
                                  json_is_true(json_object_get(request->body, "reset")), list);
    int result = reply_with(reply, list);
    return error ? error : result;
}

static int report_status(struct message *request, struct message *reply)
{
    (void)request;
    const struct audit_head *head = worker.setup.head;
    json_t *status =
        json_pack("{so si sI ss}", "connections", sandboxes_connections(), "audit_error",
                  audit_health(), "seq", (json_int_t)head->seq, "head", head->hash);
    return json_object_update_new(reply->body, status) ? -ENOMEM : 0;
}

static int cut_connections(struct message *request, struct message *reply)
{
    (void)request, (void)reply;
    sandboxes_cut();
    return 0;
}

static int report_uploads(struct message *request, struct message *reply)
{
    (void)request;
    return json_object_update_new(reply->body, sandboxes_uploads()) ? -ENOMEM : 0;
}

static const struct {
    const char *op;
    int (*handle)(struct message *request, struct message *reply);
} handlers[] = {
    {"upstreams", set_upstreams},
    {"addresses", set_addresses},
    {"record", append_record},
    {"add", add_sandbox},
    {"relay", open_relay},
    {"packets", open_packets},
    {"diag", use_diag},
    {"finder", use_finder},
    {"status", report_status},
    {"cut", cut_connections},
    {"uploads", report_uploads},
    {"metrics", open_metrics},
    {"log", reopen_log},
    {"policy", set_policy},
    {"remove", remove_sandbox},
    {"authority", set_authority},
    {"roots", set_roots},
    {"ledger", open_ledger},
    {"approvals", report_approvals},
    {"decide", decide},
    {"budgets", report_budgets},
    {"credentials", set_credentials},
};

static int answer(struct message *request)
{
    struct message reply = {.body = json_object()};
    int error = -EOPNOTSUPP;
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (strcmp(handlers[i].op, message_text(request, "op")) == 0)
            error = handlers[i].handle(request, &reply);
    error = json_object_set_new(reply.body, "error", json_integer(error))
                ? -ENOMEM
                : channel_send(worker.setup.channel, &reply, CHANNEL_TIMEOUT_MS);
    message_free(&reply);
    return error;
}

static void on_request(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct message request;
    int error = channel_receive(worker.setup.channel, &request, CHANNEL_TIMEOUT_MS);
    if (!error && strcmp(message_text(&request, "op"), "stop") == 0)
        worker.stop_requested = true;
    else if (!error)
        error = answer(&request);
    message_free(&request);
    if (error || worker.stop_requested)
        uv_stop(poll->loop);
}

/* Without its marker a worker can dial nothing; the supervisor starts both anew. */
static void on_marker_gone(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    uv_stop(poll->loop);
}

static int poll_for(uv_poll_t *poll, int fd, int events, uv_poll_cb callback)
{
    int error = uv_poll_init(&worker.uv, poll, fd);
    return error ? error : uv_poll_start(poll, events, callback);
}

static void close_poll(uv_poll_t *poll)
{
    if (poll->loop)
        uv_close((uv_handle_t *)poll, NULL);
}

static int serve(void)
{
    const struct worker_setup *setup = &worker.setup;
    int error = poll_for(&worker.channel, setup->channel, UV_READABLE, on_request);
    if (!error && setup->marker >= 0)
        error = egress_open(setup->marker);
    if (!error && setup->marker >= 0)
        error = poll_for(&worker.marker, setup->marker, UV_DISCONNECT, on_marker_gone);
    if (!error)
        uv_run(&worker.uv, UV_RUN_DEFAULT);
    close_poll(&worker.channel);
    close_poll(&worker.marker);
    /* What a command sent as it ended may still be waiting for its owner, and is owed a verdict.
     */
    if (attribution_close())
        uv_run(&worker.uv, UV_RUN_NOWAIT);
    return error;
}

static int serve_with_log(struct buf *denials)
{
    int error = audit_open(worker.setup.audit_fd, worker.setup.head);
    if (error) {
        log_msg("cannot continue the audit log: %s", strerror(-error));
        return error;
    }
    error = serve();
    if (error)
        log_msg("the worker cannot serve: %s", strerror(-error));
    metrics_close();
    packets_close();
    sandboxes_close(denials);
    credential_free_values();
    ledger_close();
    tls_close();
    certificates_close();
    resolver_close();
    egress_close();
    audit_close();
    return error;
}

int worker_main(const struct spawn *spawn)
{
    const int *fds = spawn->fds;
    struct audit_head *head =
        mmap(NULL, sizeof *head, PROT_READ | PROT_WRITE, MAP_SHARED, fds[WORKER_FD_HEAD], 0);
    if (head == MAP_FAILED || close(fds[WORKER_FD_HEAD]))
        return cannot("map the log's head");
    if (privilege_drop(spawn))
        return -EPERM;
    worker.setup = (struct worker_setup){fds[WORKER_FD_CHANNEL], fds[WORKER_FD_LOG],
                                         fds[WORKER_FD_MARKER], head};
    int error = uv_loop_init(&worker.uv);
    if (!error)
        error = loop_open(&worker.uv);
    if (error) {
        log_msg("the worker cannot make its loop: %s", strerror(-error));
        return error;
    }

    struct message farewell = {.body = json_pack("{si}", "error", 0)};
    error = serve_with_log(&farewell.payload);
    loop_close();
    uv_run(&worker.uv, UV_RUN_DEFAULT);
    if (uv_loop_close(&worker.uv) && !error)
        error = -EBUSY;

    /* Answering last tells the supervisor that the log is complete. */
    if (worker.stop_requested)
        channel_send(worker.setup.channel, &farewell, CHANNEL_TIMEOUT_MS);
    message_free(&farewell);
    return error;
}
