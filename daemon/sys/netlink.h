/*
 * Netlink requests and notifications, on libmnl. The kernel handles a request inside the call that
 * sends it, and continues a dump inside each call that reads it, so nothing here waits.
 */
#pragma once

#include <libmnl/libmnl.h>
#include <stdalign.h>

#include "base/buf.h"

/* Room for one request. libmnl does not check the bound. */
struct netlink_buffer {
    alignas(struct nlmsghdr) char bytes[512];
};

/* The socket is non-blocking and close-on-exec. `groups` is a mask of multicast groups. */
int netlink_open(struct mnl_socket **socket, int bus, unsigned groups);

/* Takes NULL. */
void netlink_close(struct mnl_socket *socket);

/* Each returns a bare descriptor, for another process. The first takes `socket`. */
int netlink_into_fd(struct mnl_socket *socket);
int netlink_open_fd(int bus);

/* Starts a request with its family's fixed header. Attributes follow, with mnl_attr_put(). */
struct nlmsghdr *netlink_begin(struct netlink_buffer *buffer, uint16_t type, uint16_t flags,
                               const void *header, size_t header_size);

/*
 * Gives each queued message to `on_message`, which may be NULL, and returns the first error that
 * the kernel reported. It empties the socket even then, so that no reply is taken for the next
 * request's. -ENOBUFS means that messages were lost, and -EAGAIN that there was none.
 * `on_message` may save the last read by returning MNL_CB_STOP, if it knows that nothing follows.
 */
int netlink_read(struct mnl_socket *socket, mnl_cb_t on_message, void *context);

/* Each sends, and then reads as above. No reply is -EPROTO, so a change needs NLM_F_ACK. */
int netlink_request(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t on_message,
                    void *context);
int netlink_send(struct mnl_socket *socket, const void *messages, size_t size, mnl_cb_t on_message,
                 void *context);

/* `on_message` appends to `items`. The dump starts again if what it lists changes meanwhile. */
int netlink_dump(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t on_message,
                 struct buf *items);

/* The first attribute of that type after the fixed header; NULL if there is none. */
const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size,
                                  uint16_t type);

/* The same attribute's value; zero or "" if it is missing or is of another kind. */
uint32_t netlink_get_u32(const struct nlmsghdr *message, size_t header_size, uint16_t type);
const char *netlink_get_text(const struct nlmsghdr *message, size_t header_size, uint16_t type);
