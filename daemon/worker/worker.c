#include "worker/worker.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ipc/channel.h"
#include "ipc/worker_protocol.h"
#include "sys/egress.h"
#include "sys/log.h"
#include "sys/privilege.h"
#include "sys/thread.h"
#include "worker/dns/names.h"
#include "worker/dns/nat64.h"
#include "worker/dns/resolver.h"
#include "worker/http/body_queue.h"
#include "worker/http/certificates.h"
#include "worker/http/credential_inject.h"
#include "worker/http/own_response.h"
#include "worker/http/spool.h"
#include "worker/http/tls.h"
#include "worker/owner/attribution.h"
#include "worker/packets.h"
#include "worker/policies.h"
#include "worker/quota/budget.h"
#include "worker/sandbox/held.h"
#include "worker/sandboxes.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/proxy.h"
#include "worker/tcp/proxy_tls.h"

enum {
    LAST_REPLY_TIMEOUT_MS = 10000,
    LOG_RETRY_MS = 200
};

struct request {
    struct list link;
    enum worker_op op;
    struct message message, reply;
    struct audit_wait written; /* of a WORKER_RECORD */
};

static struct {
    uv_loop_t uv;
    struct channel channel;
    struct watch marker;
    struct list queue;        /* requests that wait for their turn */
    struct request *deferred; /* the one that they wait behind */
    struct task resume;
    struct list unwritten; /* requests whose records are queued */
    struct timeout log_retry;
    unsigned slot;
    bool has_finder, is_draining;
    int error;
} worker;

static void stop(int error)
{
    worker.error = worker.error ? worker.error : error;
    worker.channel.on_message = NULL;
    loop_stop();
}

static int take_fd(struct message *message)
{
    assert(message->fd_count == 1);
    return message->fds[--message->fd_count];
}

static int open_ledger(struct message *message)
{
    int error = ledger_open(take_fd(message), message_text(message, "boot_id"));
    if (error)
        log_msg("cannot read %s: %s", message_text(message, "path"),
                error == -EPROTO ? "it is damaged; removing it forgets what was spent"
                                 : strerror(-error));
    return error;
}

static int append_record(const json_t *record)
{
    return audit_append(&(struct audit_record){
        .event = (enum audit_event)json_integer_value(json_object_get(record, "event")),
        .policy = json_string_value(json_object_get(record, "policy")),
        .sandbox = json_string_value(json_object_get(record, "sandbox")),
        .extra = json_object_get(record, "extra"),
    });
}

/* These two take `report`. A payload may be larger than a body, and is passed on unread. */
static int reply_in_body(struct message *reply, json_t *report)
{
    return json_object_update_new(reply->body, report) ? -ENOMEM : 0;
}

static int reply_in_payload(struct message *reply, json_t *report)
{
    char *text = json_dumps(report, JSON_COMPACT);
    json_decref(report);
    if (!text)
        return -ENOMEM;
    buf_append_text(&reply->payload, text);
    free(text);
    return 0;
}

static int decide(const struct message *message, struct message *reply)
{
    json_t *described = NULL;
    int error = held_settle(message_text(message, "approval"), message_flag(message, "approve"),
                            (uint64_t)message_number(message, "duration_ms"),
                            json_object_get(message->body, "actor"), &described);
    return error ? error : reply_in_payload(reply, described);
}

/* One that drains shares its accounts with its successor, which speaks for both. */
static int report_budgets(uint32_t id, const json_t *reset, struct message *reply)
{
    if (worker.is_draining)
        return 0;
    /* When all workers are asked, the first logs it. */
    if (reset && (id || worker.slot == 0 ? append_record(reset) : audit_health()))
        return -ENOBUFS;
    json_t *list = json_array();
    int error = sandboxes_budgets(id, reset != NULL, list), result = reply_in_payload(reply, list);
    return error ? error : result;
}

static void on_marker(struct watch *watch)
{
    (void)watch;
    egress_collect();
}

static int open_marker(int fd)
{
    watch_close(&worker.marker);
    int error = watch_start(&worker.marker, fd, on_marker);
    return error ? error : egress_open(fd);
}

static int handle(enum worker_op op, struct message *message, struct message *reply)
{
    const struct buf *payload = &message->payload;
    uint32_t id = (uint32_t)message_number(message, "id");
    switch (op) {
    case WORKER_LEDGER:
        return open_ledger(message);
    case WORKER_ADDRESSES:
        sandboxes_set_own(&message->payload);
        return 0;
    case WORKER_LINKS:
        sandboxes_set_links(&message->payload);
        return 0;
    case WORKER_NAT64:
        return nat64_report(&reply->payload);
    case WORKER_UPSTREAMS:
        assert(buf_size(payload) == sizeof(struct resolv_conf));
        resolver_configure((const void *)payload->memory);
        return 0;
    case WORKER_HOSTS:
        return names_set_hosts(payload);
    case WORKER_PROXY:
        resolver_set_reserved(proxy_resolves);
        proxy_tls_open(certificates_roots);
        return proxy_configure(payload);
    case WORKER_CA:
        return certificates_set_authority(payload);
    case WORKER_CA_CERTIFICATE:
        own_response_set_ca(&message->payload);
        return 0;
    case WORKER_ROOTS:
        return certificates_set_roots(payload);
    case WORKER_CREDENTIALS:
        return credential_set_values(payload);
    case WORKER_DIAG:
        return attribution_use_diag(take_fd(message));
    case WORKER_FINDER:
        worker.has_finder = true;
        return attribution_use_finder(take_fd(message));
    case WORKER_PACKETS:
        return packets_open(NULL, take_fd(message), sandboxes_find);
    case WORKER_MARKER:
        (void)open_marker(take_fd(message)); /* if it fails, the next status says so */
        return 0;
    case WORKER_LOG:
        return audit_reopen(take_fd(message));
    case WORKER_SPOOL:
        spool_open(take_fd(message), (uint64_t)message_number(message, "free_bytes"));
        return 0;
    case WORKER_KILLS:
        return sandboxes_set_kills(message);
    case WORKER_FILE:
        return policies_add_file(payload);
    case WORKER_FORGET:
        policies_forget_file((uint64_t)message_number(message, "file"));
        return 0;
    case WORKER_ADD:
        return policies_compile(message, sandboxes_add);
    case WORKER_POLICY:
        return policies_compile(message, sandboxes_set_policy);
    case WORKER_RELAY:
        return sandboxes_open_relay(message);
    case WORKER_REMOVE:
        sandboxes_remove(id);
        return 0;
    case WORKER_DRAIN:
        worker.is_draining = true;
        packets_close(NULL);
        sandboxes_drain();
        return 0;
    case WORKER_RETIRE:
        return budget_forget(message_text(message, "sandbox"),
                             (uint32_t)message_number(message, "instance"));
    case WORKER_RECORD:
        return append_record(message->body);
    case WORKER_STATUS:
        return status_describe(reply);
    case WORKER_APPROVALS:
        return reply_in_payload(reply, held_list(message_text(message, "sandbox")));
    case WORKER_DECIDE:
        return decide(message, reply);
    case WORKER_BUDGETS:
        return report_budgets(id, json_object_get(message->body, "reset"), reply);
    case WORKER_UPLOADS:
        return reply_in_body(reply, sandboxes_uploads());
    case WORKER_CUT:
        sandboxes_cut();
        return 0;
    case WORKER_SYNC:
        return 0;
    case WORKER_STOP:
        stop(0);
        return -EINPROGRESS;
    case WORKER_OP_COUNT:
        break;
    }
    return -EOPNOTSUPP;
}

static void request_free(struct request *request)
{
    message_free(&request->message);
    message_free(&request->reply);
    free(request);
}

static void finish(struct request *request, int error)
{
    enum worker_cost cost = error ? worker_ops[request->op].cost : COSTS_REQUEST;
    /* A sandbox must outlive its questions to the finder; and such a worker has no other. */
    if (cost == COSTS_SANDBOX && worker.has_finder)
        cost = COSTS_WORKER;
    if (cost == COSTS_SANDBOX)
        sandboxes_remove((uint32_t)message_number(&request->message, "id"));
    if (cost != COSTS_WORKER) {
        json_t *result =
            json_pack("{sI si}", "seq", message_number(&request->message, "seq"), "error", error);
        error = reply_in_body(&request->reply, result);
        error = error ? error : channel_post(&worker.channel, &request->reply);
    }
    if (error) {
        log_msg("the worker stops, since its request `%s` failed: %s",
                worker_ops[request->op].message.op, strerror(-error));
        stop(error);
    }
    request_free(request);
}

static void on_written(struct audit_wait *wait, int error);

static void on_log_retry(struct timeout *timeout)
{
    (void)timeout;
    list_each (node, &worker.unwritten) {
        struct audit_wait *wait = &CONTAINER_OF(node, struct request, link)->written;
        if (!list_linked(&wait->link))
            audit_await(wait, on_written);
    }
}

/* Until it has this reply, the supervisor keeps the record for the next worker. */
static void on_written(struct audit_wait *wait, int error)
{
    struct request *request = CONTAINER_OF(wait, struct request, written);
    if (error) {
        timeout_start(&worker.log_retry, LOG_RETRY_MS, on_log_retry);
        return;
    }
    list_remove(&request->link);
    finish(request, 0);
}

static void serve(struct request *request)
{
    struct message *message = &request->message;
    int error = message_check(message, &worker_ops[request->op].message);
    /* The kernel drops those descriptors for which the table has no room. */
    if (message_number(message, "fds") != (json_int_t)message->fd_count)
        error = -EMFILE;
    if (!error)
        error = handle(request->op, message, &request->reply);
    if (!error && request->op == WORKER_RECORD) {
        list_append(&worker.unwritten, &request->link);
        audit_await(&request->written, on_written);
        return;
    }
    if (error != -EINPROGRESS) {
        finish(request, error);
        return;
    }
    assert(!worker.deferred && !worker_ops[request->op].overtakes);
    worker.deferred = request;
}

static void on_resume(struct task *task)
{
    (void)task;
    while (worker.channel.on_message && !worker.deferred && !list_empty(&worker.queue))
        serve(CONTAINER_OF(list_pop(&worker.queue), struct request, link));
}

void worker_complete(int error)
{
    struct request *request = worker.deferred;
    assert(request);
    worker.deferred = NULL;
    finish(request, error);
    task_post(&worker.resume, on_resume);
}

static bool on_request(struct channel *channel, struct message *message)
{
    enum worker_op op = 0;
    while (op < WORKER_OP_COUNT &&
           strcmp(worker_ops[op].message.op, message_text(message, "op")) != 0)
        op++;
    struct request *request = op < WORKER_OP_COUNT ? malloc(sizeof *request) : NULL;
    if (!request) {
        message_free(message);
        stop(op < WORKER_OP_COUNT ? -ENOMEM : -EOPNOTSUPP);
        return false;
    }
    *request = (struct request){.op = op, .message = *message, .reply.body = json_object()};
    if (worker_ops[op].overtakes || (!worker.deferred && list_empty(&worker.queue)))
        serve(request);
    else
        list_append(&worker.queue, &request->link);
    /* The status that follows a kill must tell whether the kill's record could be written. */
    return channel->on_message && op != WORKER_KILLS;
}

static void on_channel_end(struct channel *channel)
{
    (void)channel;
    stop(0);
}

static int open_sources(const int *fds)
{
    worker.channel = (struct channel){.on_message = on_request, .on_end = on_channel_end};
    int marker = fds[WORKER_FD_MARKER],
        error = channel_open(&worker.channel, fds[WORKER_FD_CHANNEL]);
    return error || marker < 0 ? error : open_marker(marker);
}

/* The channel stays open: to the supervisor, its end means that this process has ended. */
static void close_all(void)
{
    thread_stop();
    policies_close();
    /* What a command sent as it ended may still wait for its owner, and is owed a verdict. */
    if (attribution_close())
        uv_run(&worker.uv, UV_RUN_NOWAIT);
    struct request *last = worker.deferred;
    bool asked = last && last->op == WORKER_STOP;
    packets_close(NULL);
    sandboxes_close(asked ? &last->reply : NULL);
    body_queue_close();
    credential_free_values();
    ledger_close();
    spool_close();
    proxy_close();
    proxy_tls_close();
    tls_close();
    certificates_close();
    own_response_set_ca(&(struct buf){0});
    resolver_close();
    watch_close(&worker.marker);
    egress_close();
    on_log_retry(NULL);
    audit_close();
    timeout_stop(&worker.log_retry);
    for (struct list *node; (node = list_pop(&worker.unwritten));)
        request_free(CONTAINER_OF(node, struct request, link));
    if (asked)
        worker_complete(0);
    channel_flush(&worker.channel, LAST_REPLY_TIMEOUT_MS);
    loop_close();
    uv_run(&worker.uv, UV_RUN_DEFAULT);
}

int worker_main(const struct spawn *spawn)
{
    const int *fds = spawn->fds;
    struct audit_chain *chain =
        mmap(NULL, sizeof *chain, PROT_READ | PROT_WRITE, MAP_SHARED, fds[WORKER_FD_HEAD], 0);
    if (chain == MAP_FAILED || close(fds[WORKER_FD_HEAD]))
        return cannot("map the log's head");
    if (privilege_confine(spawn))
        return -EPERM;
    list_init(&worker.queue);
    list_init(&worker.unwritten);
    if ((errno = -syscalls_init_loop(&worker.uv)) || (errno = -loop_open(&worker.uv)))
        return cannot("make the worker's loop");
    if ((errno = -thread_start()))
        return cannot("start the worker's thread");
    if (privilege_filter(spawn->role))
        return -EPERM;
    if ((errno = -audit_open(fds[WORKER_FD_LOG], chain)))
        return cannot("continue the audit log");
    if ((errno = -open_sources(fds)))
        return cannot("start the worker's services");
    worker.slot = (unsigned)strtoul(spawn->arguments[0], NULL, 10);
    conn_start_numbers(worker.slot);
    stop(loop_run(&worker.uv));
    close_all();
    return uv_loop_close(&worker.uv) ? -EBUSY : worker.error;
}
