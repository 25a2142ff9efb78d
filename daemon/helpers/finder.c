#include "helpers/finder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "cli/run/failure.h"
#include "cli/run/network.h"
#include "sys/privilege.h"
#include "worker/owner/proc.h"

/* A question that has queued this long gets no search of /proc, so that the queue drains. */
#define STALE_NS UINT64_C(100000000)

static void find(const struct diag *diag, pid_t init, const struct finder_question *question,
                 struct finder_answer *answer)
{
    struct diag_socket socket = {0};
    memset(answer, 0, offsetof(struct finder_answer, exe) + 1);
    answer->asked_ns = question->asked_ns;
    answer->found = diag_find(diag, &question->flow, &socket);
    answer->uid = socket.uid;
    if (socket.inode && uv_hrtime() - question->asked_ns < STALE_NS)
        answer->pid = (uint32_t)holder_find(init, socket.inode, answer->exe, sizeof answer->exe);
}

/* The finder's whole life. When it ends, the worker stops asking. */
static void serve(const struct finder *finder, pid_t supervisor)
{
    if (network_join(finder->inside)) {
        cannot("join the sandbox's network to see who makes its connections");
        return;
    }
    int kept[] = {finder->channel, diag_open()};
    struct confinement confinement = {
        .role = ROLE_FINDER, .supervisor = supervisor, .fds = kept, .fd_count = COUNT_OF(kept)};
    /* libuv made the channel non-blocking. */
    if (kept[1] < 0 || fcntl(finder->channel, F_SETFL, 0) < 0 || privilege_drop(&confinement))
        return;

    struct diag diag;
    diag_start(&diag, kept[1]);
    struct finder_question question;
    struct finder_answer answer;
    while (recv(finder->channel, &question, sizeof question, 0) == sizeof question) {
        find(&diag, finder->init, &question, &answer);
        size_t size = offsetof(struct finder_answer, exe) + strlen(answer.exe);
        if (send(finder->channel, &answer, size, 0) < 0)
            return;
    }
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
    pid_t supervisor = getpid();
    finder->pid = fork();
    if (finder->pid == 0) {
        serve(finder, supervisor);
        _exit(EXIT_SUCCESS);
    }
    if (finder->pid < 0)
        cannot("start the process that sees who makes connections");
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
