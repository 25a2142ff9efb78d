/* SO_TXTIME with CLOCK_TAI takes NET_ADMIN on any socket. NET_RAW would be enough for SO_MARK. */
#include "ipc/cap_check.h"

#include <errno.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <linux/net_tstamp.h>

int cap_check_open(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    close(ends[1]);
    return ends[0];
}

int cap_check_answer(int fd)
{
    struct sock_txtime option = {.clockid = CLOCK_TAI};
    return setsockopt(fd, SOL_SOCKET, SO_TXTIME, &option, sizeof option) < 0 ? -errno : 0;
}

bool cap_check_passed(int fd)
{
    struct sock_txtime option = {0};
    socklen_t size = sizeof option;
    return getsockopt(fd, SOL_SOCKET, SO_TXTIME, &option, &size) == 0 &&
           option.clockid == CLOCK_TAI;
}
