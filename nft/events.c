#include "nft/events.h"

#include <errno.h>
#include <poll.h>

#include "nft/ruleset.h"

#include <linux/filter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

enum {
    COPY_BYTES = 256, /* of a logged packet: the headers, with room for IPv6 extensions */
    QUEUE_BYTES = 4 * 1024 * 1024,
    LAST_NOTICE_MS = 250,
};

int events_open_packets(uint16_t group)
{
    struct mnl_socket *socket;
    int error = netlink_open(&socket, NETLINK_NETFILTER, 0);
    if (error)
        return error;
    int fd = mnl_socket_get_fd(socket), room = QUEUE_BYTES;
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room) < 0)
        (void)setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);

    struct nfgenmsg header = {.res_id = htons(group)};
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {.copy_range = htonl(COPY_BYTES),
                                          .copy_mode = NFULNL_COPY_PACKET};
    struct netlink_buffer buffer;
    struct nlmsghdr *request = netlink_begin(&buffer, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG,
                                             NLM_F_ACK, &header, sizeof header);
    mnl_attr_put(request, NFULA_CFG_CMD, sizeof command, &command);
    mnl_attr_put(request, NFULA_CFG_MODE, sizeof mode, &mode);
    mnl_attr_put_u32(request, NFULA_CFG_QTHRESH, htonl(1)); /* or a report waits for a second */
    error = netlink_request(socket, request, NULL, NULL);
    if (!error)
        return netlink_into_fd(socket);
    netlink_close(socket);
    return error;
}

/* A notice bears the port of the socket that made the change. */
int events_open_changes(struct mnl_socket **socket, uint32_t own_port)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(own_port), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {COUNT_OF(code), code};
    int error = netlink_open(socket, NETLINK_NETFILTER, 1 << (NFNLGRP_NFTABLES - 1));
    if (error)
        return error;
    int fd = mnl_socket_get_fd(*socket);
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0 ? -errno : 0;
}

static bool lacks_program(const struct nft_change *change)
{
    return change->guard && !change->program[0];
}

/* A transaction's notices end with NFT_MSG_NEWGEN, which names the process that made it. */
static int on_notice(const struct nlmsghdr *notice, void *context)
{
    struct nft_change *change = context;
    const size_t header_size = sizeof(struct nfgenmsg);
    if (NFNL_MSG_TYPE(notice->nlmsg_type) != NFT_MSG_NEWGEN) {
        /* Every kind of object has its table in the same attribute. */
        const char *table = netlink_get_text(notice, header_size, NFTA_TABLE_NAME);
        change->guard |= strcmp(table, GUARD_TABLE) == 0;
    } else if (lacks_program(change)) {
        change->pid = ntohl(netlink_get_u32(notice, header_size, NFTA_GEN_PROC_PID));
        (void)snprintf(change->program, sizeof change->program, "%s",
                       netlink_get_text(notice, header_size, NFTA_GEN_PROC_NAME));
    }
    return MNL_CB_OK;
}

/* The last notice is sent apart. Waiting for it delays no repair, which the transaction blocks. */
struct nft_change events_read_changes(struct mnl_socket *socket)
{
    struct nft_change change = {0};
    struct pollfd more = {.fd = mnl_socket_get_fd(socket), .events = POLLIN};
    do {
        int error = netlink_read(socket, on_notice, &change);
        change.lost = error && error != -EAGAIN;
    } while (lacks_program(&change) && !change.lost && poll(&more, 1, LAST_NOTICE_MS) > 0);
    return change;
}
