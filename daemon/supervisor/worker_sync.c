#include "supervisor/worker_sync.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "ipc/policy_source.h"
#include "supervisor/nat64_poll.h"
#include "supervisor/proxy_config.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

enum {
    RETRY_MS = 1000
};

void worker_sync_payload(struct supervisor *supervisor, enum worker_op op,
                         const struct buf *payload)
{
    worker_process_send(supervisor->worker, (struct worker_request){op, .payload = *payload});
}

static void send_descriptor(struct supervisor *supervisor, enum worker_op op)
{
    const int *fd = &supervisor->worker_fds[op];
    if (*fd)
        worker_process_send(supervisor->worker,
                            (struct worker_request){op, .fds = fd, .fd_count = 1});
}

void worker_sync_descriptor(struct supervisor *supervisor, enum worker_op op, int fd)
{
    supervisor->worker_fds[op] = fd;
    send_descriptor(supervisor, op);
}

void worker_sync_addresses(struct supervisor *supervisor)
{
    worker_sync_payload(supervisor, WORKER_LINKS, &supervisor->machine.links);
    worker_sync_payload(supervisor, WORKER_ADDRESSES, &supervisor->machine.addresses);
}

void worker_sync_names(struct supervisor *supervisor)
{
    const struct name_files *names = &supervisor->machine.names;
    struct buf conf = {0};
    buf_append(&conf, &names->conf, sizeof names->conf);
    worker_sync_payload(supervisor, WORKER_UPSTREAMS, &conf);
    worker_sync_payload(supervisor, WORKER_HOSTS, &names->hosts);
    buf_free(&conf);
}

void worker_sync_credentials(struct supervisor *supervisor)
{
    struct credential_store *store = &supervisor->secrets.credentials;
    if (!store->unsent)
        return;
    store->unsent = false;
    struct buf pairs = BUF_SECRET;
    credential_store_write(store, &pairs);
    worker_sync_payload(supervisor, WORKER_CREDENTIALS, &pairs);
    buf_free(&pairs);
}

void worker_sync_kills(struct supervisor *supervisor, bool urgent)
{
    json_t *ids = json_array();
    bool failed = false;
    sandbox_each (sandbox, supervisor)
        failed |= sandbox->killed && json_array_append_new(ids, json_integer(sandbox->id));
    json_t *body = failed ? NULL : json_pack("{sb sO}", "all", supervisor->killed, "ids", ids);
    json_decref(ids);
    worker_process_send(supervisor->worker,
                        (struct worker_request){WORKER_KILLS, .body = body, .urgent = urgent});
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

static void send_file(struct supervisor *supervisor, struct policy_file *file)
{
    struct policy_source *sent = &supervisor->sent_files;
    for (size_t i = 0; i < sent->count; i++)
        if (sent->parts[i].file == file)
            return;
    struct buf payload = {0};
    policy_file_write(&payload, file);
    payload.failed |= policy_source_add(sent, policy_file_ref(file), (struct policy_place){0}) < 0;
    worker_sync_payload(supervisor, WORKER_FILE, &payload);
    buf_free(&payload);
}

void worker_sync_unused_files(struct supervisor *supervisor)
{
    struct policy_source *sent = &supervisor->sent_files;
    for (size_t i = sent->count; i-- > 0;) {
        struct policy_file *file = sent->parts[i].file;
        if (file->references > 1)
            continue;
        json_t *body = json_pack("{sI}", "file", (json_int_t)file->id);
        worker_process_send(supervisor->worker,
                            (struct worker_request){WORKER_FORGET, .body = body});
        policy_file_unref(file);
        sent->parts[i] = sent->parts[--sent->count];
    }
}

/* Sends the policy, after the secrets and the files that it needs. The worker applies any kill. */
static void send_with_policy(struct sandbox_entry *sandbox, struct worker_request request)
{
    struct supervisor *supervisor = sandbox->supervisor;
    const struct policy *policy = sandbox_policy(sandbox);
    worker_sync_credentials(supervisor);
    if (policy_inspects_any(policy) && !worker_process_was_sent(sandbox->worker, WORKER_CA)) {
        worker_sync_payload(supervisor, WORKER_CA, &supervisor->secrets.ca.key);
        worker_sync_payload(supervisor, WORKER_CA_CERTIFICATE, &supervisor->secrets.ca.certificate);
        worker_sync_payload(supervisor, WORKER_ROOTS, &supervisor->secrets.roots);
    }
    nat64_poll_for(supervisor, policy);
    worker_sync_unused_files(supervisor);
    const struct policy_source *source = policy_source(policy);
    for (size_t i = 0; i < source->count; i++)
        send_file(supervisor, source->parts[i].file);
    policy_source_write(&request.payload, policy);
    request.context = sandbox;
    worker_process_send(sandbox->worker, request);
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
    char hostname[NAME_SIZE] = "";
    (void)gethostname(hostname, sizeof hostname - 1);
    json_t *body = json_pack(
        "{sI ss sI sb sb sO* sb sI so}", "id", (json_int_t)sandbox->id, "sandbox", sandbox->name,
        "instance", (json_int_t)sandbox->instance, "guest", sandbox->ifindex != 0, "gate",
        gate != NULL, "search", gate ? gate->search : NULL, "denials",
        sandbox->attachment->summarizes_denials, "approval_ms",
        (json_int_t)sandbox->supervisor->approval_ms, "hostname", message_string(hostname));
    worker_callback *on_reply = listeners->relay_port ? on_sandbox_reply : on_sandbox_added;
    send_with_policy(sandbox, (struct worker_request){WORKER_ADD, body, .fds = fds,
                                                      .fd_count = fd_count, .on_reply = on_reply});
    worker_sync_relay(sandbox);
}

void worker_sync_removal(const struct sandbox_entry *sandbox)
{
    json_t *body = json_pack("{sI}", "id", (json_int_t)sandbox->id);
    worker_process_send(sandbox->worker, (struct worker_request){WORKER_REMOVE, .body = body});
}

void worker_sync_retirement(struct supervisor *supervisor, const char *name, uint32_t instance)
{
    json_t *body = json_pack("{ss sI}", "sandbox", name, "instance", (json_int_t)instance);
    worker_process_send(supervisor->worker, (struct worker_request){WORKER_RETIRE, .body = body});
}

void worker_sync_policy(struct sandbox_entry *sandbox)
{
    if (!sandbox->listeners.count)
        return;
    json_t *body = json_pack("{sI}", "id", (json_int_t)sandbox->id);
    send_with_policy(sandbox,
                     (struct worker_request){WORKER_POLICY, body, .on_reply = on_sandbox_reply});
    /* A daemon's sandbox gets its relay with the first policy that needs one. */
    worker_sync_relay(sandbox);
}

static void send_ledger(struct supervisor *supervisor)
{
    const struct state_dir *dir = &supervisor->state_dir;
    int fd = openat(dir->fd, STATE_LEDGER_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0) {
        cannot("read %s/" STATE_LEDGER_NAME, dir->path);
        worker_process_replace(supervisor->worker);
        return;
    }
    struct buf path = {0}, boot_id = {0};
    buf_printf(&path, "%s/" STATE_LEDGER_NAME, dir->path);
    (void)file_read("/proc/sys/kernel/random/boot_id", KIB, &boot_id);
    json_t *body = json_pack("{so ss}", "path", message_string(buf_text(&path)), "boot_id",
                             buf_text(&boot_id));
    worker_process_send(supervisor->worker,
                        (struct worker_request){WORKER_LEDGER, body, .fds = &fd, .fd_count = 1});
    buf_free(&path);
    buf_free(&boot_id);
    close(fd);
}

/* A run's state directory is in /tmp, which may be memory. Without a spool, no large body is held.
 */
static void send_spool(struct supervisor *supervisor)
{
    const char *logs = supervisor->log.logs_dir;
    char path[PATH_MAX];
    struct statvfs disk;
    int fd = mkostemp(path_join(path, logs ? logs : supervisor->state_dir.path, "spool-XXXXXX"),
                      O_CLOEXEC);
    if (fd < 0)
        return;
    if (unlink(path) == 0 && fstatvfs(fd, &disk) == 0) {
        json_t *body =
            json_pack("{sI}", "free_bytes", (json_int_t)disk.f_bavail * (json_int_t)disk.f_frsize);
        worker_process_send(supervisor->worker,
                            (struct worker_request){WORKER_SPOOL, body, .fds = &fd, .fd_count = 1});
    }
    close(fd);
}

/* The listeners come after all that a verdict depends on, and the health check after those. */
void worker_sync_all(struct supervisor *supervisor)
{
    supervisor->secrets.credentials.unsent = supervisor->secrets.credentials.values.count > 0;
    policy_source_free(&supervisor->sent_files);
    send_ledger(supervisor);
    worker_sync_payload(supervisor, WORKER_CA_CERTIFICATE, &supervisor->secrets.ca.certificate);
    send_spool(supervisor);
    worker_sync_addresses(supervisor);
    worker_sync_names(supervisor);
    if (buf_size(&supervisor->secrets.proxy))
        worker_sync_payload(supervisor, WORKER_PROXY, &supervisor->secrets.proxy);
    if (proxy_config_has_tls(&supervisor->secrets.proxy))
        worker_sync_payload(supervisor, WORKER_ROOTS, &supervisor->secrets.roots);
    worker_sync_kills(supervisor, false);
    send_descriptor(supervisor, WORKER_DIAG);
    send_descriptor(supervisor, WORKER_FINDER);
    sandbox_each (sandbox, supervisor)
        worker_sync_sandbox(sandbox);
    send_descriptor(supervisor, WORKER_PACKETS);
    send_descriptor(supervisor, WORKER_METRICS);
}
