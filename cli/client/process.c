#include "cli/client/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/files.h"

/* "" if it cannot be read. */
static const char *read_proc(pid_t pid, const char *file, struct buf *text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, pid, file);
    buf_clear(text);
    return file_read(path, 64 * KIB, text) ? "" : buf_text(text);
}

bool process_is_stopped(pid_t pid)
{
    struct buf text = {0};
    bool stopped = strstr(read_proc(pid, "status", &text), "\nState:\tT");
    buf_free(&text);
    return stopped;
}

bool process_ends_soon(pid_t pid)
{
    int fd = pidfd_open(pid, 0);
    if (fd < 0)
        return errno == ESRCH;
    bool ended = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 1000) > 0;
    close(fd);
    return ended;
}

void process_kill_worker(pid_t supervisor)
{
    struct buf children = {0}, name = {0};
    const char *next = read_proc(supervisor, "children", &children);
    char *end;
    for (pid_t child; (child = (pid_t)strtol(next, &end, 10)) > 0; next = end)
        if (strcmp(read_proc(child, "comm", &name), "postern-worker\n") == 0)
            kill(child, SIGKILL);
    buf_free(&children);
    buf_free(&name);
}
