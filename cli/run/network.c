#include "cli/run/network.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "nft/nft.h"
#include "sys/files.h"
#include "sys/log.h"

enum {
    LOOPBACK_INDEX = 1, /* in every namespace */
    LOGGED_PACKETS_PER_S = 1000,
};

/*
 * getaddrinfo's AI_ADDRCONFIG ignores 127.0.0.1 and ::1, so lo gets an address of each family that
 * no server can have: the dummy address of RFC 7600, and one in the discard prefix of RFC 6666.
 */
static const struct addr own_v4 = {AF_INET, {192, 0, 0, 8}};
static const struct addr own_v6 = {AF_INET6, {0x01, 0x00, [15] = 8}};

/* `body` has a size that needs no padding. Sets errno on failure. */
static int request(int fd, uint16_t type, const void *body, size_t size)
{
    struct nlmsghdr header = {
        .nlmsg_len = NLMSG_LENGTH(size),
        .nlmsg_type = type,
        .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE,
    };
    struct iovec parts[] = {{&header, sizeof(header)}, {(void *)body, size}};
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    if (writev(fd, parts, COUNT_OF(parts)) < 0 || recv(fd, &reply, sizeof(reply), 0) < 0)
        return -errno;
    errno = reply.header.nlmsg_type == NLMSG_ERROR ? -reply.result.error : EPROTO;
    return -errno;
}

static int add_address(int fd, const struct addr *addr)
{
    size_t size = addr_size(addr);
    struct {
        struct ifaddrmsg message;
        struct rtattr local;
        uint8_t bytes[sizeof(addr->bytes)];
    } body = {
        .message = {.ifa_family = addr->family,
                    .ifa_prefixlen = size * 8,
                    .ifa_flags = IFA_F_NODAD,
                    .ifa_index = LOOPBACK_INDEX},
        .local = {RTA_LENGTH(size), IFA_LOCAL},
    };
    memcpy(body.bytes, addr->bytes, size);
    return request(fd, RTM_NEWADDR, &body, sizeof(body.message) + RTA_LENGTH(size));
}

/* Relayed UDP must come back in over lo. For IPv6, only a local route does that. */
static int add_default_route(int fd, int family)
{
    struct {
        struct rtmsg message;
        struct rtattr device;
        uint32_t index;
    } body = {
        .message = {.rtm_family = family,
                    .rtm_table = RT_TABLE_MAIN,
                    .rtm_protocol = RTPROT_STATIC,
                    .rtm_scope = RT_SCOPE_UNIVERSE,
                    .rtm_type = family == AF_INET ? RTN_UNICAST : RTN_LOCAL},
        .device = {RTA_LENGTH(sizeof(uint32_t)), RTA_OIF},
        .index = LOOPBACK_INDEX,
    };
    return request(fd, RTM_NEWROUTE, &body, sizeof(body));
}

static int configure(int fd, struct listeners *listeners)
{
    struct ifinfomsg up = {.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    if (request(fd, RTM_SETLINK, &up, sizeof(up)))
        return cannot("bring up the sandbox's loopback");
    if (add_address(fd, &own_v4) || add_default_route(fd, AF_INET))
        return cannot("set up IPv4 in the sandbox");
    int error = listeners_open(listeners);
    if (error) {
        errno = -error;
        return cannot("listen in the sandbox");
    }
    bool has_ipv6 = listeners->count > 1;
    if (has_ipv6 && (add_address(fd, &own_v6) || add_default_route(fd, AF_INET6)))
        return cannot("set up IPv6 in the sandbox");
    return 0;
}

static struct nft_ranges ranges_of(const struct buf *ranges)
{
    return (struct nft_ranges){(const void *)ranges->memory,
                               buf_size(ranges) / sizeof(struct address_range)};
}

static int install_rules(const struct init_network *network, const struct listeners *listeners,
                         int *nflog_fd)
{
    struct nft_sandbox sandbox = {
        .id = network->sandbox_id,
        .selector = NFT_SELECT_ALL,
        .tcp_port = listeners->tcp_port,
        .dns_port = listeners->udp_port,
        .relay_port = listeners->relay_port,
        .udp = ranges_of(&network->udp),
        .loopback = ranges_of(&network->loopback),
    };
    struct nft_ruleset ruleset = {
        .flavour = NFT_PRIVATE,
        .sandboxes = &sandbox,
        .sandbox_count = 1,
        .denials_per_s = LOGGED_PACKETS_PER_S,
    };
    struct buf cause = {0};
    struct nft *nft = NULL;
    *nflog_fd = nft_log_open(&cause);
    int error = *nflog_fd < 0 ? *nflog_fd : nft_open(&nft, &cause);
    if (!error)
        error = nft_apply(nft, &ruleset, &cause);
    if (error)
        log_msg("cannot install the sandbox's rules: %s%s", buf_text(&cause),
                buf_size(&network->udp) && error == -ENOENT ? "; relaying UDP also needs nft_tproxy"
                                                            : "");
    nft_close(nft);
    buf_free(&cause);
    return error;
}

/* Outside, a file's capability lets a program ping or take a low port. Here none is needed. */
static void lift_privileges(void)
{
    char groups[32];
    (void)snprintf(groups, sizeof groups, "%u %u", getegid(), getegid());
    file_set("/proc/sys/net/ipv4/ping_group_range", groups);
    file_set("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

int network_build(const struct init_network *network, struct listeners *listeners, int *nflog_fd)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0)
        return cannot("open a routing socket");
    lift_privileges();
    int error = configure(fd, listeners);
    close(fd);
    if (!error && buf_size(&network->udp)) {
        errno = -listeners_open_relay(listeners);
        error = errno ? cannot("open the sockets that relay UDP") : 0;
    }
    return error ? error : install_rules(network, listeners, nflog_fd);
}
