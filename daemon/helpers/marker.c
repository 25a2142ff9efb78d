/* The one child that keeps a capability, NET_ADMIN. Its only input is orders of one byte. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"
#include "helpers/helpers.h"
#include "sys/egress.h"
#include "sys/fdpass.h"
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

static bool deliver(int channel, enum egress_kind kind)
{
    struct egress_delivery delivery = {.kind = kind};
    int fds[FDPASS_MAX_FDS];
    size_t count = 0;
    while (count < COUNT_OF(fds) && !delivery.error) {
        int made = make_marked(kind);
        if (made < 0)
            delivery.error = made;
        else
            fds[count++] = made;
    }
    ssize_t sent = fdpass_send(channel, &delivery, sizeof delivery, fds, count);
    fdpass_close(fds, count);
    /* Descriptors in transit are counted for the whole user, whose other processes vary. */
    if (sent == -ETOOMANYREFS) {
        delivery.error = -EMFILE;
        sent = fdpass_send(channel, &delivery, sizeof delivery, NULL, 0);
    }
    return sent >= 0;
}

int marker_main(const struct spawn *spawn)
{
    int channel = spawn->fds[0], error = privilege_drop(spawn);
    for (uint8_t kind; !error;)
        if (RETRY_ON_EINTR(recv(channel, &kind, sizeof kind, 0)) != 1 || kind >= EGRESS_KINDS ||
            !deliver(channel, kind))
            break;
    return error;
}
