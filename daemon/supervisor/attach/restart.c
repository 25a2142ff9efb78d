#include "supervisor/attach/restart.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/attach/metrics.h"
#include "supervisor/attach/rules.h"
#include "supervisor/handover.h"
#include "supervisor/reload.h"
#include "sys/files.h"
#include "sys/log.h"

#define TRIAL "trial-" HANDOVER_VERSION

enum {
    TRIAL_TIMEOUT_MS = 20000,
    QUIET_TIMEOUT_MS = 5000,
    RECORD_TIMEOUT_MS = 1000,
    EXIT_OTHER_VERSION = 3,
    DRAIN_MAX_MS = 7 * 24 * 3600 * 1000,
};

static char program[PATH_MAX]; /* where it was at the start; an upgrade replaces the file */
static int client = -1;

int restart_open(struct supervisor *supervisor, bool *is_trial)
{
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return cannot("read /proc/self/exe");
    const char *given = getenv(HANDOVER_VARIABLE);
    *is_trial = given && strcmp(given, TRIAL) == 0;
    if (!given || *is_trial)
        return 0;
    char *end;
    int fd = (int)strtol(given, &end, 10);
    if (*end) {
        exit(EXIT_OTHER_VERSION);
    }
    unsetenv(HANDOVER_VARIABLE);
    int error = handover_open(supervisor, fd);
    client = handover_take("client");
    return error;
}

void restart_finish(const struct supervisor *supervisor)
{
    if (client < 0)
        return;
    json_t *body =
        json_pack("{ss so}", "version", POSTERN_VERSION, "faults", reload_list_faults(supervisor));
    (void)channel_send(client, &(struct message){.body = body}, 0);
    json_decref(body);
    close(client);
}

/* `words` gets pointers into `text`, and then NULL. */
static int read_arguments(struct buf *text, struct buf *words)
{
    int error = file_read("/proc/self/cmdline", 4 * MIB, text);
    for (size_t at = 0; !error && at < buf_size(text); at += strlen(buf_text(text) + at) + 1)
        buf_append(words, &(const char *){buf_text(text) + at}, sizeof(char *));
    buf_append(words, &(const char *){NULL}, sizeof(char *));
    return words->failed ? -ENOMEM : error;
}

/* The loop runs meanwhile, so a kill does not wait. */
static int try_program(const struct supervisor *supervisor, char **argv, struct buf *cause)
{
    pid_t pid = 0;
    int status = 0, error = setenv(HANDOVER_VARIABLE, TRIAL, 1)
                                ? errno
                                : posix_spawn(&pid, program, NULL, NULL, argv, environ);
    unsetenv(HANDOVER_VARIABLE);
    if (error) {
        buf_printf(cause, "cannot execute %s: %s", program, strerror(error));
        return -EIO;
    }
    uint64_t end_ms = loop_awake_ms() + TRIAL_TIMEOUT_MS;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (loop_awake_ms() > end_ms || supervisor->stopping)
            kill(pid, SIGKILL);
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
        uv_sleep(1);
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_OTHER_VERSION) {
        buf_append_text(cause, "the new version cannot take over; stop the daemon, and start it");
        return -EPROTO;
    }
    if (status)
        buf_printf(cause, "%s would not start; the daemon's standard error says why", program);
    return status ? -EIO : 0;
}

static bool is_quiet(const struct supervisor *supervisor)
{
    bool quiet = control_server_pause() == 1;
    worker_each (worker, supervisor, NULL)
        quiet &= worker_process_is_quiet(worker);
    return quiet;
}

/* A reply that was still on its way would reach a program that had not asked. */
static int await_quiet(const struct supervisor *supervisor, uint64_t end_ms, struct buf *cause)
{
    while (!is_quiet(supervisor) && loop_awake_ms() < end_ms && !supervisor->stopping)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    if (!supervisor->stopping && is_quiet(supervisor))
        return 0;
    const char *trouble = workers_trouble(supervisor);
    buf_append_text(cause, trouble ? trouble : "the daemon is busy; try again");
    return -EBUSY;
}

/* Returns only if it fails. */
static void execute(struct control_request *request, char **argv, struct buf *cause)
{
    struct supervisor *supervisor = request->supervisor;
    json_t *state =
        handover_describe(supervisor, (uint64_t)message_number(&request->message, "drain_ms"));
    if (control_server_hand_over(state, request)) {
        buf_append_text(cause, "the state directory has lost its control socket");
        json_decref(state);
        return;
    }
    rules_hand_over(state);
    int listener = metrics_stop(), fd = memfd_create("handover", 0);
    if (listener)
        handover_put(state, "metrics", listener);
    credential_store_free(&supervisor->secrets.credentials); /* which ends its commands */
    char number[16];
    (void)snprintf(number, sizeof number, "%d", fd);
    handover_keep_open(state, true);
    if (fd >= 0 && json_dumpfd(state, fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0 &&
        setenv(HANDOVER_VARIABLE, number, 1) == 0)
        execv(program, argv);
    buf_printf(cause, "cannot execute %s: %s", program, strerror(errno));
    unsetenv(HANDOVER_VARIABLE);
    handover_keep_open(state, false);
    json_decref(state);
    if (fd >= 0)
        close(fd);
    metrics_start();
}

/* The reload logs what the files have changed, and refuses a policy that the new program would. */
void restart_now(struct control_request *request)
{
    struct supervisor *supervisor = request->supervisor;
    json_int_t drain_ms = message_number(&request->message, "drain_ms");
    if (drain_ms < 0 || drain_ms > DRAIN_MAX_MS) {
        control_refuse(request, "invalid", "--drain takes 7 days at most");
        return;
    }
    struct buf cause = {0}, text = {0}, argv = {0};
    json_t *report = reload_now(supervisor, control_actor(request, "reload"), &cause);
    int error = report ? read_arguments(&text, &argv) : -EINVAL;
    if (!error && !(error = try_program(supervisor, (void *)argv.memory, &cause))) {
        uint64_t end_ms = loop_awake_ms() + QUIET_TIMEOUT_MS;
        if (await_quiet(supervisor, end_ms, &cause) == 0) {
            supervisor_record(supervisor, AUDIT_CONTROL, NULL, control_actor(request, "restart"));
            if (await_quiet(supervisor, end_ms + RECORD_TIMEOUT_MS, &cause) == 0)
                execute(request, (void *)argv.memory, &cause);
        }
        control_server_start();
    }
    /* By the exit status, the package tells whether a stop and a start would help. */
    control_refuse(request, error == -EPROTO ? NULL : "invalid", "not restarted: %s",
                   buf_size(&cause) ? buf_text(&cause) : "out of memory");
    json_decref(report);
    buf_free(&cause);
    buf_free(&text);
    buf_free(&argv);
}
