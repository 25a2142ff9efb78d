#include "sys/gate.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "sys/netns.h"
#include "sys/rtnetlink.h"

int gate_pin(int network, const char *pin)
{
    char source[32];
    (void)snprintf(source, sizeof source, "/proc/self/fd/%d", network);
    int fd = open(pin, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    close(fd);
    int error = mount(source, pin, NULL, MS_BIND, NULL) < 0 ? -errno : 0;
    if (error)
        unlink(pin);
    return error;
}

int gate_open(const char *pin)
{
    int fd = open(pin, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (ioctl(fd, NS_GET_NSTYPE) == CLONE_NEWNET)
        return fd;
    close(fd);
    return -ENOENT;
}

int gate_open_netlink(struct mnl_socket **socket, int network)
{
    *socket = NULL;
    int error = netns_enter(network);
    if (!error)
        error = netlink_open(socket, NETLINK_ROUTE, 0);
    netns_leave();
    return error;
}

/*
 * The link goes at once, since its address may be the next pod's before the kernel has freed the
 * namespace. Unlinking the pin unmounts it in every other mount namespace too.
 */
int gate_remove(const char *pin)
{
    int network = gate_open(pin);
    if (network >= 0) {
        struct mnl_socket *socket;
        if (gate_open_netlink(&socket, network) == 0)
            (void)rtnl_delete_link(socket, GATE_UPLINK);
        netlink_close(socket);
        close(network);
        umount2(pin, MNT_DETACH);
    }
    return unlink(pin) < 0 && errno != ENOENT ? -errno : 0;
}
