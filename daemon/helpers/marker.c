/*
 * The one child that keeps a capability: NET_ADMIN, and for pods SYS_ADMIN, of which its seccomp
 * filter leaves only the joining of a network namespace. Its only input is struct egress_order.
 */
#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"
#include "helpers/helpers.h"
#include "sys/egress.h"
#include "sys/fdpass.h"
#include "sys/netns.h"
#include "sys/privilege.h"
#include "wire/mark.h"

static int make_marked(enum egress_kind kind)
{
    int fd = egress_make_socket(kind);
    uint32_t mark = NFT_WORKER_MARK;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_MARK, &mark, sizeof mark) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

/* `network` is -1 for this process's own. It is left again, so that it can end with its pod. */
static bool deliver(int channel, struct egress_order order, int network)
{
    int fds[FDPASS_MAX_FDS];
    size_t count = 0;
    order.error = order.network ? netns_enter(network) : 0;
    while (count < order.count && count < COUNT_OF(fds) && !order.error) {
        int made = make_marked(order.kind);
        if (made < 0)
            order.error = made;
        else
            fds[count++] = made;
    }
    netns_leave();
    ssize_t sent = fdpass_send(channel, &order, sizeof order, fds, count);
    fdpass_close(fds, count);
    /* Descriptors in transit are counted for the whole user, whose other processes vary. */
    if (sent == -ETOOMANYREFS) {
        order.error = -EMFILE;
        sent = fdpass_send(channel, &order, sizeof order, NULL, 0);
    }
    return sent >= 0;
}

static bool serve_order(int channel)
{
    struct egress_order order;
    int network = -1;
    RETRY_ON_EINTR(poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, -1));
    bool served =
        fdpass_receive(channel, &order, sizeof order, &network, &(size_t){1}) == sizeof order &&
        order.kind < EGRESS_KINDS && deliver(channel, order, network);
    fdpass_close(&network, 1);
    return served;
}

int marker_main(const struct spawn *spawn)
{
    int error = spawn->role == ROLE_GATE_MARKER ? MIN(netns_home(), 0) : 0;
    if (error || (error = privilege_drop(spawn)))
        return error;
    while (serve_order(spawn->fds[0]))
        continue;
    return 0;
}
