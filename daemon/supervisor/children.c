#include "supervisor/children.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sys/egress.h"
#include "worker/worker.h"

enum {
    FIRST_PAUSE_US = 50,
    LAST_PAUSE_US = 20000,
    PATIENCE_US = 5000000
};

/* As fork(), but the child returns confined. No handler of the supervisor's runs in it. */
static pid_t fork_confined(enum role role, const struct children_plan *plan, const int *fds,
                           size_t fd_count)
{
    struct confinement confinement = {role, plan->identity, getpid(), fds, fd_count};
    sigset_t all, before;
    sigfillset(&all);
    fflush(NULL);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        if (privilege_drop(&confinement))
            _exit(EXIT_FAILURE);
        return 0;
    }
    pid = pid < 0 ? -errno : pid;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

/* Returns the worker's end of the marker's socket. */
static int start_marker(struct children *children, const struct children_plan *plan)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pid_t pid = fork_confined(ROLE_MARKER, plan, &ends[1], 1);
    if (pid == 0) {
        egress_serve(ends[1], plan->mark);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return pid;
    }
    children->marker = pid;
    return ends[0];
}

static int start_worker(struct children *children, const struct children_plan *plan, int marker)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    int kept[] = {ends[1], plan->audit_fd, marker};
    pid_t pid = fork_confined(ROLE_WORKER, plan, kept, COUNT_OF(kept));
    if (pid == 0) {
        struct worker_setup setup = {ends[1], plan->audit_fd, plan->head, marker};
        exit(worker_run(&setup) ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return pid;
    }
    children->worker = pid;
    children->channel = ends[0];
    return 0;
}

int children_start(struct children *children, const struct children_plan *plan)
{
    *children = (struct children){.uid = plan->identity.uid};
    if (!plan->mark)
        return start_worker(children, plan, -1);
    int marker = start_marker(children, plan);
    if (marker < 0)
        return marker;
    int error = start_worker(children, plan, marker);
    close(marker);
    if (error)
        children_end(children);
    return error;
}

/*
 * Without CAP_KILL, it takes the child's user. CAP_SETUID gave the child that, and gives it to a
 * process made for the purpose, whose real uid keeps that user from signalling it in turn.
 */
static bool kill_as(uid_t uid, pid_t pid)
{
    if (kill(pid, SIGKILL) == 0)
        return true;
    pid_t killer = fork();
    if (killer == 0)
        _exit(seteuid(uid) == 0 && kill(pid, SIGKILL) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    int status;
    return killer > 0 && TEMP_FAILURE_RETRY(waitpid(killer, &status, 0)) > 0 && status == 0;
}

void children_kill_worker(const struct children *children)
{
    kill_as(children->uid, children->worker);
}

/* A child that cannot be killed is not waited for. */
static int reap(uid_t uid, pid_t pid)
{
    int status = 0;
    unsigned pause_us = FIRST_PAUSE_US;
    for (unsigned waited_us = 0; waited_us < PATIENCE_US; waited_us += pause_us) {
        if (waitpid(pid, &status, WNOHANG) != 0)
            return status;
        usleep(pause_us);
        if (pause_us < LAST_PAUSE_US)
            pause_us += pause_us / 2;
    }
    if (kill_as(uid, pid))
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status;
}

int children_end(struct children *children)
{
    int status = 0;
    if (children->worker) {
        close(children->channel);
        status = reap(children->uid, children->worker);
    }
    if (children->marker)
        reap(children->uid, children->marker);
    *children = (struct children){0};
    return status;
}
