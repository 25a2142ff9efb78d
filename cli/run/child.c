/*
 * postern and the command are never in one process group, so a signal reaches the command either
 * directly or through postern, never both, and kill(0) in the sandbox cannot reach postern.
 *
 * Where the caller's group may hold others (a pipeline, a script), the command stays in it and
 * postern leaves. Where postern is the whole job, it stays, and the command gets a group of its own
 * and the terminal: a shell in the sandbox needs a group that its PID namespace can name.
 *
 * When the command stops, postern stops, for its parent to see. Its descendants may run on.
 */
#include "cli/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run/failure.h"
#include "cli/run/init.h"
#include "cli/run/layout_transfer.h"
#include "cli/run/report.h"
#include "sys/log.h"

struct child {
    pid_t init, command;
    pid_t caller_group;
    bool own_group; /* the command has one */
    bool is_empty;  /* only init is left, which the kernel is taking apart */
    bool orphaned;  /* no shell does job control for the caller's group */
    int channel, news, signals, terminal;
    uv_poll_t channel_poll, signal_poll;
    child_stop_listener *on_stop;
    void *context;
    struct child_end end;
};

/* All but postern's own: its faults, its children, and its writes to a closed pipe or full file. */
static void forwarded_signals(sigset_t *set)
{
    static const int own[] = {SIGCHLD, SIGPIPE, SIGXFSZ, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    sigfillset(set);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        sigdelset(set, own[i]);
}

static bool is_whole_job(void)
{
    return getsid(0) == getpid() || (getpgrp() == getpid() && isatty(STDIN_FILENO) &&
                                     isatty(STDOUT_FILENO) && isatty(STDERR_FILENO));
}

/* A group's leader cannot found another, so a child lends its pid to the new one. */
static int leave_group(void)
{
    if (getpgrp() != getpid())
        return setpgid(0, 0) ? cannot("leave the process group") : 0;
    pid_t founder = fork();
    if (founder == 0)
        _exit(EXIT_SUCCESS);
    if (founder < 0)
        return cannot("leave the process group");
    int error = setpgid(founder, founder) || setpgid(0, founder) ? cannot("leave the group") : 0;
    waitpid(founder, NULL, 0);
    return error;
}

static int start_init(struct child *job, const struct plan *plan)
{
    int channel[2], news[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel))
        return cannot("make a channel to the sandbox");
    job->channel = channel[0];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, news)) {
        close(channel[1]);
        return cannot("make a channel to the sandbox");
    }
    job->news = news[0];
    setsockopt(job->channel, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));

    struct inheritance inheritance;
    sigset_t set;
    sigfillset(&set);
    sigprocmask(SIG_SETMASK, &set, &inheritance.mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inheritance.on_child);
    job->init = init_start(plan, &inheritance, channel, news, job->own_group);
    close(channel[1]);
    close(news[1]);
    forwarded_signals(&set);
    sigprocmask(SIG_SETMASK, &set, NULL);
    if (job->init < 0)
        return job->init;
    job->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return job->signals < 0 ? cannot("watch for signals") : 0;
}

int child_create(struct child **created, const struct plan *plan)
{
    struct child *job = *created = malloc(sizeof(*job));
    if (!job)
        return cannot("start the sandbox");
    *job = (struct child){
        .caller_group = getpgrp(),
        .own_group = is_whole_job(),
        .orphaned = getpgrp() == getsid(0),
        .channel = -1,
        .news = -1,
        .signals = -1,
        .terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC),
        .end = {.status = PLAN_FAILED_STATUS},
    };
    int error = start_init(job, plan);
    return error || job->own_group ? error : leave_group();
}

static int await_report(const struct child *job, enum report_kind kind, struct report *report)
{
    int error = report_receive(job->channel, report, 0);
    if (error == -EPIPE || error == -ECONNRESET || (!error && report->kind != kind))
        return -ECHILD; /* init has said why */
    errno = -error;
    return error ? cannot("hear from the sandbox") : 0;
}

int child_furnish(struct child *job, const struct layout *layout, struct listeners *listeners,
                  int *nflog_fd)
{
    struct report network;
    int error = layout_send(job->news, layout);
    if (error || (error = await_report(job, REPORT_NETWORK, &network)))
        return error;
    *listeners = network.listeners;
    *nflog_fd = network.nflog_fd;
    return 0;
}

int child_await_command(struct child *job)
{
    struct report ready;
    int error = await_report(job, REPORT_READY, &ready);
    if (!error)
        job->command = ready.sender;
    return error;
}

pid_t child_init(const struct child *job)
{
    return job->init;
}

bool child_hide(const struct child *job, const char *path)
{
    return send(job->news, path, strlen(path) + 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

/* Returns whether the command now has the terminal, which postern had. */
static bool hand_over_terminal(const struct child *job)
{
    return job->own_group && tcgetpgrp(job->terminal) == job->caller_group &&
           tcsetpgrp(job->terminal, job->command) == 0;
}

static void continue_command(const struct child *job)
{
    hand_over_terminal(job);
    kill(job->own_group ? -job->command : job->command, SIGCONT);
}

static void raise_by_default(int signal_number, const struct child *unless_reported)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal_number);
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    char byte;
    if (unless_reported && recv(unless_reported->channel, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0) {
        sigtimedwait(&set, NULL, &(struct timespec){0});
        return;
    }
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

/*
 * `fg` may continue a group that postern has left, so init's next report must wake it: the channel
 * raises SIGCONT, which also cancels a stop that is still pending.
 */
static void stop_until_reported(const struct child *job, int signal_number)
{
    int flags = fcntl(job->channel, F_GETFL);
    if (fcntl(job->channel, F_SETOWN, getpid()) || fcntl(job->channel, F_SETSIG, SIGCONT) ||
        fcntl(job->channel, F_SETFL, flags | O_ASYNC))
        return;
    job->on_stop(job->context, true);
    raise_by_default(signal_number == SIGSTOP ? SIGTSTP : signal_number, job);
    job->on_stop(job->context, false);
    fcntl(job->channel, F_SETFL, flags);
}

static void follow_stop(const struct child *job, int signal_number)
{
    bool wants_terminal = signal_number == SIGTTIN || signal_number == SIGTTOU;
    if (wants_terminal && hand_over_terminal(job))
        continue_command(job); /* `fg` sends no signal to a job that is running */
    else if (!job->orphaned)
        stop_until_reported(job, signal_number);
    else if (signal_number == SIGTSTP) /* outside, the kernel would have ignored it */
        kill(job->own_group ? -job->command : -job->caller_group, SIGCONT);
}

static void on_report(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct child *job = poll->data;
    struct report report;
    int error = report_receive(job->channel, &report, MSG_DONTWAIT);
    if (error == -EAGAIN && status == 0)
        return;
    if (error) {
        log_msg("the sandbox's init was killed");
    } else if (report.kind == REPORT_EXITED) {
        job->end = (struct child_end){.status = report.value};
    } else if (report.kind == REPORT_KILLED) {
        job->end = (struct child_end){.status = 128 + report.value, .signal = report.value};
    } else {
        if (report.kind == REPORT_STOPPED)
            follow_stop(job, report.value);
        return;
    }
    job->is_empty = !error;
    uv_poll_stop(&job->signal_poll);
    uv_stop(poll->loop);
}

static void on_signal(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    const struct child *job = poll->data;
    struct signalfd_siginfo info;
    while (read(job->signals, &info, sizeof(info)) == sizeof(info)) {
        bool from_terminal = info.ssi_code == SI_KERNEL && info.ssi_signo != SIGALRM;
        bool from_channel = !from_terminal && (info.ssi_code > 0 || info.ssi_code == SI_SIGIO);
        if (info.ssi_signo != SIGCONT)
            kill(job->own_group && from_terminal ? -job->command : job->command,
                 (int)info.ssi_signo);
        else if (!from_channel)
            continue_command(job);
    }
}

static int watch(struct child *job, uv_loop_t *loop, uv_poll_t *poll, int fd,
                 uv_poll_cb on_readable)
{
    int error = uv_poll_init(loop, poll, fd);
    if (error)
        return error;
    poll->data = job;
    return uv_poll_start(poll, UV_READABLE, on_readable);
}

struct child_end child_run(struct child *job, uv_loop_t *loop, child_stop_listener *on_stop,
                           void *context)
{
    job->on_stop = on_stop;
    job->context = context;
    int error = watch(job, loop, &job->signal_poll, job->signals, on_signal);
    if (!error)
        error = watch(job, loop, &job->channel_poll, job->channel, on_report);
    if (error) {
        log_msg("cannot watch the sandbox: %s", uv_strerror(error));
        return job->end;
    }
    hand_over_terminal(job);
    send(job->channel, "", 1, MSG_NOSIGNAL); /* if the command is dead, a report says so */
    uv_run(loop, UV_RUN_DEFAULT);
    return job->end;
}

void child_kill(struct child *job)
{
    if (!job || job->init <= 0)
        return;
    kill(job->init, SIGKILL);
    if (!job->is_empty)
        TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)job->init, &(siginfo_t){0}, WEXITED | WNOWAIT));
    if (job->signal_poll.data)
        uv_close((uv_handle_t *)&job->signal_poll, NULL);
    if (job->channel_poll.data)
        uv_close((uv_handle_t *)&job->channel_poll, NULL);

    /* A shell in the sandbox cannot name the caller's group, so cannot give the terminal back. */
    pid_t foreground = tcgetpgrp(job->terminal);
    if (foreground > 0 && kill(-foreground, 0) && errno == ESRCH)
        tcsetpgrp(job->terminal, job->caller_group);
}

void child_free(struct child *job)
{
    if (!job)
        return;
    if (job->init > 0)
        TEMP_FAILURE_RETRY(waitpid(job->init, NULL, 0));
    const int fds[] = {job->channel, job->news, job->signals, job->terminal};
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    free(job);
}

int child_exit_status(struct child_end end)
{
    if (end.signal) {
        prctl(PR_SET_DUMPABLE, 0); /* a core of postern would replace the command's */
        raise_by_default(end.signal, NULL);
    }
    return end.status;
}
