#include "supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/policy_source.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/drain.h"
#include "sys/log.h"
#include "sys/path.h"
#include "sys/privilege.h"

enum {
    LOG_PATIENCE_MS = 500,
    NAME_MAX_BYTES = 63
};

int supervisor_new(struct supervisor **supervisor, const struct supervisor_config *config)
{
    struct supervisor *made = *supervisor = malloc(sizeof *made);
    if (!made) {
        log_msg("out of memory");
        return -ENOMEM;
    }
    *made = (struct supervisor){.config = *config,
                                .next_id = SUPERVISOR_FIRST_SANDBOX,
                                .rules = {.monitor = -1, .inotify = -1},
                                .nflog_fd = -1,
                                .senders_fd = -1,
                                .metrics_fd = -1,
                                .down_fd = -1};
    list_init(&made->sandboxes);
    list_init(&made->grants);
    list_init(&made->callers);
    return 0;
}

static int parse_approval_timeout(struct supervisor *supervisor)
{
    const char *text = supervisor->config.approval_timeout;
    struct buf cause = {0};
    int error = text ? policy_parse_duration(&supervisor->approval_ms, text, &cause) : 0;
    if (error)
        log_msg("--approval-timeout: %s", buf_text(&cause));
    buf_free(&cause);
    return error;
}

static int check_name(const char *name)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!name || (!name[strspn(name, allowed)] && strlen(name) <= NAME_MAX_BYTES))
        return 0;
    log_msg("--name takes up to %d letters, digits, dots, dashes and underscores", NAME_MAX_BYTES);
    return -EINVAL;
}

int supervisor_configure(struct supervisor *supervisor)
{
    const struct supervisor_config *config = &supervisor->config;
    if (check_name(config->name))
        return -EINVAL;
    struct buf cause = {0};
    int error = policies_load_default(&supervisor->policy, config, NULL, &cause);
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (!error)
            error = policies_load_named(&sandbox->policy, config, NULL, sandbox->name, &cause);
    }
    if (error)
        log_msg("%s", buf_text(&cause));
    buf_free(&cause);
    if (!error)
        error = parse_approval_timeout(supervisor);
    if (!error)
        error = secrets_configure(supervisor);
    return error ? error : host_open(&supervisor->host, config);
}

int supervisor_open_files(struct supervisor *supervisor)
{
    const struct supervisor_config *config = &supervisor->config;
    struct state_dir *dir = &supervisor->state_dir;
    int error;
    if (config->state_dir || config->daemon)
        error = state_dir_open(dir, config->state_dir ? config->state_dir : STATE_DIR_DAEMON);
    else
        error = state_dir_open_temporary(dir);
    if (!error)
        error = audit_file_open(&supervisor->log, config, dir->fd);
    if (!error)
        error = host_keep_upstreams(&supervisor->host, config, dir);
    if (!error && config->daemon)
        error = ca_store_keep(&supervisor->secrets.authority, dir);
    /* Without a usable /tmp, as in a read-only container, there is no run to hide from. */
    if (!error && (config->state_dir || config->audit))
        (void)instances_join(&supervisor->enrolled, dir->path, supervisor->log.path);
    return error;
}

/* Made even when this run does not use it: later runs will, and must be hidden from this one. */
static void find_runs_dir(struct supervisor *supervisor)
{
    int fd = runs_dir_open(true);
    if (fd < 0)
        return;
    close(fd);
    runs_dir_path(supervisor->runs_dir);
}

int supervisor_prepare(struct supervisor **supervisor, const struct supervisor_config *config)
{
    int error = supervisor_new(supervisor, config);
    if (!error)
        error = supervisor_configure(*supervisor);
    if (!error)
        error = supervisor_open_files(*supervisor);
    if (error) {
        supervisor_free(*supervisor);
        *supervisor = NULL;
        return error;
    }
    find_runs_dir(*supervisor);
    (*supervisor)->first_policy = policy_ref((*supervisor)->policy.parsed);
    return 0;
}

const struct policy *supervisor_policy(const struct supervisor *supervisor)
{
    return supervisor->policy.parsed;
}

struct addr_list supervisor_own_addresses(const struct supervisor *supervisor)
{
    const struct buf *own = &supervisor->host.addresses;
    return (struct addr_list){(const void *)own->memory, buf_size(own) / sizeof(struct addr)};
}

const struct buf *supervisor_ca_certificate(const struct supervisor *supervisor)
{
    return &supervisor->secrets.authority.certificate;
}

const struct buf *supervisor_roots(const struct supervisor *supervisor)
{
    return &supervisor->secrets.roots;
}

const struct buf *supervisor_policy_source(const struct supervisor *supervisor)
{
    return &supervisor->policy.source;
}

const char *supervisor_policy_file(const struct supervisor *supervisor, size_t index)
{
    return policy_source_file(&supervisor->policy.source, index);
}

const char *supervisor_state_dir(const struct supervisor *supervisor)
{
    return supervisor->state_dir.path;
}

const char *supervisor_audit_path(const struct supervisor *supervisor)
{
    return supervisor->log.path;
}

const char *supervisor_runs_dir(const struct supervisor *supervisor)
{
    return supervisor->runs_dir[0] ? supervisor->runs_dir : NULL;
}

const char *supervisor_logs_dir(const struct supervisor *supervisor)
{
    return supervisor->log.logs_dir;
}

void supervisor_list_others(const struct supervisor *supervisor, struct buf *paths)
{
    instances_list(&supervisor->enrolled, paths);
}

uv_loop_t *supervisor_loop(struct supervisor *supervisor)
{
    if (!supervisor->has_loop) {
        int error = uv_loop_init(&supervisor->loop);
        if (error) {
            log_msg("cannot make an event loop: %s", strerror(-error));
            return NULL;
        }
        supervisor->has_loop = true;
    }
    return &supervisor->loop;
}

int supervisor_poll(struct supervisor *supervisor, uv_poll_t *poll, int fd, uv_poll_cb on_readable)
{
    int error = uv_poll_init(&supervisor->loop, poll, fd);
    return error ? error : uv_poll_start(poll, UV_READABLE, on_readable);
}

static void on_addresses(struct host *host)
{
    struct supervisor *supervisor = CONTAINER_OF(host, struct supervisor, host);
    briefing_send_addresses(supervisor);
    if (supervisor->on_addresses)
        supervisor->on_addresses(supervisor);
}

static void on_upstreams(struct host *host)
{
    briefing_send_upstreams(CONTAINER_OF(host, struct supervisor, host));
}

static void on_rotation_check(uv_timer_t *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, rotation);
    if (audit_file_follow(&supervisor->log))
        briefing_send_log(supervisor);
}

/* Before any rule or worker lets something out. */
static int restore_kills(struct supervisor *supervisor)
{
    kills_restore(supervisor, NULL);
    list_each (node, &supervisor->sandboxes)
        kills_restore(supervisor, CONTAINER_OF(node, struct supervised, link));
    struct buf cause = {0};
    int error = swap_derive(supervisor, NULL, &cause);
    buf_free(&cause);
    return error;
}

int supervisor_serve(struct supervisor *supervisor, int nflog_fd)
{
    signal(SIGPIPE, SIG_IGN);
    /* A run's command shares standard error, and can fill the pipe or stop the terminal. */
    log_within(LOG_PATIENCE_MS);
    supervisor->nflog_fd = nflog_fd;
    supervisor->host.on_addresses = on_addresses;
    supervisor->host.on_upstreams = on_upstreams;
    if (!supervisor_loop(supervisor))
        return -EMFILE;
    int error = restore_kills(supervisor);
    if (!error)
        error = host_follow(&supervisor->host, &supervisor->loop);
    if (error) {
        log_msg("cannot start: %s", strerror(-error));
        return error;
    }
    /* A run's log stays where it was masked. */
    uv_timer_init(&supervisor->loop, &supervisor->rotation);
    if (supervisor->config.daemon && supervisor->log.path)
        uv_timer_start(&supervisor->rotation, on_rotation_check, LOG_FOLLOW_MS, LOG_FOLLOW_MS);
    uv_timer_init(&supervisor->loop, &supervisor->grants_tick);
    secrets_follow(supervisor);
    error = control_server_open(supervisor);
    if (error) {
        log_msg("cannot open the control socket in %s: %s", supervisor->state_dir.path,
                strerror(-error));
        return error;
    }
    if (!buf_size(&supervisor->host.upstreams))
        log_msg(
            "warning: /etc/resolv.conf names no DNS server, so no name resolves; see --resolver");
    error =
        keeper_start(supervisor, json_pack("{ss ss ss}", "action", "start", "mode",
                                           policy_mode_name(policy_mode(supervisor->policy.parsed)),
                                           "version", POSTERN_VERSION));
    if (!error)
        swap_announce_files(supervisor, NULL);
    return error;
}

static bool is_anothers(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_uid != geteuid();
}

/* Policies and credentials are read again, and may be any user's. The log is opened again. */
int supervisor_keep_capabilities(const struct supervisor *supervisor, uint64_t capabilities)
{
    const char *log = supervisor->log.path;
    char parent[PATH_MAX];
    if (is_anothers(log) || (log && is_anothers(path_parent(parent, log))) ||
        is_anothers(supervisor->state_dir.path) || is_anothers(supervisor->log.logs_dir))
        capabilities |= CAPABILITY(CAP_DAC_OVERRIDE);
    return privilege_keep_only(capabilities | CAPABILITY(CAP_DAC_READ_SEARCH));
}

int supervisor_start(struct supervisor *supervisor, struct listeners *listeners, int nflog_fd,
                     pid_t init)
{
    const char *name = supervisor->config.name;
    struct supervised *sandbox = supervised_add(supervisor, name ? name : "run");
    if (!sandbox) {
        listeners_close(listeners);
        close(nflog_fd);
        return -ENOMEM;
    }
    sandbox->listeners = *listeners;
    *listeners = (struct listeners){0};
    if (supervisor_loop(supervisor))
        supervisor->senders_fd =
            finder_open(&supervisor->finder, &supervisor->loop, nflog_fd, init);
    int error = supervisor_serve(supervisor, nflog_fd);
    return error ? error : supervisor_keep_capabilities(supervisor, 0);
}

void supervisor_pause_worker(struct supervisor *supervisor, bool paused)
{
    pid_t worker = supervisor->keeper.children.worker;
    if (!worker)
        return;
    /* A worker that went on would forward what waits for it before it heard of the kill. */
    if (!paused && callers_want_kill(supervisor))
        children_kill_worker(&supervisor->keeper.children);
    else
        kill(worker, paused ? SIGSTOP : SIGCONT);
}

void supervisor_stop(struct supervisor *supervisor, struct buf *denials)
{
    if (!supervisor->config.daemon)
        drain_uploads(supervisor);
    keeper_stop(supervisor, json_pack("{ss}", "action", "stop"), denials);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void close_loop(uv_loop_t *loop)
{
    uv_walk(loop, close_handle, NULL);
    /* A uv_stop() that is still pending ends the first run early. */
    while (uv_loop_close(loop) == UV_EBUSY)
        uv_run(loop, UV_RUN_DEFAULT);
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    finder_close(&supervisor->finder);
    callers_close(supervisor);
    if (supervisor->has_loop)
        close_loop(&supervisor->loop);
    children_end(&supervisor->keeper.children);
    /* The rules go before the listeners, so that they never name a port that anyone could take. */
    rules_close(&supervisor->rules);
    for (struct list *node; (node = list_pop(&supervisor->sandboxes));)
        supervised_free(CONTAINER_OF(node, struct supervised, link));
    if (supervisor->metrics_fd >= 0)
        close(supervisor->metrics_fd);
    if (supervisor->senders_fd >= 0)
        close(supervisor->senders_fd);
    if (supervisor->nflog_fd >= 0)
        close(supervisor->nflog_fd);
    control_server_close(supervisor);
    host_close(&supervisor->host);
    instances_leave(&supervisor->enrolled);
    audit_file_close(&supervisor->log);
    state_dir_close(&supervisor->state_dir);
    secrets_free(&supervisor->secrets);
    grants_drop(supervisor, NULL);
    policy_unref(supervisor->first_policy);
    json_decref(supervisor->keeper.unsent);
    buf_free(&supervisor->reload_error);
    buf_free(&supervisor->watch.paths);
    buf_free(&supervisor->watch.state);
    policies_free(&supervisor->policy);
    free(supervisor);
}
