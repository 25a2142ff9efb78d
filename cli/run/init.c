#include "cli/run/init.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "cli/run/confine.h"
#include "cli/run/environment.h"
#include "cli/run/failure.h"
#include "cli/run/git_broker.h"
#include "cli/run/host_sockets.h"
#include "cli/run/layout_transfer.h"
#include "cli/run/leftovers.h"
#include "cli/run/mounts.h"
#include "cli/run/network.h"
#include "cli/run/report.h"
#include "cli/run/trust.h"
#include "cli/run/upkeep.h"
#include "sys/files.h"
#include "sys/log.h"

enum {
    NAMESPACES = CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    NS_PER_MS = 1000000,
};

/* The descriptors that init keeps. It polls the first three. */
enum {
    FD_CHILDREN,
    FD_RENAMES,
    FD_NEWS,
    FD_CHANNEL,
    FD_SOCKETS,
    FD_CALLERS_INPUT, /* standard input as the caller has it, and as the command does */
    FD_COMMANDS_INPUT,
    FD_GATE,
    FD_COUNT
};

static int map_to_itself(const char *path, unsigned id)
{
    char line[32];
    (void)snprintf(line, sizeof(line), "%u %u 1", id, id);
    return file_set(path, line);
}

/* AppArmor lets the namespaces be made, and refuses the first use of a capability in them. */
static int claim_namespaces(uid_t uid, gid_t gid)
{
    prctl(PR_SET_DUMPABLE, 1); /* or /proc/self would be root's */
    int error = file_set("/proc/self/setgroups", "deny");
    if (!error)
        error = map_to_itself("/proc/self/uid_map", uid);
    if (!error)
        error = map_to_itself("/proc/self/gid_map", gid);
    /* What the host mounts later must not appear, unmasked and writable. */
    if (!error && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
        error = -errno;
    if (error)
        failure_explain_namespaces(-error);
    else if (prctl(PR_SET_DUMPABLE, 0))
        error = cannot("keep init from being traced");
    return error;
}

/* execvp() says EACCES for a missing program if any directory of PATH cannot be searched. */
static bool is_in_path(const char *name)
{
    const char *search = getenv("PATH");
    for (const char *at = search ? search : ""; *at; at += *at == ':') {
        char path[PATH_MAX];
        int size = (int)strcspn(at, ":");
        (void)snprintf(path, sizeof(path), "%.*s/%s", size ? size : 1, size ? at : ".", name);
        if (access(path, F_OK) == 0)
            return true;
        at += size;
    }
    return false;
}

static _Noreturn void become_command(char **argv, const struct inheritance *inheritance,
                                     int channel)
{
    char go;
    if (confine_privilege() || confine_system_calls() ||
        report_send(channel, &(struct report){.kind = REPORT_READY}) || read(channel, &go, 1) != 1)
        _exit(PLAN_FAILED_STATUS);
    sigaction(SIGCHLD, &inheritance->on_child, NULL);
    sigprocmask(SIG_SETMASK, &inheritance->mask, NULL);
    execvp(argv[0], argv);
    int error = errno;
    bool searched = !strchr(argv[0], '/');
    if (searched && error == EACCES && !is_in_path(argv[0]))
        error = ENOENT;
    log_msg("%s: %s", argv[0], searched && error == ENOENT ? "command not found" : strerror(error));
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

static enum report_kind kind_of(int child_code)
{
    switch (child_code) {
    case CLD_EXITED:
        return REPORT_EXITED;
    case CLD_KILLED:
    case CLD_DUMPED:
        return REPORT_KILLED;
    case CLD_CONTINUED:
        return REPORT_CONTINUED;
    default:
        return REPORT_STOPPED;
    }
}

/* Once the command's end is reported, nothing is left that could write. */
static void end_leftovers(void)
{
    leftovers_cut_streams();
    if (getpid() != 1 || kill(-1, SIGKILL))
        return;
    while (waitpid(-1, NULL, __WALL) > 0) {
    }
}

static void reap(pid_t command, const int *fds)
{
    struct signalfd_siginfo signal;
    while (read(fds[FD_CHILDREN], &signal, sizeof signal) > 0) {
    }
    for (siginfo_t child = {0};
         waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WCONTINUED | WNOHANG | __WALL) == 0 &&
         child.si_pid;
         child.si_pid = 0) {
        if (child.si_pid != command)
            continue;
        struct report report = {.kind = kind_of(child.si_code), .value = child.si_status};
        bool ended = report.kind == REPORT_EXITED || report.kind == REPORT_KILLED;
        if (ended)
            end_leftovers();
        if (ended && fds[FD_CALLERS_INPUT] >= 0)
            lseek(fds[FD_CALLERS_INPUT], lseek(fds[FD_COMMANDS_INPUT], 0, SEEK_CUR), SEEK_SET);
        if (report_send(fds[FD_CHANNEL], &report) || ended)
            _exit(EXIT_SUCCESS);
    }
}

static _Noreturn void serve(pid_t command, const int *fds, struct upkeep *upkeep)
{
    struct pollfd polled[FD_NEWS + 1];
    for (size_t i = 0; i < COUNT_OF(polled); i++)
        polled[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    for (uint64_t last_ms = uv_hrtime() / NS_PER_MS;;) {
        poll(polled, COUNT_OF(polled), UPKEEP_INTERVAL_MS);
        char path[PATH_MAX] = "";
        if (polled[FD_CHILDREN].revents)
            reap(command, fds);
        if (polled[FD_RENAMES].revents & POLLIN)
            git_broker_serve(fds[FD_RENAMES], upkeep->layout);
        if (polled[FD_NEWS].revents && read(fds[FD_NEWS], path, sizeof path - 1) <= 0)
            _exit(PLAN_FAILED_STATUS);
        if (*path)
            upkeep_hide(upkeep, path);
        if (uv_hrtime() / NS_PER_MS - last_ms >= UPKEEP_INTERVAL_MS) {
            upkeep_run(upkeep);
            last_ms = uv_hrtime() / NS_PER_MS;
        }
    }
}

static int build_view(const struct plan *plan, struct upkeep *upkeep)
{
    struct bundle roots = {0};
    if (plan->ca) {
        bundle_add_pem(&roots, plan->roots);
        trust_gather(&roots);
    }
    host_sockets_unset_variables(upkeep->layout);
    bool failed = mounts_build(upkeep->layout, &upkeep->overlays) ||
                  (plan->ca && trust_install(upkeep->layout, plan->ca, &roots)) ||
                  mounts_seal(upkeep->layout) ||
                  socket_masks_update(upkeep->sockets, upkeep->layout, &upkeep->overlays);
    buf_free(&roots.entries);
    return failed ? -EINVAL : environment_clean(plan->policy, &upkeep->layout->kept_variables);
}

/* The standard streams lead nowhere after this, so that no later descriptor is taken for one. */
static int keep_only(const int *fds)
{
    int highest = STDERR_FILENO, null = open("/dev/null", O_RDWR);
    for (size_t i = 0; i < FD_COUNT; i++)
        highest = fds[i] > highest ? fds[i] : highest;
    for (int fd = 0; fd <= highest; fd++) {
        bool kept = false;
        for (size_t i = 0; i < FD_COUNT; i++)
            kept |= fds[i] == fd;
        if (fd <= STDERR_FILENO && dup2(null, fd) < 0)
            return -errno;
        if (fd > STDERR_FILENO && !kept)
            close(fd);
    }
    return close_range((unsigned)highest + 1, ~0U, 0) ? -errno : 0;
}

static int copy_of_input(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode)
               ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
               : -1;
}

static _Noreturn void become_init(const struct plan *plan, const struct inheritance *inheritance,
                                  int *fds, struct socket_masks *sockets, bool own_group)
{
    struct layout layout;
    struct upkeep upkeep = {.layout = &layout, .sockets = sockets};
    struct report network = {.kind = REPORT_NETWORK};
    fds[FD_CALLERS_INPUT] = copy_of_input();
    if (network_build(plan, &network.listeners, &network.nflog_fd) ||
        report_send(fds[FD_CHANNEL], &network) || layout_receive(fds[FD_NEWS], &layout) ||
        confine_descriptors(&layout) || build_view(plan, &upkeep))
        _exit(PLAN_FAILED_STATUS);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    fds[FD_CHILDREN] = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
    fds[FD_COMMANDS_INPUT] = copy_of_input();
    fds[FD_RENAMES] = git_broker_open(&layout);

    /* The command's process says nothing until init has let go of everything. */
    int gate[2];
    pid_t command = fds[FD_CHILDREN] < 0 || pipe2(gate, O_CLOEXEC) ? -1 : fork();
    if (command < 0) {
        cannot("start the command");
        _exit(PLAN_FAILED_STATUS);
    }
    if (command == 0) {
        char byte;
        close(gate[1]);
        if (read(gate[0], &byte, 1) != 0 || (own_group && setpgid(0, 0)))
            _exit(PLAN_FAILED_STATUS);
        become_command(plan->argv, inheritance, fds[FD_CHANNEL]);
    }
    setpgid(0, 0); /* so that init can still report when the whole job is stopped */
    fds[FD_GATE] = gate[1];
    if (confine_init() || keep_only(fds))
        _exit(PLAN_FAILED_STATUS);
    upkeep_start(&upkeep);
    close(gate[1]);
    serve(command, fds, &upkeep);
}

pid_t init_start(const struct plan *plan, const struct inheritance *inheritance,
                 const int channel[2], const int news[2], bool own_group)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    struct socket_masks sockets;
    socket_masks_open(&sockets);
    /* unshare() would move the caller too. With no stack given, clone() returns twice. */
    pid_t init = (pid_t)syscall(SYS_clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (init != 0) {
        int error = errno;
        if (init < 0)
            failure_explain_namespaces(error);
        socket_masks_close(&sockets);
        return init < 0 ? -error : init;
    }
    /* If postern died before this, the command finds the channel closed and never starts. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(channel[0]);
    close(news[0]);
    if (claim_namespaces(uid, gid))
        _exit(PLAN_FAILED_STATUS);
    int fds[FD_COUNT] = {
        [FD_CHANNEL] = channel[1], [FD_NEWS] = news[1], [FD_SOCKETS] = socket_masks_fd(&sockets)};
    become_init(plan, inheritance, fds, &sockets, own_group);
}
