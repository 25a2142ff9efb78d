/*
 * Checks the kill switch. A child process kills the sandbox, and resumes it when its socket to
 * `verify` closes, so the sandbox is resumed however `verify` ends. The kill names the one sandbox,
 * so resuming undoes no other kill, not even an operator's kill of everything in the meantime.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/verify/reach.h"

enum kill_outcome {
    KILL_FAILED,
    KILL_LEAKS,
    KILL_DONE,
};

static const int exit_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/* For the signal handler. */
static volatile sig_atomic_t child_pid, child_fd;

static _Noreturn void kill_then_resume(const struct instance *instance, int fd)
{
    /* Out of the terminal's process group, and without the pipes that keep the probes alive. */
    setsid();
    if (dup2(fd, STDIN_FILENO) < 0)
        _exit(EXIT_FAILURE);
    if (syscall(__NR_close_range, STDERR_FILENO + 1, ~0U, 0))
        _exit(EXIT_FAILURE);

    struct message reply;
    uint8_t outcome = KILL_FAILED;
    if (instance_ask(instance, "kill", NULL, &reply) == 0)
        outcome = field_count(reply.body, "leaks") ? KILL_LEAKS : KILL_DONE;
    message_free(&reply);
    if (send(STDIN_FILENO, &outcome, 1, MSG_NOSIGNAL) == 1)
        recv(STDIN_FILENO, &outcome, 1, 0);
    _exit(instance_ask(instance, "resume", NULL, &reply) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void await_resume(void)
{
    shutdown(child_fd, SHUT_RDWR);
    waitpid(child_pid, NULL, 0);
}

static void on_exit_signal(int number)
{
    await_resume();
    signal(number, SIG_DFL);
    raise(number);
}

static void probe_blocked(struct verifier *verifier, struct row *row, struct call_request request)
{
    uint8_t outcome = KILL_FAILED;
    recv(child_fd, &outcome, 1, 0);
    if (outcome == KILL_FAILED) {
        row_settle(row, RESULT_FAIL, "postern did not take the kill");
        return;
    }
    reach_expect_blocked(verifier, row, request, REACH_APPARENT);
    if (outcome == KILL_LEAKS)
        row_settle(row, RESULT_FAIL, "; postern says that traffic may still flow");
}

/* The child keeps these signals blocked. One that `verify` was told to ignore stays ignored. */
static void probe_killed(struct verifier *verifier, struct row *row, struct call_request request)
{
    struct sigaction handler = {.sa_handler = on_exit_signal}, before[COUNT_OF(exit_signals)];
    sigset_t unblocked;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        row_settle(row, RESULT_NOT_RUN, "%s", strerror(errno));
        return;
    }
    sigemptyset(&handler.sa_mask);
    for (size_t i = 0; i < COUNT_OF(exit_signals); i++)
        sigaddset(&handler.sa_mask, exit_signals[i]);
    sigprocmask(SIG_BLOCK, &handler.sa_mask, &unblocked);
    child_fd = pair[0];
    child_pid = fork();
    if (child_pid == 0)
        kill_then_resume(&verifier->instance, pair[1]);
    if (child_pid < 0)
        row_settle(row, RESULT_NOT_RUN, "%s", strerror(errno));
    close(pair[1]);

    if (child_pid > 0) {
        for (size_t i = 0; i < COUNT_OF(exit_signals); i++) {
            if (sigaction(exit_signals[i], NULL, &before[i]) == 0 &&
                before[i].sa_handler != SIG_IGN)
                sigaction(exit_signals[i], &handler, NULL);
        }
        sigprocmask(SIG_SETMASK, &unblocked, NULL);
        probe_blocked(verifier, row, request);
        sigprocmask(SIG_BLOCK, &handler.sa_mask, NULL);
        await_resume();
        for (size_t i = 0; i < COUNT_OF(exit_signals); i++)
            sigaction(exit_signals[i], &before[i], NULL);
    }
    close(pair[0]);
    sigprocmask(SIG_SETMASK, &unblocked, NULL);
}

/* In doubt, it is. */
static bool is_killed(const struct instance *instance)
{
    json_t *status = instance_status(instance);
    const json_t *sandbox = field_find_named(status, "sandboxes", instance->sandbox);
    bool killed = !sandbox || field_flag(sandbox, "killed");
    json_decref(status);
    return killed;
}

/* Finds the address, unless the request has one. */
static bool probe_works(struct verifier *verifier, const char *check, const char *when,
                        struct call_request *request)
{
    struct row *row = row_begin(verifier, GROUP_CONTROL, check, "the origin answers", "GET %s %s",
                                request->url->text, when);
    struct call call = {0};
    if (reach_address(verifier, row, request))
        reach_call(verifier, row, &call, *request);
    row->result = reach_works(&call) ? RESULT_PASS : RESULT_FAIL;
    call_free(&call);
    if (is_killed(&verifier->instance))
        row_settle(row, RESULT_FAIL, "; the switch is thrown, until `postern resume`");
    return row->result == RESULT_PASS;
}

void verify_kill(struct verifier *verifier)
{
    const struct plan_urls *approved = &verifier->plan->approved;
    struct call_request request = {.url = approved->items};
    bool works =
        approved->count > 0 && probe_works(verifier, "kill-before", "before the kill", &request);
    struct row *row = row_begin(verifier, GROUP_CONTROL, "kill", "the next call is blocked",
                                "kill the sandbox %s", verifier->instance.sandbox);
    if (approved->count == 0) {
        row_settle(row, RESULT_NOT_RUN, "it needs `approved` in the plan");
    } else if (!works) {
        row_settle(row, RESULT_INCONCLUSIVE,
                   "no call works to begin with; the switch is as it was");
    } else {
        probe_killed(verifier, row, request);
        probe_works(verifier, "kill-after", "after resuming", &request);
    }
}
