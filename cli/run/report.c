#include "cli/run/report.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

enum {
    MAX_DESCRIPTORS = 9
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

/* Where the report keeps its descriptors, in the order in which they travel. */
static size_t find_descriptors(struct report *report, int *slots[MAX_DESCRIPTORS])
{
    size_t count = 0;
    if (report->kind != REPORT_NETWORK)
        return 0;
    slots[count++] = &report->nflog_fd;
    for (size_t i = 0; i < report->listeners.count && i < COUNT_OF(report->listeners.tcp); i++) {
        slots[count++] = &report->listeners.tcp[i];
        slots[count++] = &report->listeners.udp[i];
    }
    for (size_t i = 0; i < listeners_relay_count(&report->listeners) && count < MAX_DESCRIPTORS;
         i++)
        slots[count++] = &report->listeners.relay[i];
    return count;
}

int report_send(int fd, const struct report *report)
{
    struct report copy = *report;
    int *slots[MAX_DESCRIPTORS];
    size_t count = find_descriptors(&copy, slots);
    union control control = {.bytes = {0}};
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    for (size_t i = 0; i < count; i++)
        memcpy(control.bytes + CMSG_LEN(i * sizeof(int)), slots[i], sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){&copy, sizeof(copy)},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0,
    };
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int report_receive(int fd, struct report *report, int flags)
{
    union control control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){report, sizeof(*report)},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC));
    if (size < 0)
        return -errno;
    if (size != sizeof(*report))
        return -EPIPE;
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    int *slots[MAX_DESCRIPTORS];
    size_t count = find_descriptors(report, slots);
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_type == SCM_CREDENTIALS)
            memcpy(&report->sender, CMSG_DATA(part) + offsetof(struct ucred, pid), sizeof(pid_t));
        for (size_t i = 0; part->cmsg_type == SCM_RIGHTS && i < count; i++)
            memcpy(slots[i], CMSG_DATA(part) + i * sizeof(int), sizeof(int));
    }
    return 0;
}
