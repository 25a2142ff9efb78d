#include "sys/fdpass.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FDPASS_MAX_FDS * sizeof(int))];
};

ssize_t fdpass_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count)
{
    if (fd_count > FDPASS_MAX_FDS)
        return -EINVAL;
    union control control = {.bytes = {0}};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    ssize_t sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

ssize_t fdpass_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count)
{
    size_t room = *fd_count < FDPASS_MAX_FDS ? *fd_count : FDPASS_MAX_FDS;
    *fd_count = 0;
    union control control = {.bytes = {0}};
    struct iovec part = {data, size};
    /* CMSG_SPACE would round up, and let in one descriptor more than there is room for. */
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(room * sizeof(int))};
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0)
        return -errno;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_level == SOL_SOCKET &&
        control.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.bytes + CMSG_LEN(0), *fd_count * sizeof(int));
    }
    return got;
}

void fdpass_close(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}
