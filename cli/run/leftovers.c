#include "cli/run/leftovers.h"

#include <glob.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sys/sockets.h"

/* `path` is /proc/PID/fd/NUMBER. Returns a copy of that descriptor, or -1. */
static int copy_descriptor(const char *path)
{
    int process = pidfd_open((pid_t)strtol(path + strlen("/proc/"), NULL, 10), 0);
    if (process < 0)
        return -1;
    int fd = pidfd_getfd(process, (int)strtol(strrchr(path, '/') + 1, NULL, 10), 0);
    close(process);
    return fd;
}

static bool is_still_sending(int fd)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_CLOSE_WAIT);
}

void leftovers_cut_streams(void)
{
    glob_t found;
    /* Signals reach only this PID namespace, and the call fails if init is alone in it. */
    if (getpid() != 1 || kill(-1, SIGSTOP) < 0 ||
        glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = copy_descriptor(found.gl_pathv[i]);
        if (fd < 0)
            continue;
        if (is_still_sending(fd))
            socket_reset_on_close(fd, true);
        close(fd);
    }
    globfree(&found);
}
