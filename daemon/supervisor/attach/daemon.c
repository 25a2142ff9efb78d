#include "supervisor/attach/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "pki/trust_dir.h"
#include "supervisor/attach/pod.h"
#include "supervisor/attach/rules.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/reload.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"
#include "sys/sockets.h"
#include "sys/users.h"

enum {
    ROTATION_CHECK_MS = 1000
};

static struct supervisor *supervisor;
static struct watch signals;
static struct timeout rotation_check;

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

static void on_rotation_check(struct timeout *timeout)
{
    struct audit_file *log = &supervisor->log;
    if (log->path && audit_file_follow(log))
        worker_process_send(supervisor->worker,
                            (struct worker_request){WORKER_LOG, .fds = &log->fd, .fd_count = 1});
    timeout_start(timeout, ROTATION_CHECK_MS, on_rotation_check);
}

static int open_sockets(void)
{
    sandbox_each (sandbox, supervisor) {
        int error = listeners_open(&sandbox->listeners);
        if (error) {
            log_msg("cannot listen on loopback: %s",
                    error == -EADDRNOTAVAIL ? "the interface lo is down" : strerror(-error));
            return error;
        }
    }
    int fd = netlink_open_fd(NETLINK_SOCK_DIAG);
    if (fd < 0)
        log_msg("warning: the log cannot say who made a connection: sock_diag: %s", strerror(-fd));
    else
        worker_sync_descriptor(supervisor, WORKER_DIAG, fd);
    struct buf cause = {0};
    buf_append_text(&cause, "cannot receive the kernel's reports: ");
    fd = nft_log_open(&cause);
    if (fd >= 0)
        worker_sync_descriptor(supervisor, WORKER_PACKETS, fd);
    return log_failure(MIN(fd, 0), &cause);
}

/* ADDR:PORT, localhost:PORT, or :PORT for every address of both families. */
static int parse_metrics_address(struct endpoint *address, const char *text)
{
    static const char localhost[] = "localhost:";
    const char *port = strrchr(text, ':');
    *address = (struct endpoint){.addr = {.family = AF_INET6}};
    bool local = strncmp(text, localhost, strlen(localhost)) == 0;
    if (local)
        address->addr = (struct addr){AF_INET, {127, 0, 0, 1}};
    int error = local || port == text ? port_parse(&address->port, port + 1, strlen(port + 1))
                                      : endpoint_parse(address, text, 0);
    if (error)
        log_msg("--metrics takes ADDR:PORT or :PORT, such as 127.0.0.1:9400");
    return error;
}

static int serve_metrics(struct endpoint address)
{
    int fd = socket_listen(&address, (struct listen_options){SOCK_STREAM, .dual_stack = true});
    if (fd == -EAFNOSUPPORT && addr_equal(&address.addr, &(struct addr){.family = AF_INET6}))
        fd = socket_listen(&(struct endpoint){{.family = AF_INET}, address.port},
                           (struct listen_options){.type = SOCK_STREAM});
    char text[ENDPOINT_TEXT_SIZE];
    if (fd < 0)
        log_msg("cannot serve metrics on %s: %s", endpoint_format(&address, text), strerror(-fd));
    else
        worker_sync_descriptor(supervisor, WORKER_METRICS, fd);
    return MIN(fd, 0);
}

/* sd_notify(3), for a unit of Type=notify. */
static void tell_service_manager(void)
{
    static const char ready[] = "READY=1";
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
    sendto(fd, ready, strlen(ready), 0, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    close(fd);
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

/* The rules let nothing out before a worker can log it, and nothing reports health before them. */
static int start(struct identity identity, struct endpoint metrics)
{
    const struct supervisor_config *config = &supervisor->config;
    static struct control_hooks hooks = {.describe = describe, .on_down = on_down};
    hooks.on_pod = config->pods ? pods_handle : NULL;
    /* For the rules, to start and end children of another user, and to enter gates. */
    uint64_t capabilities = CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_SETUID) |
                            CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_KILL) |
                            (config->pods ? CAPABILITY(CAP_SYS_ADMIN) : 0);
    const char *state_dir = config->state_dir ? config->state_dir : STATE_DIR_DAEMON;
    if (catch_signals() || supervisor_open_files(supervisor, state_dir, audit_file_open) ||
        ca_store_keep(&supervisor->secrets.ca, &supervisor->state_dir) ||
        (config->trust_dir && write_trust_dir(config->trust_dir, &supervisor->secrets)) ||
        (!config->pods && open_sockets()) || control_server_open(supervisor, &hooks) ||
        supervisor_start(supervisor, identity, true) ||
        worker_process_await_ready(supervisor->worker) || start_filtering() ||
        (config->metrics && serve_metrics(metrics)) ||
        supervisor_keep_capabilities(supervisor, capabilities))
        return -EIO;
    if (config->interfaces.count)
        guests_attach(supervisor);
    if (config->watch)
        watch_files_start(supervisor);
    timeout_start(&rotation_check, ROTATION_CHECK_MS, on_rotation_check);
    control_server_start();
    if (!config->pods)
        warn_of_name_services();
    return worker_process_await_ready(supervisor->worker);
}

static int serve(void)
{
    log_msg("ready");
    tell_service_manager();
    while (!supervisor->stopping)
        uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    watch_files_stop();
    if (down) {
        supervisor_record(supervisor, AUDIT_CONTROL, NULL, control_actor(down, "down"));
        worker_process_await_stop(supervisor->worker, NULL);
        return rules_remove();
    }
    /* The guard alone would let no reset reach an origin. */
    worker_process_await(supervisor->worker, WORKER_CUT, NULL);
    /* First the rules that let UDP pass, while a worker is there to log it. */
    rules_close();
    supervisor_record(supervisor, AUDIT_CONTROL, NULL, json_pack("{ss}", "action", "stop"));
    return signalled ? 0 : -EIO;
}

static int open_supervisor(const struct supervisor_config *config)
{
    if (guests_check_patterns(config->interfaces))
        return -EINVAL;
    supervisor = supervisor_open(config);
    return supervisor ? host_attach(supervisor) : -ENOMEM;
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
    int error = open_supervisor(config);
    if (error || (error = supervisor_configure(supervisor)) ||
        (error = user_choose(&identity, config->run_as)) ||
        (config->metrics && (error = parse_metrics_address(&metrics, config->metrics))))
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
    int error = open_supervisor(config);
    if (error)
        return error;
    error = rules_open(supervisor, 0, &cause);
    if (error == -EBUSY)
        log_msg("a daemon is running, and keeps the guard itself");
    return log_failure(error == -EBUSY ? 0 : error, &cause) ? -EIO : 0;
}
