#include "supervisor/attach/namespace.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "ipc/control_socket.h"
#include "pki/roots.h"
#include "supervisor/acceptance.h"
#include "supervisor/control/control_server.h"
#include "supervisor/reload.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"

enum {
    NAME_MAX_BYTES = 63,
    ARGV_MAX_BYTES = 4096, /* in a status; an agent's whole prompt may be an argument */
    DRAIN_POLL_MS = 2,
    STRAGGLER_MS = 500, /* long enough for a segment to be sent again */
    DRAIN_NOTICE_MS = 1000,
    DRAIN_SILENCE_MS = 10000,
};

static struct supervisor *supervisor;
static struct sandbox_entry sandbox;
static struct policy *first_policy; /* from which the sandbox was built */
static struct namespace_hooks live;

/* The finder (helpers/finder.c) is started by the worker's first question. */
static struct {
    struct watch channel;
    pid_t init, pid;
} finder;

static int admit_policy(const struct policy *policy, struct buf *cause)
{
    int error = acceptance_check(policy, cause);
    if (error || (error = reload_check_policy(supervisor, first_policy, policy, cause)))
        return error;
    return live.admit(live.context, policy, cause);
}

static int admit_grant(const struct policy *grant, struct buf *cause)
{
    int error = reload_check_grant(supervisor, first_policy, grant, cause);
    return error ? error : live.admit(live.context, grant, cause);
}

static int apply(struct sandbox_entry *only, struct buf *cause)
{
    (void)only;
    return live.apply ? live.apply(live.context, &sandbox, cause) : 0;
}

static bool contains(const struct sandbox_entry *entry, int fd, struct ucred peer)
{
    (void)peer;
    return control_same_network(fd, entry->listeners.tcp[0]);
}

static const struct attachment attachment = {.admit_policy = admit_policy,
                                             .admit_grant = admit_grant,
                                             .apply = apply,
                                             .contains = contains,
                                             .gains_trust = true,
                                             .summarizes_denials = true};

/* Nothing in the sandbox has the capability to change its rules. */
static void describe(json_t *status)
{
    json_t *words = json_array();
    char *const *argv = supervisor->config.argv;
    for (size_t room = ARGV_MAX_BYTES; *argv && strlen(*argv) < room; room -= strlen(*argv++) + 1)
        json_array_append_new(words, message_string(*argv));
    if (*argv)
        json_array_append_new(words, json_string("..."));
    char *directory = getcwd(NULL, 0);
    json_object_update_new(status, json_pack("{sb ss so so?}", "rules", true, "command", "run",
                                             "argv", words, "directory",
                                             directory ? message_string(directory) : NULL));
    free(directory);
}

static bool is_valid_name(const char *name)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!name[strspn(name, allowed)] && strlen(name) <= NAME_MAX_BYTES)
        return true;
    log_msg("--name takes up to %d letters, digits, dots, dashes and underscores", NAME_MAX_BYTES);
    return false;
}

struct supervisor *namespace_prepare(const struct supervisor_config *config)
{
    const char *name = config->name ? config->name : "run";
    if (!is_valid_name(name) || !(supervisor = supervisor_open(config)))
        return NULL;
    supervisor->config.shares_user = supervisor->config.shares_stderr = true;
    sandbox_table_add(supervisor, &sandbox, &attachment, name);
    if (supervisor_configure(supervisor))
        return NULL;
    first_policy = policy_ref(supervisor->policy);
    return supervisor_open_files(supervisor, config->state_dir, audit_file_open_for_run)
               ? NULL
               : supervisor;
}

int namespace_make_ca(struct buf *cause)
{
    struct secrets *secrets = &supervisor->secrets;
    int error = buf_size(&secrets->roots) ? 0 : roots_read(&secrets->roots, cause);
    return error || buf_size(&secrets->ca.certificate) ? error : ca_store_generate(&secrets->ca);
}

int namespace_start_worker(void)
{
    static const struct control_hooks hooks = {.describe = describe};
    int error = control_server_open(supervisor, &hooks);
    return error ? error : supervisor_start(supervisor, (struct identity){0}, false);
}

static void on_first_question(struct watch *channel)
{
    if (!channel->readable)
        return;
    char init[16];
    (void)snprintf(init, sizeof init, "%d", finder.init);
    int fd = watch_release(channel);
    /* The NFLOG socket is its way into the sandbox's network. */
    finder.pid = spawn_start(&(struct spawn){.role = ROLE_FINDER,
                                             .fds = {fd, supervisor->workers.nflogs[0]},
                                             .fd_count = 2,
                                             .arguments = (const char *[]){init},
                                             .argument_count = 1});
    close(fd);
    if (finder.pid < 0)
        log_msg("cannot start the process that sees who makes connections: %s",
                strerror(-finder.pid));
}

static void end_finder(void)
{
    if (finder.pid > 0 && kill(finder.pid, SIGKILL) == 0)
        RETRY_ON_EINTR(waitpid(finder.pid, NULL, 0));
    finder.pid = 0;
}

static void renew_finder(void)
{
    int ends[2];
    end_finder();
    watch_close(&finder.channel);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
        if (supervisor->finder)
            close(supervisor->finder);
        supervisor->finder = ends[0];
        worker_sync_descriptor(sandbox.worker, WORKER_FINDER, ends[0]);
        errno = -watch_start(&finder.channel, ends[1], on_first_question);
    }
    if (!finder.channel.on_ready)
        cannot("make a channel to the finder");
}

int namespace_attach(struct listeners *listeners, int nflog_fd, pid_t init,
                     struct namespace_hooks hooks)
{
    live = hooks;
    finder.init = init;
    renew_finder();
    supervisor->workers.on_finder_stalled = renew_finder;
    supervisor->workers.nflogs[0] = nflog_fd;
    sandbox.listeners = *listeners;
    *listeners = (struct listeners){0};
    worker_sync_sandbox(&sandbox);
    worker_sync_descriptor(sandbox.worker, WORKER_PACKETS, nflog_fd);
    return supervisor_keep_capabilities(supervisor, 0);
}

int namespace_await_ready(void)
{
    int error = workers_await_ready(supervisor);
    control_server_start();
    return error;
}

void namespace_pause(bool paused)
{
    if (!paused)
        control_server_catch_up();
    worker_process_pause(sandbox.worker, paused);
}

/* cli/run/child.c blocks these, to pass them on to a command that is now gone. */
static bool is_interrupted(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 &&
           (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM));
}

/*
 * A command may write to a socket, close it and exit, trusting the kernel to deliver the bytes.
 * They are then still on their way through the worker. A kill still takes effect meanwhile.
 */
static void drain_uploads(void)
{
    json_int_t count = 0, bytes = -1;
    uint64_t moved_ms = 0, notice_ms = loop_awake_ms() + DRAIN_NOTICE_MS;
    do {
        struct message reply;
        if (workers_await(supervisor, WORKER_UPLOADS, &reply))
            return;
        if (bytes != message_number(&reply, "bytes"))
            moved_ms = loop_awake_ms();
        count = message_number(&reply, "count");
        bytes = message_number(&reply, "bytes");
        bool expects_more =
            message_number(&reply, "open") > 0 && loop_awake_ms() - moved_ms < STRAGGLER_MS;
        message_free(&reply);
        if (count == 0 && !expects_more)
            return;
        if (count > 0 && loop_awake_ms() >= notice_ms) {
            log_msg("the command has ended; waiting for origins to take what it sent");
            notice_ms = UINT64_MAX;
        }
        uv_sleep(DRAIN_POLL_MS);
    } while (loop_awake_ms() - moved_ms < DRAIN_SILENCE_MS && !is_interrupted());
    if (count > 0)
        log_msg("reset %lld connection%s before the origin had taken all that the command sent",
                (long long)count, count == 1 ? "" : "s");
}

void namespace_stop(struct worker_summary *summary)
{
    drain_uploads();
    supervisor->stopping = true;
    workers_await_stop(supervisor, json_pack("{ss}", "action", "stop"));
    *summary = sandbox.worker->summary;
    sandbox.worker->summary = (struct worker_summary){0};
}

void namespace_close(void)
{
    if (!supervisor)
        return;
    control_server_close();
    supervisor_close(supervisor);
    end_finder();
}
