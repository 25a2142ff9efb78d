#include "cli/run/init.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "nft/nft.h"
#include "supervisor/name_files.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/rtnetlink.h"

/*
 * getaddrinfo's AI_ADDRCONFIG ignores 127.0.0.1 and ::1, so lo gets an address of each family that
 * no server can have: the dummy address of RFC 7600, and one in the discard prefix of RFC 6666.
 */
static const struct addr own_v4 = {AF_INET, {192, 0, 0, 8}};
static const struct addr own_v6 = {AF_INET6, {0x01, 0x00, [15] = 8}};

/* Gives lo the address, and makes it the default route of that family. */
static int add_family(struct mnl_socket *socket, const struct addr *own)
{
    struct rtnl_address address = {LOOPBACK_INDEX, {*own, addr_size(own) * 8}};
    /* Relayed UDP must come back in over lo. For IPv6, only a local route does that. */
    struct rtnl_route route = {LOOPBACK_INDEX, .to.addr.family = own->family,
                               .type = own->family == AF_INET ? RTN_UNICAST : RTN_LOCAL};
    int error = rtnl_add_address(socket, &address);
    return error ? error : rtnl_add_route(socket, &route);
}

/* Logs `error`, if it is one, and returns it. */
static int report(int error, const char *action)
{
    if (error)
        log_msg("cannot %s: %s", action, strerror(-error));
    return error;
}

/*
 * A client can only ask `nameserver fe80::53%eth0` if it finds a link of that name, so lo gets it
 * as an alternative name. The numbers are Linux 5.5's, which older headers lack.
 */
static void name_resolvers_links(struct mnl_socket *socket)
{
    enum {
        NEW_LINK_PROPERTY = 108,
        PROPERTY_LIST = 52,
        ALTERNATIVE_NAME = 53
    };
    struct buf text = {0};
    struct resolv_conf conf;
    (void)file_read_regular(RESOLV_CONF_PATH, 64 * KIB, &text);
    resolv_conf_parse(&conf, (const char *)buf_data(&text), buf_size(&text));
    buf_free(&text);
    for (size_t i = 0; i < conf.server_count; i++) {
        if (!conf.servers[i].zone[0])
            continue;
        struct netlink_buffer buffer;
        struct ifinfomsg link = {.ifi_index = LOOPBACK_INDEX};
        struct nlmsghdr *request =
            netlink_begin(&buffer, NEW_LINK_PROPERTY, NLM_F_ACK, &link, sizeof link);
        struct nlattr *list = mnl_attr_nest_start(request, PROPERTY_LIST);
        mnl_attr_put_strz(request, ALTERNATIVE_NAME, conf.servers[i].zone);
        mnl_attr_nest_end(request, list);
        /* It fails if two servers share the link. */
        (void)netlink_request(socket, request, NULL, NULL);
    }
}

static int configure(struct mnl_socket *socket, struct listeners *listeners)
{
    int error = rtnl_set_up(socket, LOOPBACK_INDEX);
    if (error)
        return report(error, "bring up the sandbox's loopback");
    error = add_family(socket, &own_v4);
    if (error)
        return report(error, "set up IPv4 in the sandbox");
    error = listeners_open(listeners);
    if (error)
        return report(error, "listen in the sandbox");
    bool has_ipv6 = listeners->count > 1;
    return has_ipv6 ? report(add_family(socket, &own_v6), "set up IPv6 in the sandbox") : 0;
}

static struct nft_ranges ranges_of(const struct buf *ranges)
{
    return (struct nft_ranges){(const void *)ranges->memory,
                               buf_size(ranges) / sizeof(struct address_range)};
}

int network_apply(struct nft *nft, const struct init_network *network,
                  const struct listeners *listeners, struct buf *cause)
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
        .denials_per_s = DENIALS_PER_S,
    };
    return nft_apply(nft, &ruleset, cause);
}

static int install_rules(const struct init_network *network, struct report *built)
{
    struct buf cause = {0};
    struct nft *nft = NULL;
    built->nflog_fd = nft_log_open(0, &cause);
    int error = built->nflog_fd < 0 ? built->nflog_fd : nft_open(&nft, &cause);
    if (!error)
        error = network_apply(nft, network, &built->listeners, &cause);
    if (error) {
        log_msg("cannot install the sandbox's rules: %s%s", buf_text(&cause),
                buf_size(&network->udp) && error == -ENOENT ? "; relaying UDP also needs nft_tproxy"
                                                            : "");
        nft_close(nft);
    } else if ((built->nft_fd = nft_into_fd(nft)) < 0) {
        error = report(built->nft_fd, "hand over the sandbox's rules");
    }
    buf_free(&cause);
    return error;
}

/* Outside, programs do these through file capabilities, which have no effect in the sandbox. */
static void allow_ping_and_low_ports(void)
{
    char groups[32];
    (void)snprintf(groups, sizeof groups, "%u %u", getegid(), getegid());
    file_set("/proc/sys/net/ipv4/ping_group_range", groups);
    file_set("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

int network_build(const struct init_network *network, struct report *built)
{
    struct listeners *listeners = &built->listeners;
    struct mnl_socket *socket;
    int error = netlink_open(&socket, NETLINK_ROUTE, 0);
    if (error)
        return report(error, "open a routing socket");
    allow_ping_and_low_ports();
    name_resolvers_links(socket);
    error = configure(socket, listeners);
    netlink_close(socket);
    if (!error && buf_size(&network->udp))
        error = report(listeners_open_relay(listeners), "open the sockets that relay UDP");
    return error ? error : install_rules(network, built);
}
