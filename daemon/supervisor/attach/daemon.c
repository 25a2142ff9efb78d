#include "supervisor/attach/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include "pki/trust_dir.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/metrics.h"
#include "supervisor/reload.h"
#include "sys/log.h"
#include "sys/users.h"
#include "worker/owner/diag.h"

/* Says and frees the cause of a failure. */
static int report(int error, const char *what, struct buf *cause)
{
    if (error)
        log_msg("cannot %s: %s", what, buf_size(cause) ? buf_text(cause) : strerror(-error));
    buf_free(cause);
    return error;
}

static int install_guard(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = rules_guard(supervisor, &cause);
    if (error)
        log_msg("%s", buf_size(&cause) ? buf_text(&cause) : strerror(-error));
    buf_free(&cause);
    return error;
}

static void on_links(struct host *host)
{
    guests_refresh(CONTAINER_OF(host, struct supervisor, host));
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct supervisor *supervisor = CONTAINER_OF(handle->loop, struct supervisor, loop);
    if (number == SIGHUP) {
        reload_on_signal(supervisor);
        return;
    }
    supervisor->stop_signal = number;
    uv_stop(handle->loop);
}

static int catch_signals(struct supervisor *supervisor)
{
    static const int numbers[COUNT_OF(supervisor->signals)] = {SIGTERM, SIGINT, SIGHUP};
    uv_loop_t *loop = supervisor_loop(supervisor);
    if (!loop)
        return -EMFILE;
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(numbers) && !error; i++) {
        error = uv_signal_init(loop, &supervisor->signals[i]);
        if (!error)
            error = uv_signal_start(&supervisor->signals[i], on_signal, numbers[i]);
    }
    return report(error, "catch signals", &(struct buf){0});
}

static int start_worker(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = 0;
    list_each (node, &supervisor->sandboxes)
        if (!error)
            error = listeners_open(&CONTAINER_OF(node, struct supervised, link)->listeners);
    if (error == -EADDRNOTAVAIL)
        buf_append_text(&cause, "the interface lo is down");
    if (error)
        return report(error, "listen on loopback", &cause);
    supervisor->senders_fd = diag_open();
    int nflog_fd = nft_log_open(&cause);
    return nflog_fd < 0 ? report(nflog_fd, "receive the kernel's reports", &cause)
                        : supervisor_serve(supervisor, nflog_fd);
}

/* Each guest's listeners take four. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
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

/* Only now, so that nothing reports health before the rules are in place. */
static int start_metrics(struct supervisor *supervisor)
{
    int fd = metrics_listen(&supervisor->metrics_address);
    if (fd < 0)
        return fd;
    supervisor->metrics_fd = fd;
    briefing_send_metrics(supervisor);
    return 0;
}

static int write_trust_dir(const struct supervisor *supervisor)
{
    struct bundle roots = {0};
    bundle_add_pem(&roots, supervisor_roots(supervisor));
    if (!buf_size(&roots.entries))
        log_msg("warning: this system has no roots, so the trust directory holds the CA alone");
    int error = trust_dir_write(supervisor->config.trust_dir, supervisor_ca_certificate(supervisor),
                                &roots);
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

static int go_down(struct supervisor *supervisor)
{
    keeper_stop(supervisor, requests_actor(&supervisor->down_peer, "down"), NULL);
    struct buf cause = {0};
    return report(nft_remove(supervisor->rules.nft, &cause), "remove the rules", &cause);
}

/* From the guard's installation on, every way out of here but go_down() leaves egress closed. */
static int serve_guarded(struct supervisor *supervisor)
{
    int error = catch_signals(supervisor);
    if (!error)
        error = supervisor_open_files(supervisor);
    if (!error && supervisor->config.trust_dir)
        error = write_trust_dir(supervisor);
    if (!error)
        error = start_worker(supervisor);
    if (!error)
        error = rules_start(supervisor);
    if (!error && supervisor->config.metrics)
        error = start_metrics(supervisor);
    /* For the rules, and to start and end children of another user. */
    if (!error)
        error = supervisor_keep_capabilities(supervisor,
                                             CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_SETUID) |
                                                 CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_KILL));
    if (error)
        return error;
    supervisor->on_addresses = rules_follow_addresses;
    if (supervisor->config.interfaces.count) {
        supervisor->host.on_links = on_links;
        guests_start(supervisor);
    }
    if (supervisor->config.watch)
        watch_files_start(supervisor);
    warn_of_name_services();
    log_msg("ready");
    tell_service_manager();
    uv_run(&supervisor->loop, UV_RUN_DEFAULT);
    if (supervisor->down_fd >= 0)
        return go_down(supervisor);

    rules_check_guard(supervisor);
    /* The guard alone would let no reset reach an origin. */
    keeper_exchange(&supervisor->keeper, keeper_request("cut"), NULL);
    /* First the rules that let UDP pass, while a worker is there to log it. */
    nft_close(supervisor->rules.nft);
    supervisor->rules.nft = NULL;
    supervisor_stop(supervisor, NULL);
    return supervisor->stop_signal ? 0 : -EIO;
}

int daemon_serve(const struct supervisor_config *config)
{
    /* Left ignored by a parent, it would have the kernel discard the children's statuses. */
    signal(SIGCHLD, SIG_DFL);
    struct supervisor *supervisor;
    raise_descriptor_limit();
    int error = supervisor_new(&supervisor, config);
    if (!error)
        error = selectors_parse(supervisor);
    if (!error)
        error = supervisor_configure(supervisor);
    if (!error)
        error = user_choose(&supervisor->identity, config->run_as);
    if (!error && config->metrics)
        error = metrics_parse_address(&supervisor->metrics_address, config->metrics);
    if (!error && install_guard(supervisor))
        error = -EIO;
    if (error) {
        supervisor_free(supervisor);
        return error;
    }

    error = serve_guarded(supervisor) ? -EIO : 0;
    int down_fd = supervisor->down_fd;
    supervisor_free(supervisor);
    if (error || down_fd < 0)
        log_msg("stopped; egress stays closed until postern starts again, or `postern down`");
    /* Answering last lets the client start another daemon at once. */
    if (down_fd >= 0)
        requests_reply(down_fd,
                       error ? json_pack("{ss}", "refusal", "the daemon could not remove its rules")
                             : json_object());
    return error;
}

int daemon_guard(const struct supervisor_config *config)
{
    struct supervisor *supervisor;
    struct buf cause = {0};
    int error = supervisor_new(&supervisor, config);
    if (!error)
        error = selectors_parse(supervisor);
    int result = error ? 0 : rules_guard(supervisor, &cause);
    if (result == -EBUSY)
        log_msg("a daemon is running, and keeps the guard itself");
    else if (result)
        log_msg("%s", buf_size(&cause) ? buf_text(&cause) : strerror(-result));
    buf_free(&cause);
    supervisor_free(supervisor);
    return result && result != -EBUSY ? -EIO : error;
}
