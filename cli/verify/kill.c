/*
 * The kill switch. A child throws it, and puts it back when its socket to `verify` closes, so that
 * no end of `verify` leaves the sandbox killed. It is thrown for the one sandbox by name: to resume
 * that undoes no other kill, not even one for all that an operator throws meanwhile.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/json.h"
#include "cli/verify/instance.h"
#include "cli/verify/reach.h"

enum throw {
    THROW_FAILED,
    THROW_LEAKS,
    THROW_DONE,
};

static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/* For the signal handler. */
static volatile sig_atomic_t holder_pid, holder_fd;

static _Noreturn void hold_switch(const struct instance *instance, int fd)
{
    /* Out of the terminal's process group, and without the pipes that keep the probes alive. */
    setsid();
    if (dup2(fd, STDIN_FILENO) < 0)
        _exit(EXIT_FAILURE);
    closefrom(STDERR_FILENO + 1);

    struct message reply;
    uint8_t outcome = THROW_FAILED;
    if (instance_ask(instance, "kill", NULL, &reply) == 0)
        outcome = json_array_size(json_object_get(reply.body, "leaks")) ? THROW_LEAKS : THROW_DONE;
    message_free(&reply);
    if (send(STDIN_FILENO, &outcome, 1, MSG_NOSIGNAL) == 1)
        recv(STDIN_FILENO, &outcome, 1, 0);
    _exit(instance_ask(instance, "resume", NULL, &reply) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void put_back(void)
{
    shutdown(holder_fd, SHUT_RDWR);
    waitpid(holder_pid, NULL, 0);
}

static void on_ending(int number)
{
    put_back();
    signal(number, SIG_DFL);
    raise(number);
}

static void probe_blocked(struct verifier *verifier, struct row *row, struct call_request request)
{
    uint8_t outcome = THROW_FAILED;
    recv(holder_fd, &outcome, 1, 0);
    if (outcome == THROW_FAILED) {
        row_settle(row, RESULT_FAIL, "postern did not take the kill");
        return;
    }
    reach_expect_stopped(verifier, row, request);
    if (outcome == THROW_LEAKS)
        row_settle(row, RESULT_FAIL, "; postern says that traffic may still flow");
}

/* The child keeps the endings blocked. One that `verify` was told to ignore stays ignored. */
static void probe_killed(struct verifier *verifier, struct row *row, struct call_request request)
{
    struct sigaction handler = {.sa_handler = on_ending}, before[COUNT_OF(endings)];
    sigset_t unblocked;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        row_settle(row, RESULT_NOT_RUN, "%s", strerror(errno));
        return;
    }
    sigemptyset(&handler.sa_mask);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaddset(&handler.sa_mask, endings[i]);
    sigprocmask(SIG_BLOCK, &handler.sa_mask, &unblocked);
    holder_fd = pair[0];
    holder_pid = fork();
    if (holder_pid == 0)
        hold_switch(&verifier->instance, pair[1]);
    if (holder_pid < 0)
        row_settle(row, RESULT_NOT_RUN, "%s", strerror(errno));
    close(pair[1]);

    if (holder_pid > 0) {
        for (size_t i = 0; i < COUNT_OF(endings); i++) {
            if (sigaction(endings[i], NULL, &before[i]) == 0 && before[i].sa_handler != SIG_IGN)
                sigaction(endings[i], &handler, NULL);
        }
        sigprocmask(SIG_SETMASK, &unblocked, NULL);
        probe_blocked(verifier, row, request);
        sigprocmask(SIG_BLOCK, &handler.sa_mask, NULL);
        put_back();
        for (size_t i = 0; i < COUNT_OF(endings); i++)
            sigaction(endings[i], &before[i], NULL);
    }
    close(pair[0]);
    sigprocmask(SIG_SETMASK, &unblocked, NULL);
}

/* In doubt, it is. */
static bool is_thrown(const struct instance *instance)
{
    struct message status;
    instance_ask(instance, "status", NULL, &status);
    const json_t *sandbox = instance_sandbox(instance, &status);
    bool thrown = !sandbox || field_flag(sandbox, "killed");
    message_free(&status);
    return thrown;
}

/* Finds the address, unless the request has one. */
static bool probe_works(struct verifier *verifier, const char *check, const char *when,
                        struct call_request *request)
{
    struct row *row = row_begin(verifier, GROUP_CONTROL, check, "the origin answers", "GET %s %s",
                                request->url->text, when);
    struct call call = {0};
    if (!request->address.family)
        request->address = reach_address(verifier, row, request->url, AF_UNSPEC);
    if (request->address.family)
        reach_call(verifier, row, &call, *request);
    row->result = reach_works(&call) ? RESULT_PASS : RESULT_FAIL;
    call_free(&call);
    if (is_thrown(&verifier->instance))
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
