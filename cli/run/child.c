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
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "cli/run/init.h"
#include "sys/fdpass.h"
#include "sys/log.h"
#include "sys/netlink.h"

enum {
    TRUST_TIMEOUT_MS = 2000
};

struct child {
    pid_t init, command;
    pid_t caller_group;
    pid_t publisher;
    sigset_t caller_mask;
    bool caller_ignores_children;
    bool own_group; /* the command has one */
    bool is_empty;  /* only init is left, which the kernel is taking apart */
    bool orphaned;  /* no shell does job control for the caller's group */
    bool awaits_trust;
    int reports, orders, signals, terminal, publisher_channel;
    uv_poll_t report_poll, signal_poll;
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

static int start_init(struct child *child)
{
    int reports[2], orders[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, reports))
        return cannot("make a channel to the sandbox");
    child->reports = reports[0];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders)) {
        close(reports[1]);
        return cannot("make a channel to the sandbox");
    }
    child->orders = orders[0];
    setsockopt(child->reports, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));

    sigset_t set;
    forwarded_signals(&set);
    sigprocmask(SIG_SETMASK, &set, &child->caller_mask);
    child->caller_ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
    struct spawn spawn = {
        .role = ROLE_INIT,
        .identity = {.uid = geteuid(), .gid = getegid()},
        .fds = {[INIT_FD_REPORTS] = reports[1],
                [INIT_FD_ORDERS] = orders[1],
                [INIT_FD_UNIX_DIAG] = netlink_open_fd(NETLINK_SOCK_DIAG)},
        .fd_count = INIT_FD_COUNT,
        .namespaces = CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC,
    };
    child->init = spawn_start(&spawn);
    fdpass_close(spawn.fds, spawn.fd_count);
    if (child->init < 0) {
        userns_explain(-child->init);
        return child->init;
    }
    child->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return child->signals < 0 ? cannot("watch for signals") : 0;
}

int child_create(struct child **created, const struct init_network *network)
{
    struct child *child = *created = malloc(sizeof(*child));
    if (!child)
        return cannot("start the sandbox");
    *child = (struct child){
        .caller_group = getpgrp(),
        .own_group = is_whole_job(),
        .orphaned = getpgrp() == getsid(0),
        .reports = -1,
        .orders = -1,
        .signals = -1,
        .publisher_channel = -1,
        .terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC),
        .end = {.status = INIT_FAILED_STATUS},
    };
    if (start_init(child) || init_send_network(child->orders, network))
        return -ECHILD;
    return child->own_group ? 0 : leave_group();
}

static int await_report(const struct child *child, enum report_kind kind, struct report *report)
{
    int error = report_receive(child->reports, report, 0);
    if (error == -EPIPE || error == -ECONNRESET || (!error && report->kind != kind))
        return -ECHILD; /* init has said why */
    errno = -error;
    return error ? cannot("hear from the sandbox") : 0;
}

int child_send_command(struct child *child, struct init_command *command,
                       const struct layout *layout)
{
    command->process.mask = child->caller_mask;
    command->process.ignores_children = child->caller_ignores_children;
    command->process.own_group = child->own_group;
    return init_send_command(child->orders, command, layout);
}

int child_await_network(struct child *child, struct report *network)
{
    return await_report(child, REPORT_NETWORK, network);
}

int child_publish(struct child *child, const char *const *ports, size_t count, int inside)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return cannot("make a channel to the publisher");
    child->publisher_channel = ends[0];
    child->publisher = spawn_start(&(struct spawn){.role = ROLE_PUBLISHER,
                                                   .fds = {ends[1], inside},
                                                   .fd_count = 2,
                                                   .arguments = ports,
                                                   .argument_count = count});
    close(ends[1]);
    errno = -child->publisher;
    if (child->publisher < 0)
        return cannot("start the publisher");
    char ready;
    return RETRY_ON_EINTR(read(ends[0], &ready, 1)) == 1 ? 0 : -ECHILD;
}

/* It first delivers what the sandbox had sent. */
static void stop_publisher(struct child *child)
{
    int status = 0;
    shutdown(child->publisher_channel, SHUT_RDWR);
    RETRY_ON_EINTR(waitpid(child->publisher, &status, 0));
    if (WIFSIGNALED(status))
        log_msg("the publisher died of signal %d", WTERMSIG(status));
}

int child_await_command(struct child *child)
{
    struct report ready;
    int error = await_report(child, REPORT_READY, &ready);
    if (!error)
        child->command = ready.sender;
    return error;
}

pid_t child_init(const struct child *child)
{
    return child->init;
}

bool child_hide(const struct child *child, const char *path)
{
    return send(child->orders, path, strlen(path) + 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

/* After a time-out, the next call waits for the same reply. */
int child_trust(struct child *child, const struct buf *ca, const struct buf *roots)
{
    int error = child->awaits_trust ? 0 : init_send_trust(child->orders, ca, roots);
    if (error)
        return error;
    child->awaits_trust = true;
    bool trusts;
    if (poll(&(struct pollfd){.fd = child->orders, .events = POLLIN}, 1, TRUST_TIMEOUT_MS) <= 0 ||
        recv(child->orders, &trusts, sizeof trusts, 0) <= 0)
        return -ETIMEDOUT;
    child->awaits_trust = false;
    return trusts ? 0 : -EIO;
}

/* Returns whether the command now has the terminal, which postern had. */
static bool hand_over_terminal(const struct child *child)
{
    return child->own_group && tcgetpgrp(child->terminal) == child->caller_group &&
           tcsetpgrp(child->terminal, child->command) == 0;
}

static void continue_command(const struct child *child)
{
    hand_over_terminal(child);
    kill(child->own_group ? -child->command : child->command, SIGCONT);
}

static void raise_by_default(int signal_number, const struct child *unless_reported)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal_number);
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    char byte;
    if (unless_reported && recv(unless_reported->reports, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0) {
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
static void stop_until_reported(const struct child *child, int signal_number)
{
    int flags = fcntl(child->reports, F_GETFL);
    if (fcntl(child->reports, F_SETOWN, getpid()) || fcntl(child->reports, F_SETSIG, SIGCONT) ||
        fcntl(child->reports, F_SETFL, flags | O_ASYNC))
        return;
    child->on_stop(child->context, true);
    raise_by_default(signal_number == SIGSTOP ? SIGTSTP : signal_number, child);
    child->on_stop(child->context, false);
    fcntl(child->reports, F_SETFL, flags);
}

static void follow_stop(const struct child *child, int signal_number)
{
    bool wants_terminal = signal_number == SIGTTIN || signal_number == SIGTTOU;
    if (wants_terminal && hand_over_terminal(child))
        continue_command(child); /* `fg` sends no signal to a job that is running */
    else if (!child->orphaned)
        stop_until_reported(child, signal_number);
    else if (signal_number == SIGTSTP) /* outside, the kernel would have ignored it */
        kill(child->own_group ? -child->command : -child->caller_group, SIGCONT);
}

static void on_report(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct child *child = poll->data;
    struct report report;
    int error = report_receive(child->reports, &report, MSG_DONTWAIT);
    if (error == -EAGAIN && status == 0)
        return;
    if (error) {
        log_msg("the sandbox's init was killed");
    } else if (report.kind == REPORT_EXITED) {
        child->end = (struct child_end){.status = report.value};
    } else if (report.kind == REPORT_KILLED) {
        child->end = (struct child_end){.status = 128 + report.value, .signal = report.value};
    } else {
        if (report.kind == REPORT_STOPPED)
            follow_stop(child, report.value);
        return;
    }
    child->is_empty = !error;
    uv_poll_stop(&child->signal_poll);
    uv_stop(poll->loop);
}

static void on_signal(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    const struct child *child = poll->data;
    struct signalfd_siginfo info;
    while (read(child->signals, &info, sizeof(info)) == sizeof(info)) {
        bool from_terminal = info.ssi_code == SI_KERNEL && info.ssi_signo != SIGALRM;
        bool from_channel = !from_terminal && (info.ssi_code > 0 || info.ssi_code == SI_SIGIO);
        if (info.ssi_signo != SIGCONT)
            kill(child->own_group && from_terminal ? -child->command : child->command,
                 (int)info.ssi_signo);
        else if (!from_channel)
            continue_command(child);
    }
}

static int watch(struct child *child, uv_loop_t *loop, uv_poll_t *poll, int fd,
                 uv_poll_cb on_readable)
{
    int error = uv_poll_init(loop, poll, fd);
    if (error)
        return error;
    poll->data = child;
    return uv_poll_start(poll, UV_READABLE, on_readable);
}

struct child_end child_run(struct child *child, uv_loop_t *loop, child_stop_listener *on_stop,
                           void *context)
{
    child->on_stop = on_stop;
    child->context = context;
    int error = watch(child, loop, &child->signal_poll, child->signals, on_signal);
    if (!error)
        error = watch(child, loop, &child->report_poll, child->reports, on_report);
    if (error) {
        log_msg("cannot watch the sandbox: %s", uv_strerror(error));
        return child->end;
    }
    hand_over_terminal(child);
    send(child->reports, "", 1, MSG_NOSIGNAL); /* if the command is dead, a report says so */
    uv_run(loop, UV_RUN_DEFAULT);
    return child->end;
}

void child_kill(struct child *child)
{
    if (!child || child->init <= 0)
        return;
    kill(child->init, SIGKILL);
    if (!child->is_empty)
        RETRY_ON_EINTR(waitid(P_PID, (id_t)child->init, &(siginfo_t){0}, WEXITED | WNOWAIT));
    if (child->publisher > 0)
        stop_publisher(child);
    if (child->signal_poll.data)
        uv_close((uv_handle_t *)&child->signal_poll, NULL);
    if (child->report_poll.data)
        uv_close((uv_handle_t *)&child->report_poll, NULL);

    /* A shell in the sandbox cannot name the caller's group, so cannot give the terminal back. */
    pid_t foreground = tcgetpgrp(child->terminal);
    if (foreground > 0 && kill(-foreground, 0) && errno == ESRCH)
        tcsetpgrp(child->terminal, child->caller_group);
}

void child_free(struct child *child)
{
    if (!child)
        return;
    if (child->init > 0)
        RETRY_ON_EINTR(waitpid(child->init, NULL, 0));
    const int fds[] = {child->reports, child->orders, child->signals, child->terminal,
                       child->publisher_channel};
    fdpass_close(fds, COUNT_OF(fds));
    free(child);
}

int child_exit_status(struct child_end end)
{
    if (end.signal) {
        prctl(PR_SET_DUMPABLE, 0); /* a core of postern would replace the command's */
        raise_by_default(end.signal, NULL);
    }
    return end.status;
}
