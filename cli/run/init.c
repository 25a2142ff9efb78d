#include "cli/run/init.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run/confine.h"
#include "cli/run/git_broker.h"
#include "cli/run/host_sockets.h"
#include "cli/run/mounts.h"
#include "cli/run/trust.h"
#include "cli/run/upkeep.h"
#include "sys/log.h"
#include "sys/loop.h"
#include "sys/privilege.h"
#include "sys/sockets.h"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

/* The descriptors that init keeps. It polls the first three. */
enum {
    FD_CHILDREN,
    FD_RENAMES,
    FD_ORDERS,
    FD_REPORTS,
    FD_SOCKETS,
    FD_CALLERS_INPUT, /* standard input as the caller has it, and as the command does */
    FD_COMMANDS_INPUT,
    FD_GATE,
    FD_COUNT
};

/* Turns strings, each with a NUL, into an array that ends with NULL. NULL if memory ran out. */
static char **make_vector(const struct buf *strings)
{
    struct buf vector = {0};
    paths_each (string, strings)
        buf_append(&vector, &string, sizeof string);
    buf_append(&vector, &(char *){NULL}, sizeof(char *));
    return vector.failed ? NULL : (void *)vector.memory;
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

static _Noreturn void become_command(const struct init_command *command, int channel)
{
    char go, **argv = make_vector(&command->arguments);
    if (!argv || (command->process.own_group && setpgid(0, 0)) || confine_privilege() ||
        confine_system_calls() || report_send(channel, &(struct report){.kind = REPORT_READY}) ||
        read(channel, &go, 1) != 1)
        _exit(INIT_FAILED_STATUS);
    (void)signal(SIGCHLD, command->process.ignores_children ? SIG_IGN : SIG_DFL);
    sigprocmask(SIG_SETMASK, &command->process.mask, NULL);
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

/* `path` is /proc/PID/fd/NUMBER. Returns a copy of that descriptor, or -1. */
static int copy_descriptor(const char *path)
{
    int process =
        (int)syscall(__NR_pidfd_open, (pid_t)strtol(path + strlen("/proc/"), NULL, 10), 0);
    if (process < 0)
        return -1;
    int fd =
        (int)syscall(__NR_pidfd_getfd, process, (int)strtol(strrchr(path, '/') + 1, NULL, 10), 0);
    close(process);
    return fd;
}

static bool is_still_sending(int fd)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_CLOSE_WAIT);
}

/*
 * Kills the processes that the command left, so that nothing can write once its end is reported.
 * The kernel would end their connections with a FIN, and an upload that postern cut short would
 * look whole; so they are reset. Signals reach only this PID namespace.
 */
static void end_leftovers(void)
{
    if (getpid() != 1 || kill(-1, SIGSTOP))
        return;
    glob_t found = {0};
    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = copy_descriptor(found.gl_pathv[i]);
        if (fd < 0)
            continue;
        if (is_still_sending(fd))
            socket_reset_on_close(fd, true);
        close(fd);
    }
    globfree(&found);
    kill(-1, SIGKILL);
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
        if (report_send(fds[FD_REPORTS], &report) || ended)
            _exit(EXIT_SUCCESS);
    }
}

static void take_trust(int orders, const struct layout *layout)
{
    struct buf ca, roots;
    if (init_receive_trust(orders, &ca, &roots))
        _exit(INIT_FAILED_STATUS);
    /* In a child, since its renames wait for this process (git_broker.h). */
    if (fork() == 0) {
        bool trusts = trust_install_late(layout, &ca, &roots) == 0;
        send(orders, &trusts, sizeof trusts, MSG_NOSIGNAL);
        _exit(EXIT_SUCCESS);
    }
    buf_free(&ca);
    buf_free(&roots);
}

static _Noreturn void serve(pid_t command, const int *fds, struct upkeep *upkeep)
{
    struct pollfd polled[FD_ORDERS + 1];
    for (size_t i = 0; i < COUNT_OF(polled); i++)
        polled[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    for (uint64_t last_ms = loop_awake_ms();;) {
        poll(polled, COUNT_OF(polled), UPKEEP_INTERVAL_MS);
        char path[PATH_MAX] = "";
        if (polled[FD_CHILDREN].revents)
            reap(command, fds);
        if (polled[FD_RENAMES].revents & POLLIN)
            git_broker_serve(fds[FD_RENAMES], upkeep->layout);
        if (polled[FD_ORDERS].revents && read(fds[FD_ORDERS], path, sizeof path - 1) <= 0)
            _exit(INIT_FAILED_STATUS);
        if (strcmp(path, ORDER_TRUST) == 0)
            take_trust(fds[FD_ORDERS], upkeep->layout);
        else if (*path)
            upkeep_hide(upkeep, path);
        if (loop_awake_ms() - last_ms >= UPKEEP_INTERVAL_MS) {
            upkeep_run(upkeep);
            last_ms = loop_awake_ms();
        }
    }
}

static int build_mounts(const struct init_command *command, struct upkeep *upkeep)
{
    struct bundle roots = {0};
    bool inspects = buf_size(&command->ca);
    if (inspects) {
        bundle_add_pem(&roots, &command->roots);
        trust_gather(&roots);
    }
    host_sockets_unset_variables(upkeep->layout);
    bool failed = mounts_build(upkeep->layout, &upkeep->overlays);
    if (!failed && !inspects)
        trust_reserve(upkeep->layout);
    failed = failed || (inspects && trust_install(upkeep->layout, &command->ca, &roots)) ||
             mounts_seal(upkeep->layout) ||
             socket_masks_update(upkeep->sockets, upkeep->layout, &upkeep->overlays);
    buf_free(&roots.entries);
    return failed ? -EINVAL : 0;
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
    return syscall(__NR_close_range, (unsigned)highest + 1, ~0U, 0) ? -errno : 0;
}

static int copy_of_input(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode)
               ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
               : -1;
}

/* If postern died before this, init finds the channel closed, and the command never starts. */
int init_main(const struct spawn *spawn)
{
    int fds[FD_COUNT] = {[FD_REPORTS] = spawn->fds[INIT_FD_REPORTS],
                         [FD_ORDERS] = spawn->fds[INIT_FD_ORDERS],
                         [FD_SOCKETS] = spawn->fds[INIT_FD_UNIX_DIAG],
                         [FD_CALLERS_INPUT] = copy_of_input()};
    struct init_network network;
    struct init_command command;
    struct layout layout;
    struct socket_masks sockets;
    struct upkeep upkeep = {.layout = &layout, .sockets = &sockets};
    struct report built = {.kind = REPORT_NETWORK};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    socket_masks_open(&sockets, fds[FD_SOCKETS]);
    if (userns_claim(&spawn->identity) || init_receive_network(fds[FD_ORDERS], &network) ||
        network_build(&network, &built) || report_send(fds[FD_REPORTS], &built) ||
        init_receive_command(fds[FD_ORDERS], &command, &layout) ||
        !(environ = make_vector(&command.variables)) || confine_descriptors(&layout) ||
        build_mounts(&command, &upkeep))
        _exit(INIT_FAILED_STATUS);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    fds[FD_CHILDREN] = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
    fds[FD_COMMANDS_INPUT] = copy_of_input();
    fds[FD_RENAMES] = git_broker_open(&layout);

    /* The command's process says nothing until init has let go of everything. */
    int gate[2];
    pid_t pid = fds[FD_CHILDREN] < 0 || pipe2(gate, O_CLOEXEC) ? -1 : fork();
    if (pid < 0) {
        cannot("start the command");
        _exit(INIT_FAILED_STATUS);
    }
    if (pid == 0) {
        char byte;
        close(gate[1]);
        if (read(gate[0], &byte, 1) != 0)
            _exit(INIT_FAILED_STATUS);
        become_command(&command, fds[FD_REPORTS]);
    }
    setpgid(0, 0); /* so that init can still report when the whole job is stopped */
    fds[FD_GATE] = gate[1];
    /* Init still mounts, and reads directories that the command has closed. */
    if (privilege_keep_only(CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_DAC_READ_SEARCH)) ||
        keep_only(fds))
        _exit(INIT_FAILED_STATUS);
    upkeep_start(&upkeep);
    close(gate[1]);
    serve(pid, fds, &upkeep);
}
