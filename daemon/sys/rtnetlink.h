/* Links, addresses, routes and neighbours, in the namespace of a NETLINK_ROUTE socket. */
#pragma once

#include <net/if.h>

#include "sys/netlink.h"
#include "wire/addr.h"

enum {
    MAC_SIZE = 6,
    LOOPBACK_INDEX = 1 /* in every namespace */
};

struct rtnl_link {
    uint32_t index, mtu;
    uint32_t peer;  /* the index of a veth's other end, or of the link beneath */
    bool leads_out; /* that one is in another namespace */
    bool up;
    uint8_t mac[MAC_SIZE];
    char name[IF_NAMESIZE];
};

/* It brings no route to its prefix with it. */
struct rtnl_address {
    uint32_t link;
    struct cidr own;
};

/* What is zero is left out; the table is then the main one, and the type unicast. */
struct rtnl_route {
    uint32_t link, metric, mtu;
    uint8_t table, type;
    bool on_link; /* `via` needs no route */
    struct cidr to;
    struct addr via, source;
};

struct rtnl_neighbour {
    uint32_t link;
    struct addr addr;
    uint8_t mac[MAC_SIZE];
};

/* Looks in `table` for a packet that has the bits of any `mark`, and is from any `source`. */
struct rtnl_rule {
    uint8_t family, table;
    uint32_t priority, mark;
    struct addr source;
};

/*
 * Each fills `items` with its struct. They list the main table's unicast routes and the permanent
 * neighbours, and leave out IPv6's link-local addresses and their routes.
 */
int rtnl_list_links(struct mnl_socket *socket, struct buf *items);
int rtnl_list_addresses(struct mnl_socket *socket, struct buf *items);
int rtnl_list_routes(struct mnl_socket *socket, struct buf *items);
int rtnl_list_neighbours(struct mnl_socket *socket, struct buf *items);

/* -ENODEV if there is none. */
int rtnl_find_link(struct mnl_socket *socket, const char *name, struct rtnl_link *link);

/* A zero index is the kernel's choice, and so is a zero MAC. `network` is a namespace. */
int rtnl_add_veth(struct mnl_socket *socket, const struct rtnl_link *link,
                  const struct rtnl_link *peer, int peer_network);
int rtnl_add_bridge(struct mnl_socket *socket, const char *name);
int rtnl_move_link(struct mnl_socket *socket, uint32_t index, int network, const char *name);
int rtnl_set_up(struct mnl_socket *socket, uint32_t index);
int rtnl_delete_link(struct mnl_socket *socket, const char *name);

int rtnl_add_address(struct mnl_socket *socket, const struct rtnl_address *address);
int rtnl_add_route(struct mnl_socket *socket, const struct rtnl_route *route);
int rtnl_add_neighbour(struct mnl_socket *socket, const struct rtnl_neighbour *neighbour);

/* `type` is RTM_NEWRULE or RTM_DELRULE. */
int rtnl_change_rule(struct mnl_socket *socket, uint16_t type, const struct rtnl_rule *rule);
