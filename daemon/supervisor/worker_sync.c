/* What a worker is told: everything when it starts, and then each change. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "supervisor/state.h"
#include "sys/files.h"
#include "sys/log.h"

static int send_array(struct keeper *keeper, const char *op, const struct buf *array)
{
    struct message request = keeper_request(op);
    request.payload = *array;
    return keeper_exchange(keeper, request, NULL);
}

static int send_descriptor(struct keeper *keeper, const char *op, int fd)
{
    struct message request = keeper_request(op);
    request.fds[request.fd_count++] = fd;
    return keeper_exchange(keeper, request, NULL);
}

static int send_relay(struct supervisor *supervisor, const struct supervised *sandbox)
{
    struct message request = {.fd_count = listeners_relay_count(&sandbox->listeners)};
    if (!request.fd_count)
        return 0;
    request.body = json_pack("{ss sI sb}", "op", "relay", "id", (json_int_t)sandbox->id,
                             "redirected", supervisor->config.daemon);
    memcpy(request.fds, sandbox->listeners.relay, sizeof sandbox->listeners.relay);
    return keeper_exchange(&supervisor->keeper, request, NULL);
}

static int send_credentials(struct supervisor *supervisor)
{
    struct credential_store *vault = &supervisor->secrets.vault;
    if (!vault->unsent)
        return 0;
    struct buf pairs = {0};
    credential_store_write(vault, &pairs);
    int error = send_array(&supervisor->keeper, "credentials", &pairs);
    buf_free(&pairs);
    vault->unsent = error != 0;
    return error;
}

/* What the worker needs before it serves this policy. */
static int send_secrets(struct supervisor *supervisor, const struct policy *policy)
{
    struct keeper *keeper = &supervisor->keeper;
    int error = send_credentials(supervisor);
    if (error || keeper->trust_sent || !policy_inspects_any(policy))
        return error;
    error = send_array(keeper, "authority", &supervisor->secrets.authority.key);
    if (!error)
        error = send_array(keeper, "roots", &supervisor->secrets.roots);
    keeper->trust_sent = !error;
    return error;
}

static int send_sandbox(struct supervisor *supervisor, const struct supervised *sandbox)
{
    const struct listeners *listeners = &sandbox->listeners;
    if (!listeners->count)
        return 0;
    int error = send_secrets(supervisor, supervised_policy(supervisor, sandbox)->parsed);
    if (error)
        return error;
    struct message request = {
        .body = json_pack("{ss sI ss sI sb sI}", "op", "add", "id", (json_int_t)sandbox->id, "name",
                          sandbox->name, "instance", (json_int_t)sandbox->interface.index,
                          "denials", !supervisor->config.daemon, "approval_ms",
                          (json_int_t)supervisor->approval_ms),
        .payload = supervised_policy(supervisor, sandbox)->source,
        .fd_count = 2 * listeners->count,
    };
    for (size_t i = 0; i < listeners->count; i++) {
        request.fds[i] = listeners->tcp[i];
        request.fds[listeners->count + i] = listeners->udp[i];
    }
    error = keeper_exchange(&supervisor->keeper, request, NULL);
    return error ? error : send_relay(supervisor, sandbox);
}

static int send_ledger_file(struct keeper *keeper, int fd)
{
    struct buf boot_id = {0};
    (void)file_read("/proc/sys/kernel/random/boot_id", KIB, &boot_id);
    json_t *body = json_pack("{ss ss}", "op", "ledger", "boot_id", buf_text(&boot_id));
    buf_free(&boot_id);
    return keeper_exchange(keeper, (struct message){.body = body, .fds = {fd}, .fd_count = 1},
                           NULL);
}

static int send_ledger(struct supervisor *supervisor)
{
    const struct state_dir *dir = &supervisor->state_dir;
    int fd = openat(dir->fd, STATE_LEDGER_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    int error = fd < 0 ? -errno : send_ledger_file(&supervisor->keeper, fd);
    if (fd >= 0)
        close(fd);
    if (error && error != -EPIPE)
        log_msg("cannot read %s/" STATE_LEDGER_NAME ": %s", dir->path,
                error == -EPROTO ? "it is damaged; removing it forgets what was spent"
                                 : strerror(-error));
    return error;
}

/* The listeners come after all that a verdict depends on. */
int briefing_replay(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper->trust_sent = false;
    supervisor->secrets.vault.unsent = supervisor->secrets.vault.values.count > 0;
    int error = send_ledger(supervisor);
    if (!error)
        error = send_array(keeper, "addresses", &supervisor->host.addresses);
    if (!error)
        error = send_array(keeper, "upstreams", &supervisor->host.upstreams);
    if (!error && supervisor->senders_fd >= 0)
        error = send_descriptor(keeper, supervisor->config.daemon ? "diag" : "finder",
                                supervisor->senders_fd);
    list_each (node, &supervisor->sandboxes)
        if (!error)
            error = send_sandbox(supervisor, CONTAINER_OF(node, struct supervised, link));
    if (!error)
        error = send_descriptor(keeper, "packets", supervisor->nflog_fd);
    if (!error && supervisor->metrics_fd >= 0)
        error = send_descriptor(keeper, "metrics", supervisor->metrics_fd);
    return error;
}

void briefing_send_sandbox(struct supervisor *supervisor, const struct supervised *sandbox)
{
    keeper_restart_if_failed(&supervisor->keeper, send_sandbox(supervisor, sandbox));
}

void briefing_send_policy(struct supervisor *supervisor, const struct supervised *sandbox)
{
    if (!sandbox->listeners.count)
        return;
    const struct loaded_policy *policy = supervised_policy(supervisor, sandbox);
    int error = send_secrets(supervisor, policy->parsed);
    if (!error) {
        json_t *body = json_pack("{ss sI}", "op", "policy", "id", (json_int_t)sandbox->id);
        error = keeper_exchange(&supervisor->keeper,
                                (struct message){.body = body, .payload = policy->source}, NULL);
    }
    /* A daemon's sandbox gets its relay with the first policy that needs one. */
    keeper_restart_if_failed(&supervisor->keeper, error ? error : send_relay(supervisor, sandbox));
}

void briefing_remove_sandbox(struct supervisor *supervisor, const struct supervised *sandbox)
{
    struct keeper *keeper = &supervisor->keeper;
    json_t *body = json_pack("{ss sI}", "op", "remove", "id", (json_int_t)sandbox->id);
    keeper_restart_if_failed(keeper, keeper_exchange(keeper, (struct message){.body = body}, NULL));
}

void briefing_send_addresses(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper_restart_if_failed(keeper, send_array(keeper, "addresses", &supervisor->host.addresses));
}

void briefing_send_upstreams(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper_restart_if_failed(keeper, send_array(keeper, "upstreams", &supervisor->host.upstreams));
}

void briefing_send_credentials(struct supervisor *supervisor)
{
    keeper_restart_if_failed(&supervisor->keeper, send_credentials(supervisor));
}

void briefing_send_log(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper_restart_if_failed(keeper, send_descriptor(keeper, "log", supervisor->log.fd));
}

void briefing_send_metrics(struct supervisor *supervisor)
{
    struct keeper *keeper = &supervisor->keeper;
    keeper_restart_if_failed(keeper, send_descriptor(keeper, "metrics", supervisor->metrics_fd));
}
