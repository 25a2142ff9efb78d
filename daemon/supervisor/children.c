#include "supervisor/children.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sys/log.h"
#include "sys/privilege.h"
#include "worker/worker.h"

enum {
    FIRST_PAUSE_US = 50,
    LAST_PAUSE_US = 20000,
    PATIENCE_US = 5000000
};

/* Gives the child one end of a new pair as its first descriptor, and returns the other. */
static int start_child(struct spawn *spawn, int type, pid_t *pid)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    spawn->fds[0] = ends[1];
    pid_t started = spawn_start(spawn);
    close(ends[1]);
    if (started < 0) {
        close(ends[0]);
        return started;
    }
    *pid = started;
    return ends[0];
}

int children_start(struct children *children, const struct children_plan *plan)
{
    *children = (struct children){.uid = plan->identity.uid};
    struct spawn marker = {.role = ROLE_MARKER, .identity = plan->identity, .fd_count = 1};
    int orders = plan->marks ? start_child(&marker, SOCK_SEQPACKET, &children->marker) : -1;
    if (plan->marks && orders < 0)
        return orders;
    struct spawn worker = {.role = ROLE_WORKER,
                           .identity = plan->identity,
                           .fds = {[WORKER_FD_LOG] = plan->audit_fd,
                                   [WORKER_FD_HEAD] = plan->head_fd,
                                   [WORKER_FD_MARKER] = orders},
                           .fd_count = WORKER_FD_COUNT};
    int channel = children->channel = start_child(&worker, SOCK_STREAM, &children->worker);
    if (orders >= 0)
        close(orders);
    if (channel < 0)
        children_end(children);
    return channel < 0 ? channel : 0;
}

void children_kill_worker(const struct children *children)
{
    privilege_kill(children->worker, children->uid);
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
    if (privilege_kill(pid, uid))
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

static void stop_waiting(struct finder *finder)
{
    uv_close((uv_handle_t *)&finder->first_question, NULL);
    close(finder->channel);
}

static void on_first_question(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct finder *finder = CONTAINER_OF(poll, struct finder, first_question);
    char init[16];
    (void)snprintf(init, sizeof init, "%d", finder->init);
    finder->pid = spawn_start(&(struct spawn){.role = ROLE_FINDER,
                                              .fds = {finder->channel, finder->inside},
                                              .fd_count = 2,
                                              .arguments = (const char *[]){init},
                                              .argument_count = 1});
    if (finder->pid < 0)
        log_msg("cannot start the process that sees who makes connections: %s",
                strerror(-finder->pid));
    stop_waiting(finder);
}

int finder_open(struct finder *finder, uv_loop_t *loop, int inside, pid_t init)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return cannot("make a channel to the finder");
    *finder = (struct finder){.channel = ends[1], .inside = inside, .init = init};
    errno = -uv_poll_init(loop, &finder->first_question, finder->channel);
    if (errno) {
        int error = cannot("watch the channel to the finder");
        close(ends[0]);
        close(ends[1]);
        return error;
    }
    uv_poll_start(&finder->first_question, UV_READABLE, on_first_question);
    return ends[0];
}

void finder_close(struct finder *finder)
{
    if (uv_is_active((uv_handle_t *)&finder->first_question))
        stop_waiting(finder);
    if (finder->pid > 0 && kill(finder->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(finder->pid, NULL, 0));
    finder->pid = 0;
}
