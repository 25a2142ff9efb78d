#include "supervisor/worker_sync.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "ipc/policy_source.h"
#include "supervisor/answer_files.h"
#include "supervisor/nat64_poll.h"
#include "supervisor/proxy_config.h"
#include "sys/fdpass.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/netlink.h"
#include "sys/path.h"

enum {
    RETRY_MS = 1000
};

struct retirement {
    struct supervisor *supervisor;
    json_t *body;
    struct gathering gathering;
};

static void send_payload(struct worker_process *worker, enum worker_op op,
                         const struct buf *payload)
{
    worker_process_send(worker, (struct worker_request){op, .payload = *payload});
}

void worker_sync_descriptor(struct worker_process *worker, enum worker_op op, int fd)
{
    if (fd > 0)
        worker_process_send(worker, (struct worker_request){op, .fds = &fd, .fd_count = 1});
}

void worker_sync_addresses(struct worker_process *worker)
{
    send_payload(worker, WORKER_LINKS, &worker->supervisor->machine.links);
    send_payload(worker, WORKER_ADDRESSES, &worker->supervisor->machine.addresses);
}

void worker_sync_names(struct worker_process *worker)
{
    const struct name_files *names = &worker->supervisor->machine.names;
    struct buf conf = {0};
    buf_append(&conf, &names->conf, sizeof names->conf);
    send_payload(worker, WORKER_UPSTREAMS, &conf);
    send_payload(worker, WORKER_HOSTS, &names->hosts);
    buf_free(&conf);
}

static void send_credentials(struct worker_process *worker)
{
    struct buf pairs = BUF_SECRET;
    credential_store_write(&worker->supervisor->secrets.credentials, SLOT_BIT(worker->slot),
                           &pairs);
    if (buf_size(&pairs) || pairs.failed || worker->sent[WORKER_CREDENTIALS] ||
        worker->drains_until_ms)
        send_payload(worker, WORKER_CREDENTIALS, &pairs);
    buf_free(&pairs);
}

void worker_sync_credentials(struct supervisor *supervisor)
{
    uint64_t unsent = supervisor->secrets.credentials.unsent;
    supervisor->secrets.credentials.unsent = 0;
    worker_each (worker, supervisor, NULL)
        if (unsent & SLOT_BIT(worker->slot))
            send_credentials(worker);
}

static void send_kills(struct worker_process *worker, bool urgent)
{
    const struct supervisor *supervisor = worker->supervisor;
    json_t *ids = json_array();
    bool failed = false;
    sandbox_each (sandbox, supervisor)
        failed |= sandbox->killed && json_array_append_new(ids, json_integer(sandbox->id));
    json_t *body = failed ? NULL : json_pack("{sb sO}", "all", supervisor->killed, "ids", ids);
    json_decref(ids);
    worker_process_send(worker,
                        (struct worker_request){WORKER_KILLS, .body = body, .urgent = urgent});
}

void worker_sync_kills(struct supervisor *supervisor, const struct sandbox_entry *only, bool urgent)
{
    worker_each (worker, supervisor, only)
        send_kills(worker, urgent);
}

static void on_retry(struct timeout *retry)
{
    worker_sync_sandbox(CONTAINER_OF(retry, struct sandbox_entry, retry));
}

/* The kernel must pass no UDP for a sandbox that the worker has dropped, and so cannot log. */
static void on_sandbox_reply(void *context, int error, struct message *reply)
{
    (void)reply;
    struct sandbox_entry *sandbox = context;
    if (!error || error == -ESRCH)
        return;
    timeout_start(&sandbox->retry, RETRY_MS, on_retry);
    if (sandbox->dropped)
        return;
    sandbox->dropped = true;
    sandbox_table_apply_or_halt(sandbox->supervisor, sandbox);
    char text[128];
    (void)snprintf(text, sizeof text, "closed: the worker cannot serve it: %s", strerror(-error));
    sandbox_set_problem(sandbox, text);
}

/* For the last of the requests that add a sandbox. */
static void on_sandbox_added(void *context, int error, struct message *reply)
{
    struct sandbox_entry *sandbox = context;
    on_sandbox_reply(sandbox, error, reply);
    if (error || !sandbox->dropped)
        return;
    timeout_stop(&sandbox->retry);
    sandbox->dropped = false;
    sandbox_table_apply_or_halt(sandbox->supervisor, sandbox);
    sandbox_set_problem(sandbox, NULL);
}

static void send_file(struct worker_process *worker, struct policy_file *file)
{
    struct policy_source *sent = &worker->sent_files;
    if (policy_source_has(sent, file))
        return;
    struct buf payload = {0};
    policy_file_write(&payload, file);
    payload.failed |= policy_source_add(sent, policy_file_ref(file), (struct policy_place){0}) < 0;
    send_payload(worker, WORKER_FILE, &payload);
    buf_free(&payload);
}

static bool is_used(const struct supervisor *supervisor, const struct policy_file *file)
{
    size_t holders = 0;
    if (file->references > WORKERS_MAX)
        return true;
    worker_each (worker, supervisor, NULL)
        holders += policy_source_has(&worker->sent_files, file);
    return file->references > holders;
}

void worker_sync_unused_files(struct supervisor *supervisor)
{
    worker_each (worker, supervisor, NULL) {
        struct policy_source *sent = &worker->sent_files;
        for (size_t i = sent->count; i-- > 0;) {
            struct policy_file *file = sent->parts[i].file;
            if (is_used(supervisor, file))
                continue;
            json_t *body = json_pack("{sI}", "file", (json_int_t)file->id);
            worker_process_send(worker, (struct worker_request){WORKER_FORGET, .body = body});
            policy_file_unref(file);
            sent->parts[i] = sent->parts[--sent->count];
        }
    }
}

/* Sends the policy, after the secrets and the files that it needs. The worker applies any kill. */
static void send_with_policy(struct worker_process *worker, struct sandbox_entry *sandbox,
                             struct worker_request request)
{
    struct supervisor *supervisor = sandbox->supervisor;
    const struct policy *policy = sandbox_policy(sandbox);
    credential_store_lend(&supervisor->secrets.credentials, sandbox_files(sandbox),
                          SLOT_BIT(worker->slot));
    worker_sync_credentials(supervisor);
    if (policy_inspects_any(policy) && !worker->sent[WORKER_CA]) {
        send_payload(worker, WORKER_CA, &supervisor->secrets.ca.key);
        send_payload(worker, WORKER_CA_CERTIFICATE, &supervisor->secrets.ca.certificate);
        send_payload(worker, WORKER_ROOTS, &supervisor->secrets.roots);
    }
    nat64_poll_for(supervisor, policy);
    const struct policy_source *source = policy_source(policy);
    for (size_t i = 0; i < source->count; i++)
        send_file(worker, source->parts[i].file);
    policy_source_write(&request.payload, policy);
    request.context = sandbox;
    worker_process_send(worker, request);
    buf_free(&request.payload);
}

void worker_sync_relay(struct sandbox_entry *sandbox)
{
    size_t count = listeners_relay_count(&sandbox->listeners);
    if (!count)
        return;
    json_t *body = json_pack("{sI sb}", "id", (json_int_t)sandbox->id, "redirected",
                             sandbox->attachment->select != NULL);
    worker_process_send(sandbox->worker,
                        (struct worker_request){WORKER_RELAY, body, .fds = sandbox->listeners.relay,
                                                .fd_count = count, .on_reply = on_sandbox_added,
                                                .context = sandbox});
}

void worker_sync_sandbox(struct sandbox_entry *sandbox)
{
    const struct listeners *listeners = &sandbox->listeners;
    if (!listeners->count)
        return;
    int fds[MESSAGE_MAX_FDS];
    memcpy(fds, listeners->tcp, listeners->count * sizeof *fds);
    memcpy(fds + listeners->count, listeners->udp, listeners->count * sizeof *fds);
    size_t fd_count = 2 * listeners->count;
    const struct sandbox_gate *gate = sandbox->gate;
    if (gate) {
        fds[fd_count++] = gate->network;
        fds[fd_count++] = gate->nflog;
    }
    struct supervisor *supervisor = sandbox->supervisor;
    int answers = answer_file_open(&supervisor->state_dir, sandbox->name, sandbox->instance);
    if (answers >= 0)
        fds[fd_count++] = answers;
    bool has_neighbours =
        sandbox->ifindex || supervisor->sandboxes.next != supervisor->sandboxes.prev;
    char hostname[NAME_SIZE] = "";
    (void)gethostname(hostname, sizeof hostname - 1);
    json_t *body = json_pack(
        "{sI ss sI sb sb sO* sb sb sb sI so}", "id", (json_int_t)sandbox->id, "sandbox",
        sandbox->name, "instance", (json_int_t)sandbox->instance, "guest", sandbox->ifindex != 0,
        "gate", gate != NULL, "search", gate ? gate->search : NULL, "answers", answers >= 0,
        "neighbours", has_neighbours, "denials", sandbox->attachment->summarizes_denials,
        "approval_ms", (json_int_t)supervisor->approval_ms, "hostname", message_string(hostname));
    worker_callback *on_reply = listeners->relay_port ? on_sandbox_reply : on_sandbox_added;
    send_with_policy(sandbox->worker, sandbox,
                     (struct worker_request){WORKER_ADD, body, .fds = fds, .fd_count = fd_count,
                                             .on_reply = on_reply});
    fdpass_close(&answers, 1);
    worker_sync_relay(sandbox);
}

void worker_sync_removal(const struct sandbox_entry *sandbox)
{
    worker_each (worker, sandbox->supervisor, sandbox) {
        json_t *body = json_pack("{sI}", "id", (json_int_t)sandbox->id);
        worker_process_send(worker, (struct worker_request){WORKER_REMOVE, .body = body});
    }
}

/* Every worker has written what the sandbox spent by now, and one may erase it. */
static void on_removed_everywhere(void *context)
{
    struct retirement *retirement = context;
    worker_process_send(retirement->supervisor->workers.slots[0],
                        (struct worker_request){WORKER_RETIRE, .body = retirement->body});
    free(retirement);
}

void worker_sync_retirement(struct supervisor *supervisor, const char *name, uint32_t instance)
{
    answer_file_remove(&supervisor->state_dir, name, instance);
    struct retirement *retirement = malloc(sizeof *retirement);
    if (!retirement)
        return;
    *retirement =
        (struct retirement){supervisor, .body = json_pack("{ss sI}", "sandbox", name, "instance",
                                                          (json_int_t)instance)};
    workers_send(supervisor, NULL, (struct worker_request){WORKER_SYNC, .context = retirement},
                 &retirement->gathering, on_removed_everywhere);
}

/* One that drains drops a sandbox whose policy it cannot take, and that is all. */
static void send_policy(struct worker_process *worker, struct sandbox_entry *sandbox)
{
    json_t *body = json_pack("{sI}", "id", (json_int_t)sandbox->id);
    worker_callback *on_reply = worker->drains_until_ms ? NULL : on_sandbox_reply;
    send_with_policy(worker, sandbox,
                     (struct worker_request){WORKER_POLICY, body, .on_reply = on_reply});
}

void worker_sync_policy(struct sandbox_entry *sandbox)
{
    if (!sandbox->listeners.count)
        return;
    worker_each (worker, sandbox->supervisor, sandbox)
        send_policy(worker, sandbox);
    /* A daemon's sandbox gets its relay with the first policy that needs one. */
    worker_sync_relay(sandbox);
}

static void send_ledger(struct worker_process *worker)
{
    const struct state_dir *dir = &worker->supervisor->state_dir;
    int fd = openat(dir->fd, STATE_LEDGER_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0) {
        cannot("read %s/" STATE_LEDGER_NAME, dir->path);
        worker_process_replace(worker);
        return;
    }
    struct buf path = {0}, boot_id = {0};
    buf_printf(&path, "%s/" STATE_LEDGER_NAME, dir->path);
    (void)file_read("/proc/sys/kernel/random/boot_id", KIB, &boot_id);
    json_t *body = json_pack("{so ss}", "path", message_string(buf_text(&path)), "boot_id",
                             buf_text(&boot_id));
    worker_process_send(worker,
                        (struct worker_request){WORKER_LEDGER, body, .fds = &fd, .fd_count = 1});
    buf_free(&path);
    buf_free(&boot_id);
    close(fd);
}

/* A run's state directory is in /tmp, which may be memory. Without a spool, no large body is held.
 */
static void send_spool(struct worker_process *worker)
{
    const struct supervisor *supervisor = worker->supervisor;
    const char *logs = supervisor->log.logs_dir;
    char path[PATH_MAX];
    struct statvfs disk;
    int fd = mkostemp(path_join(path, logs ? logs : supervisor->state_dir.path, "spool-XXXXXX"),
                      O_CLOEXEC);
    if (fd < 0)
        return;
    if (unlink(path) == 0 && fstatvfs(fd, &disk) == 0) {
        json_int_t free_bytes = (json_int_t)disk.f_bavail * (json_int_t)disk.f_frsize;
        json_t *body = json_pack("{sI}", "free_bytes", free_bytes / supervisor->workers.count);
        worker_process_send(worker,
                            (struct worker_request){WORKER_SPOOL, body, .fds = &fd, .fd_count = 1});
    }
    close(fd);
}

/* Replies to its requests would mix if two workers shared it. */
static void send_diag(struct worker_process *worker)
{
    int fd = netlink_open_fd(NETLINK_SOCK_DIAG);
    if (fd < 0)
        log_msg("warning: the log cannot say who made a connection: sock_diag: %s", strerror(-fd));
    worker_sync_descriptor(worker, WORKER_DIAG, fd);
    fdpass_close(&fd, 1);
}

/* The listeners come after all that a verdict depends on. */
void worker_sync_all(struct worker_process *worker)
{
    struct supervisor *supervisor = worker->supervisor;
    const struct secrets *secrets = &supervisor->secrets;
    send_ledger(worker);
    send_payload(worker, WORKER_CA_CERTIFICATE, &secrets->ca.certificate);
    send_spool(worker);
    worker_sync_addresses(worker);
    worker_sync_names(worker);
    if (buf_size(&secrets->proxy))
        send_payload(worker, WORKER_PROXY, &secrets->proxy);
    if (proxy_config_has_tls(&secrets->proxy))
        send_payload(worker, WORKER_ROOTS, &secrets->roots);
    send_credentials(worker);
    send_kills(worker, false);
    if (!supervisor->config.shares_user && !supervisor->config.pods)
        send_diag(worker);
    worker_sync_descriptor(worker, WORKER_FINDER, supervisor->finder);
    sandbox_each (sandbox, supervisor)
        if (sandbox->worker == worker)
            worker_sync_sandbox(sandbox);
    worker_sync_descriptor(worker, WORKER_PACKETS, supervisor->workers.nflogs[worker->slot]);
}

void worker_sync_drainer(struct worker_process *worker)
{
    struct supervisor *supervisor = worker->supervisor;
    worker_sync_descriptor(worker, WORKER_LOG, supervisor->log.fd);
    worker_sync_addresses(worker);
    worker_sync_names(worker);
    send_credentials(worker);
    send_kills(worker, true);
    sandbox_each (sandbox, supervisor)
        if (sandbox->listeners.count && sandbox->worker->slot == worker->slot &&
            sandbox->id < worker->id_limit)
            send_policy(worker, sandbox);
}
