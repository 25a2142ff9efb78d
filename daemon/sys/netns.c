#include "sys/netns.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

static int home = -1;
static bool away;

static int open_current(void)
{
    int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int netns_home(void)
{
    if (home < 0)
        home = open_current();
    return home;
}

int netns_enter(int network)
{
    if (netns_home() < 0)
        return home;
    if (setns(network, CLONE_NEWNET) < 0)
        return -errno;
    away = true;
    return 0;
}

int netns_enter_new(void)
{
    if (netns_home() < 0)
        return home;
    if (unshare(CLONE_NEWNET) < 0)
        return -errno;
    away = true;
    return open_current();
}

void netns_leave(void)
{
    if (away && setns(home, CLONE_NEWNET) < 0)
        abort();
    away = false;
}
