#include "sys/rtnetlink.h"

#include <errno.h>
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <stdio.h>

#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)

static const struct cidr LINK_LOCAL = {{AF_INET6, {0xfe, 0x80}}, 10};

/* Reading. */

static void get_bytes(void *out, size_t size, const struct nlattr *attribute)
{
    if (attribute && mnl_attr_get_payload_len(attribute) == size)
        memcpy(out, mnl_attr_get_payload(attribute), size);
}

/* It has no family if the attribute is missing. */
static struct addr get_addr(int family, const struct nlattr *attribute)
{
    struct addr addr = {.family = attribute ? (uint16_t)family : 0};
    get_bytes(addr.bytes, addr_size(&addr), attribute);
    return addr;
}

static bool is_ip(int family)
{
    return family == AF_INET || family == AF_INET6;
}

static int on_link(const struct nlmsghdr *message, void *items)
{
    const struct ifinfomsg *info = mnl_nlmsg_get_payload(message);
    struct rtnl_link link = {.index = (uint32_t)info->ifi_index,
                             .mtu = netlink_get_u32(message, sizeof *info, IFLA_MTU),
                             .peer = netlink_get_u32(message, sizeof *info, IFLA_LINK),
                             .leads_out = netlink_find(message, sizeof *info, IFLA_LINK_NETNSID),
                             .up = info->ifi_flags & IFF_UP};
    get_bytes(link.mac, sizeof link.mac, netlink_find(message, sizeof *info, IFLA_ADDRESS));
    (void)snprintf(link.name, sizeof link.name, "%s",
                   netlink_get_text(message, sizeof *info, IFLA_IFNAME));
    buf_append(items, &link, sizeof link);
    return MNL_CB_OK;
}

static int on_address(const struct nlmsghdr *message, void *items)
{
    const struct ifaddrmsg *info = mnl_nlmsg_get_payload(message);
    const struct nlattr *own = netlink_find(message, sizeof *info, IFA_LOCAL);
    own = own ? own : netlink_find(message, sizeof *info, IFA_ADDRESS);
    struct rtnl_address address = {info->ifa_index,
                                   {get_addr(info->ifa_family, own), info->ifa_prefixlen}};
    if (is_ip(info->ifa_family) && !cidr_contains(&LINK_LOCAL, &address.own.addr))
        buf_append(items, &address, sizeof address);
    return MNL_CB_OK;
}

static int on_route(const struct nlmsghdr *message, void *items)
{
    const struct rtmsg *info = mnl_nlmsg_get_payload(message);
    int family = info->rtm_family;
    struct rtnl_route route = {
        .link = netlink_get_u32(message, sizeof *info, RTA_OIF),
        .metric = netlink_get_u32(message, sizeof *info, RTA_PRIORITY),
        .on_link = info->rtm_flags & RTNH_F_ONLINK,
        .to = {get_addr(family, netlink_find(message, sizeof *info, RTA_DST)), info->rtm_dst_len},
        .via = get_addr(family, netlink_find(message, sizeof *info, RTA_GATEWAY)),
        .source = get_addr(family, netlink_find(message, sizeof *info, RTA_PREFSRC))};
    route.to.addr.family = (uint16_t)family;
    const struct nlattr *metric, *metrics = netlink_find(message, sizeof *info, RTA_METRICS);
    if (metrics)
        mnl_attr_for_each_nested (metric, metrics)
            if (mnl_attr_get_type(metric) == RTAX_MTU)
                get_bytes(&route.mtu, sizeof route.mtu, metric);
    if (is_ip(family) && info->rtm_table == RT_TABLE_MAIN && info->rtm_type == RTN_UNICAST &&
        !cidr_contains(&LINK_LOCAL, &route.to.addr))
        buf_append(items, &route, sizeof route);
    return MNL_CB_OK;
}

static int on_neighbour(const struct nlmsghdr *message, void *items)
{
    const struct ndmsg *info = mnl_nlmsg_get_payload(message);
    struct rtnl_neighbour neighbour = {
        .link = (uint32_t)info->ndm_ifindex,
        .addr = get_addr(info->ndm_family, netlink_find(message, sizeof *info, NDA_DST))};
    get_bytes(neighbour.mac, sizeof neighbour.mac, netlink_find(message, sizeof *info, NDA_LLADDR));
    if (is_ip(info->ndm_family) && (info->ndm_state & NUD_PERMANENT))
        buf_append(items, &neighbour, sizeof neighbour);
    return MNL_CB_OK;
}

static int dump(struct mnl_socket *socket, uint16_t type, mnl_cb_t on_item, struct buf *items)
{
    struct netlink_buffer buffer;
    struct ifinfomsg any = {0}; /* the longest of the headers, each of which begins with a family */
    return netlink_dump(socket, netlink_begin(&buffer, type, NLM_F_DUMP, &any, sizeof any), on_item,
                        items);
}

int rtnl_list_links(struct mnl_socket *socket, struct buf *items)
{
    return dump(socket, RTM_GETLINK, on_link, items);
}

int rtnl_list_addresses(struct mnl_socket *socket, struct buf *items)
{
    return dump(socket, RTM_GETADDR, on_address, items);
}

int rtnl_list_routes(struct mnl_socket *socket, struct buf *items)
{
    return dump(socket, RTM_GETROUTE, on_route, items);
}

int rtnl_list_neighbours(struct mnl_socket *socket, struct buf *items)
{
    return dump(socket, RTM_GETNEIGH, on_neighbour, items);
}

static struct nlmsghdr *begin_link(struct netlink_buffer *buffer, uint16_t type, uint16_t flags,
                                   uint32_t index, const char *name)
{
    struct ifinfomsg info = {.ifi_index = (int)index};
    struct nlmsghdr *request = netlink_begin(buffer, type, flags, &info, sizeof info);
    mnl_attr_put_strz(request, IFLA_IFNAME, name);
    return request;
}

int rtnl_find_link(struct mnl_socket *socket, const char *name, struct rtnl_link *link)
{
    struct netlink_buffer buffer;
    struct buf found = {0};
    int error = netlink_dump(socket, begin_link(&buffer, RTM_GETLINK, 0, 0, name), on_link, &found);
    if (!error)
        memcpy(link, buf_data(&found), sizeof *link);
    buf_free(&found);
    return error;
}

/* Changing. */

static void put_addr(struct nlmsghdr *request, uint16_t type, const struct addr *addr)
{
    if (addr->family)
        mnl_attr_put(request, type, addr_size(addr), addr->bytes);
}

static void put_hardware(struct nlmsghdr *request, const struct rtnl_link *link)
{
    mnl_attr_put_u32(request, IFLA_MTU, link->mtu);
    if (memcmp(link->mac, (uint8_t[MAC_SIZE]){0}, MAC_SIZE) != 0)
        mnl_attr_put(request, IFLA_ADDRESS, MAC_SIZE, link->mac);
}

int rtnl_add_veth(struct mnl_socket *socket, const struct rtnl_link *link,
                  const struct rtnl_link *peer, int peer_network)
{
    struct netlink_buffer buffer;
    struct nlmsghdr *request = begin_link(&buffer, RTM_NEWLINK, CREATE, link->index, link->name);
    put_hardware(request, link);
    struct nlattr *info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
    struct nlattr *other = mnl_attr_nest_start(request, VETH_INFO_PEER);
    struct ifinfomsg *header = mnl_nlmsg_put_extra_header(request, sizeof *header);
    header->ifi_index = (int)peer->index;
    mnl_attr_put_strz(request, IFLA_IFNAME, peer->name);
    mnl_attr_put_u32(request, IFLA_NET_NS_FD, (uint32_t)peer_network);
    put_hardware(request, peer);
    mnl_attr_nest_end(request, other);
    mnl_attr_nest_end(request, data);
    mnl_attr_nest_end(request, info);
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_add_bridge(struct mnl_socket *socket, const char *name)
{
    struct netlink_buffer buffer;
    struct nlmsghdr *request = begin_link(&buffer, RTM_NEWLINK, CREATE, 0, name);
    struct nlattr *info = mnl_attr_nest_start(request, IFLA_LINKINFO);
    mnl_attr_put_strz(request, IFLA_INFO_KIND, "bridge");
    mnl_attr_nest_end(request, info);
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_move_link(struct mnl_socket *socket, uint32_t index, int network, const char *name)
{
    struct netlink_buffer buffer;
    struct nlmsghdr *request = begin_link(&buffer, RTM_SETLINK, NLM_F_ACK, index, name);
    mnl_attr_put_u32(request, IFLA_NET_NS_FD, (uint32_t)network);
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_set_up(struct mnl_socket *socket, uint32_t index)
{
    struct netlink_buffer buffer;
    struct ifinfomsg info = {.ifi_index = (int)index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    return netlink_request(
        socket, netlink_begin(&buffer, RTM_SETLINK, NLM_F_ACK, &info, sizeof info), NULL, NULL);
}

int rtnl_delete_link(struct mnl_socket *socket, const char *name)
{
    struct netlink_buffer buffer;
    return netlink_request(socket, begin_link(&buffer, RTM_DELLINK, NLM_F_ACK, 0, name), NULL,
                           NULL);
}

int rtnl_add_address(struct mnl_socket *socket, const struct rtnl_address *address)
{
    struct netlink_buffer buffer;
    struct ifaddrmsg info = {.ifa_family = (uint8_t)address->own.addr.family,
                             .ifa_prefixlen = (uint8_t)address->own.bits,
                             .ifa_index = address->link};
    struct nlmsghdr *request = netlink_begin(&buffer, RTM_NEWADDR, CREATE, &info, sizeof info);
    put_addr(request, IFA_LOCAL, &address->own.addr);
    mnl_attr_put_u32(request, IFA_FLAGS, IFA_F_NODAD | IFA_F_NOPREFIXROUTE);
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_add_route(struct mnl_socket *socket, const struct rtnl_route *route)
{
    struct netlink_buffer buffer;
    struct rtmsg info = {.rtm_family = (uint8_t)route->to.addr.family,
                         .rtm_dst_len = (uint8_t)route->to.bits,
                         .rtm_table = route->table ? route->table : RT_TABLE_MAIN,
                         .rtm_protocol = RTPROT_STATIC,
                         .rtm_scope = route->via.family ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK,
                         .rtm_type = route->type ? route->type : RTN_UNICAST,
                         .rtm_flags = route->on_link ? RTNH_F_ONLINK : 0};
    struct nlmsghdr *request =
        netlink_begin(&buffer, RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE, &info, sizeof info);
    put_addr(request, RTA_DST, &route->to.addr);
    put_addr(request, RTA_GATEWAY, &route->via);
    put_addr(request, RTA_PREFSRC, &route->source);
    mnl_attr_put_u32(request, RTA_OIF, route->link);
    mnl_attr_put_u32(request, RTA_PRIORITY, route->metric);
    if (route->mtu) {
        struct nlattr *metrics = mnl_attr_nest_start(request, RTA_METRICS);
        mnl_attr_put_u32(request, RTAX_MTU, route->mtu);
        mnl_attr_nest_end(request, metrics);
    }
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_add_neighbour(struct mnl_socket *socket, const struct rtnl_neighbour *neighbour)
{
    struct netlink_buffer buffer;
    struct ndmsg info = {.ndm_family = (uint8_t)neighbour->addr.family,
                         .ndm_ifindex = (int)neighbour->link,
                         .ndm_state = NUD_PERMANENT};
    struct nlmsghdr *request = netlink_begin(
        &buffer, RTM_NEWNEIGH, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, &info, sizeof info);
    put_addr(request, NDA_DST, &neighbour->addr);
    mnl_attr_put(request, NDA_LLADDR, MAC_SIZE, neighbour->mac);
    return netlink_request(socket, request, NULL, NULL);
}

int rtnl_change_rule(struct mnl_socket *socket, uint16_t type, const struct rtnl_rule *rule)
{
    struct netlink_buffer buffer;
    struct fib_rule_hdr info = {
        .family = rule->family,
        .src_len = rule->source.family ? (uint8_t)(8 * addr_size(&rule->source)) : 0,
        .table = rule->table,
        .action = FR_ACT_TO_TBL};
    struct nlmsghdr *request = netlink_begin(&buffer, type, NLM_F_ACK, &info, sizeof info);
    mnl_attr_put_u32(request, FRA_PRIORITY, rule->priority);
    put_addr(request, FRA_SRC, &rule->source);
    if (rule->mark) {
        mnl_attr_put_u32(request, FRA_FWMARK, rule->mark);
        mnl_attr_put_u32(request, FRA_FWMASK, rule->mark);
    }
    return netlink_request(socket, request, NULL, NULL);
}
