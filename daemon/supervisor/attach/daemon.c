#include "supervisor/attach/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "pki/trust_dir.h"
#include "supervisor/attach/metrics.h"
#include "supervisor/attach/pod.h"
#include "supervisor/attach/restart.h"
#include "supervisor/attach/rules.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/handover.h"
#include "supervisor/reload.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"
#include "sys/users.h"

enum {
    TICK_MS = 1000
};

static struct supervisor *supervisor;
static struct watch signals;
static struct timeout tick;
static struct control_request *restart; /* it is served outside the loop */

/* Why the daemon stops, unless it has failed: a signal, or a client that waits for its `down`. */
static bool signalled;
static struct control_request *down;

static void describe(json_t *status)
{
    bool pods = supervisor->config.pods; /* nothing in a pod can reach its gate's rules */
    const char *fix = pods ? NULL : rules_check_firewall();
    json_object_update_new(status,
                           json_pack("{sb ss so*}", "rules", pods || rules_in_place(), "command",
                                     "daemon", "firewall_fix", fix ? message_string(fix) : NULL));
}

static const char *trouble(void)
{
    if (supervisor->config.pods)
        return NULL;
    if (!rules_in_place())
        return "rules are missing";
    return rules_check_firewall() ? FIREWALL_DROPS : NULL;
}

static void on_restart(struct control_request *request)
{
    if (restart) {
        control_refuse(request, NULL, "another restart is under way");
        return;
    }
    restart = request;
    uv_stop(uv_default_loop());
}

static void on_down(struct control_request *request)
{
    if (supervisor->config.pods) {
        control_refuse(request, NULL,
                       "a pod cannot be given its link back; see `postern cni remove`");
        return;
    }
    down = request;
    supervisor_halt(supervisor);
}

static void on_signals(struct watch *watch)
{
    struct signalfd_siginfo info;
    while (read(watch->fd, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo != SIGHUP) {
            signalled = true;
            supervisor_halt(supervisor);
        } else if (!supervisor->stopping) {
            reload_on_signal(supervisor);
        }
    }
}

static int catch_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0 || (errno = -watch_start(&signals, fd, on_signals)))
        return cannot("catch signals");
    return 0;
}

/* sd_notify(3), for a unit of Type=notify. */
static void tell_service_manager(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = path ? strlen(path) : 0;
    if (!size || size >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, size + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_DONTWAIT, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    close(fd);
}

static void on_tick(struct timeout *timeout)
{
    struct audit_file *log = &supervisor->log;
    if (log->path && audit_file_follow(log))
        worker_each (worker, supervisor, NULL)
            worker_sync_descriptor(worker, WORKER_LOG, log->fd);
    if (getenv("WATCHDOG_USEC"))
        tell_service_manager("WATCHDOG=1");
    timeout_start(timeout, TICK_MS, on_tick);
}

static int open_sockets(void)
{
    sandbox_each (sandbox, supervisor) {
        int error = handover_claim(sandbox, NULL) ? 0 : listeners_open(&sandbox->listeners);
        if (error) {
            log_msg("cannot listen on loopback: %s",
                    error == -EADDRNOTAVAIL ? "the interface lo is down" : strerror(-error));
            return error;
        }
    }
    struct buf cause = {0};
    buf_append_text(&cause, "cannot receive the kernel's reports: ");
    int fd = 0;
    for (unsigned slot = 0; fd >= 0 && slot < supervisor->workers.count; slot++) {
        fd = handover_take("nflog");
        fd = fd < 0 ? nft_log_open(slot, &cause) : fd;
        supervisor->workers.nflogs[slot] = MAX(fd, 0);
    }
    return log_failure(MIN(fd, 0), &cause);
}

static int write_trust_dir(const char *path, const struct secrets *secrets)
{
    struct bundle roots = {0};
    bundle_add_pem(&roots, &secrets->roots);
    if (!buf_size(&roots.entries))
        log_msg("warning: this system has no roots, so the trust directory holds the CA alone");
    int error = trust_dir_write(path, &secrets->ca.certificate, &roots);
    buf_free(&roots.entries);
    return error;
}

static void warn_of_name_services(void)
{
    static const struct {
        const char *name, *socket;
    } services[] = {
        {"nscd", "/var/run/nscd/socket"},
        {"systemd-resolved", "/run/systemd/resolve/io.systemd.Resolve"},
    };
    for (size_t i = 0; i < COUNT_OF(services); i++)
        if (access(services[i].socket, F_OK) == 0)
            log_msg("warning: a workload can ask %s for names through %s, which postern does not "
                    "filter",
                    services[i].name, services[i].socket);
}

/* Under --pods, the daemon's own network has no rules. */
static int start_filtering(void)
{
    if (supervisor->config.pods)
        return pods_attach(supervisor);
    return host_follow_cgroups() || rules_start();
}

static void on_lost(const struct sandbox_entry *sandbox)
{
    if (sandbox->ifindex)
        rules_drop_guest(sandbox);
}

/* The rules let nothing out before a worker can log it, and nothing reports health before them. */
static int start(struct identity identity, struct endpoint metrics)
{
    const struct supervisor_config *config = &supervisor->config;
    static struct control_hooks hooks = {describe, on_down, on_restart, NULL};
    hooks.on_pod = config->pods ? pods_handle : NULL;
    /* For the rules, to start and end children of another user, and to enter gates. */
    uint64_t capabilities = CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_SETUID) |
                            CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_KILL) |
                            (config->pods ? CAPABILITY(CAP_SYS_ADMIN) : 0);
    const char *state_dir = config->state_dir ? config->state_dir : STATE_DIR_DAEMON;
    /* After a restart the trust directory is there, and the right to write it may be gone. */
    if (catch_signals() || supervisor_open_files(supervisor, state_dir, audit_file_open) ||
        ca_store_keep(&supervisor->secrets.ca, &supervisor->state_dir) ||
        (config->trust_dir && write_trust_dir(config->trust_dir, &supervisor->secrets) &&
         !supervisor->workers.is_taking_over) ||
        (!config->pods && open_sockets()) || control_server_open(supervisor, &hooks))
        return -EIO;
    handover_start_draining(supervisor, identity);
    if (supervisor_start(supervisor, identity, true) || workers_await_ready(supervisor) ||
        start_filtering() || (config->metrics && metrics_open(supervisor, metrics, trouble)) ||
        supervisor_keep_capabilities(supervisor, capabilities))
        return -EIO;
    if (config->interfaces.count)
        guests_attach(supervisor);
    handover_finish(supervisor, on_lost);
    if (config->watch)
        watch_files_start(supervisor);
    timeout_start(&tick, TICK_MS, on_tick);
    control_server_start();
    if (!config->pods)
        warn_of_name_services();
    int error = workers_await_ready(supervisor);
    if (config->metrics)
        (void)workers_await(supervisor, WORKER_STATUS, NULL);
    return error;
}

static int serve(void)
{
    metrics_start();
    log_msg("ready");
    tell_service_manager("READY=1");
    restart_finish(supervisor);
    while (!supervisor->stopping) {
        if (restart)
            restart_now(restart);
        restart = NULL;
        if (!supervisor->stopping)
            uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    }
    metrics_stop();
    watch_files_stop();
    if (down) {
        workers_await_stop(supervisor, control_actor(down, "down"));
        return rules_remove();
    }
    /* The guard alone would let no reset reach an origin. */
    (void)workers_await(supervisor, WORKER_CUT, NULL);
    /* First the rules that let UDP pass, while a worker is there to log it. */
    rules_close();
    workers_await_stop(supervisor, json_pack("{ss}", "action", "stop"));
    return signalled ? 0 : -EIO;
}

static int open_supervisor(const struct supervisor_config *config, bool *is_trial)
{
    if (guests_check_patterns(config->interfaces))
        return -EINVAL;
    if (!(supervisor = supervisor_open(config)))
        return -ENOMEM;
    return is_trial && restart_open(supervisor, is_trial) ? -EIO : host_attach(supervisor);
}

int daemon_serve(const struct supervisor_config *config)
{
    /* Left ignored by a parent, it would have the kernel discard the children's statuses. */
    signal(SIGCHLD, SIG_DFL);
    /* Each guest's listeners take four descriptors. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});

    struct identity identity;
    struct endpoint metrics = {0};
    struct buf cause = {0};
    bool is_trial = false;
    int error = open_supervisor(config, &is_trial);
    if (error || (error = supervisor_configure(supervisor)) ||
        (error = user_choose(&identity, config->run_as)) ||
        (config->metrics && (error = metrics_parse_address(&metrics, config->metrics))) || is_trial)
        return error;
    if (!config->pods && log_failure(rules_open(supervisor, identity.uid, &cause), &cause))
        return -EIO;

    /* From here on, every way out but `down` leaves egress closed. */
    error = start(identity, metrics) || serve() ? -EIO : 0;
    /* The rules go before the listeners, so that they never name a port that anyone could take. */
    rules_close();
    control_server_close();
    supervisor_close(supervisor);
    if (error || !down)
        log_msg("stopped; egress stays closed until postern starts again%s",
                config->pods ? "" : ", or `postern down`");
    /* Replying last lets the client start another daemon at once. */
    if (down && error)
        control_refuse(down, NULL, "the daemon could not remove its rules");
    else if (down)
        control_reply(down, json_object());
    return error;
}

int daemon_guard(const struct supervisor_config *config)
{
    struct buf cause = {0};
    int error = open_supervisor(config, NULL);
    if (error)
        return error;
    error = rules_open(supervisor, 0, &cause);
    if (error == -EBUSY)
        log_msg("a daemon is running, and keeps the guard itself");
    return log_failure(error == -EBUSY ? 0 : error, &cause) ? -EIO : 0;
}
