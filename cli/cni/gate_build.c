/*
 * The gate dials with the pod's addresses, so to its kernel they are local. Two routing rules,
 * ahead of the local table, lead them to the pod instead: for what the listeners send, and for
 * packets with NFT_POD_MARK.
 */
#include "cli/cni/gate_build.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nft/nft.h"
#include "sys/files.h"
#include "sys/gate.h"
#include "sys/netns.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that the macro declares.
#define items_each(type, item, buf)                      \
    for (const type *item = (const void *)buf_data(buf); \
         (const uint8_t *)item < buf_data(buf) + buf_size(buf); item++)
// NOLINTEND(bugprone-macro-parentheses)

enum {
    POD_TABLE = 100,
    POD_PRIORITY = 1,
    LOCAL_PRIORITY = 2
};

/* The gate's end of the pod's link. IPv6 redirects a global destination only to a global address.
 */
static const struct addr GATEWAYS[] = {
    {AF_INET, {169, 254, 112, 115}},
    {AF_INET6, {0xfd, 0x70, 0x6f, 0x73, 0x74, 0x65, 0x72, 0x6e, [15] = 1}},
};

static struct cidr host_of(const struct addr *addr)
{
    return (struct cidr){*addr, (uint16_t)(8 * addr_size(addr))};
}

static int explain(int error, const char *action, struct buf *cause)
{
    if (error && !buf_size(cause))
        buf_printf(cause, "cannot %s: %s", action, strerror(-error));
    return error;
}

/* Links that are down and have no other end, such as tunl0, are in every namespace. */
static int find_only_link(struct mnl_socket *in_pod, const char *ifname, struct rtnl_link *only,
                          struct buf *cause)
{
    struct buf links = {0};
    int error = rtnl_list_links(in_pod, &links);
    items_each (struct rtnl_link, link, &links) {
        if (strcmp(link->name, ifname) == 0) {
            *only = *link;
        } else if (!error && link->index != LOOPBACK_INDEX && (link->up || link->leads_out)) {
            buf_append_text(cause, "the pod has a second link, which would lead round postern: ");
            text_escape(cause, link->name, strlen(link->name));
            error = -EINVAL;
        }
    }
    buf_free(&links);
    return explain(error || only->index ? error : -ENODEV, "find the pod's link", cause);
}

static bool is_this_network(int network)
{
    struct stat one, other;
    return fstat(network, &one) < 0 || fstat(netns_home(), &other) < 0 ||
           one.st_ino == other.st_ino;
}

static int read_pod(struct gate_build *build, struct buf *cause)
{
    if (is_this_network(build->pod)) {
        buf_append_text(cause, "CNI_NETNS is the node's own network");
        return -EINVAL;
    }
    int error;
    if ((error = gate_open_netlink(&build->in_pod, build->pod)) ||
        (error = find_only_link(build->in_pod, build->ifname, &build->link, cause)) ||
        (error = rtnl_list_addresses(build->in_pod, &build->addresses)) ||
        (error = rtnl_list_routes(build->in_pod, &build->routes)))
        return error;
    return rtnl_list_neighbours(build->in_pod, &build->neighbours);
}

/* A new namespace inherits the node's settings for IPv4. Without IPv6, it lacks the others. */
static int set_sysctls(void)
{
    static const char *const settings[][2] = {
        {"ipv4/ip_forward", "1"},
        {"ipv4/fwmark_reflect", "1"}, /* so that a rejection finds the pod */
        {"ipv4/conf/all/accept_local", "1"},
        {"ipv4/conf/all/rp_filter", "0"},
        {"ipv4/conf/default/rp_filter", "0"},
        {"ipv4/conf/all/arp_ignore", "0"},
        {"ipv4/conf/default/arp_ignore", "0"},
        {"ipv4/conf/all/arp_filter", "0"},
        {"ipv4/conf/default/arp_filter", "0"},
        {"ipv6/conf/all/forwarding", "1"},
        {"ipv6/fwmark_reflect", "1"},
        {"ipv6/conf/all/accept_dad", "0"},
        {"ipv6/conf/default/accept_dad", "0"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char path[64];
        (void)snprintf(path, sizeof path, "/proc/sys/net/%s", settings[i][0]);
        int error = file_set(path, settings[i][1]);
        if (error && !(error == -ENOENT && strstr(path, "ipv6")))
            return error;
    }
    return 0;
}

static int install_rules(struct buf *cause)
{
    struct nft_sandbox pod = {
        .selector = NFT_SELECT_POD, .tcp_port = GATE_PORT, .dns_port = GATE_PORT};
    struct nft_ruleset ruleset = {
        .flavour = NFT_GATE, .sandboxes = &pod, .sandbox_count = 1, .denials_per_s = DENIALS_PER_S};
    struct nft *nft;
    int error = nft_open(&nft, cause);
    if (!error)
        error = nft_apply(nft, &ruleset, cause);
    nft_close(nft);
    return error;
}

static int make_namespace(struct gate_build *build, struct buf *cause)
{
    int error = MIN(build->gate = netns_enter_new(), 0);
    if (!error && !(error = set_sysctls()) && !(error = install_rules(cause)))
        error = netlink_open(&build->in_gate, NETLINK_ROUTE, 0);
    netns_leave();
    return error ? error : rtnl_set_up(build->in_gate, LOOPBACK_INDEX);
}

static int add_addresses(const struct gate_build *build, struct mnl_socket *socket, uint32_t link)
{
    int error = rtnl_set_up(socket, link);
    items_each (struct rtnl_address, each, &build->addresses)
        if (!error && each->link == build->link.index)
            error = rtnl_add_address(socket, &(struct rtnl_address){link, each->own});
    return error;
}

/* Gives the CNI's link all that a move takes from it. A gateway needs its own route first. */
static int restore_link(const struct gate_build *build, struct mnl_socket *socket, const char *name)
{
    struct rtnl_link link;
    int error = rtnl_find_link(socket, name, &link);
    if (error || (error = add_addresses(build, socket, link.index)))
        return error;
    for (int has_gateway = 0; has_gateway < 2; has_gateway++) {
        items_each (struct rtnl_route, each, &build->routes) {
            struct rtnl_route route = *each;
            route.link = link.index;
            if (!error && each->link == build->link.index && !!route.via.family == has_gateway)
                error = rtnl_add_route(socket, &route);
        }
    }
    items_each (struct rtnl_neighbour, each, &build->neighbours) {
        struct rtnl_neighbour neighbour = *each;
        neighbour.link = link.index;
        if (!error && each->link == build->link.index)
            error = rtnl_add_neighbour(socket, &neighbour);
    }
    return error;
}

/* The stand-in has the link's name, MAC, index and peer's index, which the CNI's CHECK compares. */
static int add_stand_in(const struct gate_build *build)
{
    struct rtnl_link inside = {build->link.peer, build->link.mtu, .name = GATE_INSIDE};
    int error = rtnl_add_veth(build->in_gate, &inside, &build->link, build->pod);
    inside.index = 0;
    if (error == -EEXIST || error == -EBUSY)
        error = rtnl_add_veth(build->in_gate, &inside, &build->link, build->pod);
    return error;
}

static int route_gate(const struct gate_build *build, uint32_t inside, const struct addr *gateway)
{
    uint8_t family = (uint8_t)gateway->family;
    const struct rtnl_rule rules[] = {
        {family, POD_TABLE, POD_PRIORITY, .source = *gateway},
        {family, POD_TABLE, POD_PRIORITY, .mark = NFT_POD_MARK},
        {family, RT_TABLE_LOCAL, .priority = LOCAL_PRIORITY},
    };
    struct mnl_socket *socket = build->in_gate;
    int error = rtnl_add_address(socket, &(struct rtnl_address){inside, host_of(gateway)});
    items_each (struct rtnl_address, each, &build->addresses)
        if (!error && each->link == build->link.index && each->own.addr.family == family)
            error = rtnl_add_route(socket, &(struct rtnl_route){inside, .table = POD_TABLE,
                                                                .to = host_of(&each->own.addr),
                                                                .source = *gateway});
    for (size_t i = 0; !error && i < COUNT_OF(rules); i++)
        error = rtnl_change_rule(socket, RTM_NEWRULE, &rules[i]);
    return error ? error
                 : rtnl_change_rule(socket, RTM_DELRULE,
                                    &(struct rtnl_rule){family, .table = RT_TABLE_LOCAL});
}

/* Every destination that the pod had a route to now lies behind the gate. */
static int route_pod(const struct gate_build *build, const struct addr *gateway)
{
    uint32_t link = build->link.index;
    int error = rtnl_add_route(build->in_pod, &(struct rtnl_route){link, .to = host_of(gateway)});
    items_each (struct rtnl_route, each, &build->routes) {
        if (error || each->link != link || each->to.addr.family != gateway->family)
            continue;
        error =
            rtnl_add_route(build->in_pod, &(struct rtnl_route){link, each->metric, each->mtu,
                                                               .to = each->to, .via = *gateway});
        error = error == -EEXIST ? 0 : error;
    }
    return error;
}

static bool has_family(const struct gate_build *build, int family)
{
    items_each (struct rtnl_address, each, &build->addresses)
        if (each->link == build->link.index && each->own.addr.family == family)
            return true;
    return false;
}

static int connect_pod(const struct gate_build *build)
{
    struct rtnl_link inside;
    int error;
    if ((error = add_stand_in(build)) ||
        (error = rtnl_find_link(build->in_gate, GATE_INSIDE, &inside)) ||
        (error = rtnl_set_up(build->in_gate, inside.index)) ||
        (error = add_addresses(build, build->in_pod, build->link.index)))
        return error;
    for (size_t i = 0; !error && i < COUNT_OF(GATEWAYS); i++)
        if (has_family(build, GATEWAYS[i].family) &&
            !(error = route_gate(build, inside.index, &GATEWAYS[i])))
            error = route_pod(build, &GATEWAYS[i]);
    return error;
}

/* The rules come before any link. The pin comes last, so that it stands for a whole gate. */
int gate_build(struct gate_build *build, struct buf *cause)
{
    int error;
    if ((error = explain(read_pod(build, cause), "read the pod's network", cause)) ||
        (error = explain(make_namespace(build, cause), "make the gate", cause)) ||
        (error = explain(rtnl_move_link(build->in_pod, build->link.index, build->gate, GATE_UPLINK),
                         "move the pod's link to the gate", cause)) ||
        (error = explain(restore_link(build, build->in_gate, GATE_UPLINK),
                         "set up the pod's link in the gate", cause)) ||
        (error = explain(connect_pod(build), "connect the pod to the gate", cause)))
        return error;
    return explain(gate_pin(build->gate, build->pin), "keep the gate", cause);
}

void gate_build_undo(struct gate_build *build)
{
    struct rtnl_link uplink;
    if (build->in_gate && rtnl_find_link(build->in_gate, GATE_UPLINK, &uplink) == 0) {
        (void)rtnl_delete_link(build->in_gate, GATE_INSIDE);
        if (rtnl_move_link(build->in_gate, uplink.index, build->pod, build->ifname) == 0)
            (void)restore_link(build, build->in_pod, build->ifname);
    }
    (void)gate_remove(build->pin);
}

void gate_build_free(struct gate_build *build)
{
    if (build->gate > 0)
        close(build->gate);
    netlink_close(build->in_pod);
    netlink_close(build->in_gate);
    buf_free(&build->addresses);
    buf_free(&build->routes);
    buf_free(&build->neighbours);
}

int gate_check(int gate, int pod, const char *ifname, struct buf *cause)
{
    struct mnl_socket *in_gate, *in_pod = NULL;
    struct rtnl_link inside, stand_in = {0}, uplink;
    int error;
    if (!(error = gate_open_netlink(&in_gate, gate)) &&
        !(error = gate_open_netlink(&in_pod, pod)) &&
        !(error = rtnl_find_link(in_gate, GATE_UPLINK, &uplink)) &&
        !(error = rtnl_find_link(in_gate, GATE_INSIDE, &inside)) &&
        !(error = find_only_link(in_pod, ifname, &stand_in, cause)) &&
        (inside.peer != stand_in.index || stand_in.peer != inside.index))
        error = -ENOLINK;
    netlink_close(in_gate);
    netlink_close(in_pod);
    return explain(error, "find the link between the pod and its gate", cause);
}

void gate_detach(int gate, int pod)
{
    struct mnl_socket *in_gate;
    struct rtnl_link inside;
    if (!is_this_network(pod) && gate_open_netlink(&in_gate, gate) == 0) {
        if (rtnl_find_link(in_gate, GATE_INSIDE, &inside) == 0)
            (void)rtnl_move_link(in_gate, inside.index, pod, "postern-gone");
        netlink_close(in_gate);
    }
}
