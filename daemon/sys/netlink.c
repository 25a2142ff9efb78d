#include "sys/netlink.h"

#include <errno.h>
#include <fcntl.h>

int netlink_open(struct mnl_socket **socket, int bus, unsigned groups)
{
    *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (*socket && mnl_socket_bind(*socket, groups, MNL_SOCKET_AUTOPID) == 0)
        return 0;
    int error = -errno;
    netlink_close(*socket);
    *socket = NULL;
    return error;
}

void netlink_close(struct mnl_socket *socket)
{
    if (socket)
        mnl_socket_close(socket);
}

int netlink_into_fd(struct mnl_socket *socket)
{
    int fd = fcntl(mnl_socket_get_fd(socket), F_DUPFD_CLOEXEC, 0);
    int result = fd < 0 ? -errno : fd;
    mnl_socket_close(socket);
    return result;
}

int netlink_open_fd(int bus)
{
    struct mnl_socket *socket;
    int error = netlink_open(&socket, bus, 0);
    return error ? error : netlink_into_fd(socket);
}

struct nlmsghdr *netlink_begin(struct netlink_buffer *buffer, uint16_t type, uint16_t flags,
                               const void *header, size_t header_size)
{
    *buffer = (struct netlink_buffer){0};
    struct nlmsghdr *request = mnl_nlmsg_put_header(buffer->bytes);
    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(request, header_size), header, header_size);
    return request;
}

/* Both NLMSG_ERROR and NLMSG_DONE begin with an error. libmnl ignores that of a failed dump. */
static int on_status(const struct nlmsghdr *message, void *context)
{
    (void)context;
    const int *error = mnl_nlmsg_get_payload(message);
    errno = mnl_nlmsg_get_payload_len(message) < sizeof *error ? EBADMSG : -*error;
    return errno ? MNL_CB_ERROR : MNL_CB_OK;
}

int netlink_read(struct mnl_socket *socket, mnl_cb_t on_message, void *context)
{
    mnl_cb_t on_control[] = {[NLMSG_ERROR] = on_status, [NLMSG_DONE] = on_status};
    alignas(struct nlmsghdr) char datagram[32 * KIB];
    int error = 0;
    bool received = false, lost = false;
    for (;;) {
        ssize_t size = mnl_socket_recvfrom(socket, datagram, sizeof datagram);
        if (size < 0 && errno == ENOBUFS) {
            lost = true;
            continue;
        }
        if (size < 0)
            break;
        received = true;
        int step = mnl_cb_run2(datagram, (size_t)size, 0, 0, on_message, context, on_control,
                               COUNT_OF(on_control));
        if (step == MNL_CB_STOP)
            return error;
        if (step == MNL_CB_ERROR && !error)
            error = -errno;
    }
    if (error)
        return error;
    if (lost)
        return -ENOBUFS;
    return received && errno == EAGAIN ? 0 : -errno;
}

int netlink_send(struct mnl_socket *socket, const void *messages, size_t size, mnl_cb_t on_message,
                 void *context)
{
    if (mnl_socket_sendto(socket, messages, size) < 0)
        return -errno;
    int error = netlink_read(socket, on_message, context);
    return error == -EAGAIN ? -EPROTO : error;
}

int netlink_request(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t on_message,
                    void *context)
{
    return netlink_send(socket, request, request->nlmsg_len, on_message, context);
}

int netlink_dump(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t on_message,
                 struct buf *items)
{
    int error;
    do {
        buf_clear(items);
        error = netlink_request(socket, request, on_message, items);
    } while (error == -EINTR); /* libmnl's word for NLM_F_DUMP_INTR */
    return items->failed ? -ENOMEM : error;
}

const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size, uint16_t type)
{
    const struct nlattr *attribute;
    mnl_attr_for_each (attribute, message, header_size)
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return NULL;
}

uint32_t netlink_get_u32(const struct nlmsghdr *message, size_t header_size, uint16_t type)
{
    const struct nlattr *found = netlink_find(message, header_size, type);
    return found && mnl_attr_validate(found, MNL_TYPE_U32) == 0 ? mnl_attr_get_u32(found) : 0;
}

const char *netlink_get_text(const struct nlmsghdr *message, size_t header_size, uint16_t type)
{
    const struct nlattr *found = netlink_find(message, header_size, type);
    bool is_text = found && mnl_attr_validate(found, MNL_TYPE_NUL_STRING) == 0;
    return is_text ? mnl_attr_get_str(found) : "";
}
