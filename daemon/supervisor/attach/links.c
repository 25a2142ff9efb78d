#include "supervisor/attach/links.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>

#include "sys/netlink.h"

static bool is_direct(const struct nlattr *link_info)
{
    static const char *const kinds[] = {"macvlan", "macvtap", "ipvlan", "ipvtap"};
    const struct nlattr *attribute;
    mnl_attr_for_each_nested (attribute, link_info)
        for (size_t i = 0; mnl_attr_get_type(attribute) == IFLA_INFO_KIND && i < COUNT_OF(kinds);
             i++)
            if (strcmp(mnl_attr_get_str(attribute), kinds[i]) == 0)
                return true;
    return false;
}

static int on_link(const struct nlmsghdr *message, void *links)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *link_info = netlink_find(message, sizeof *header, IFLA_LINKINFO);
    struct link link = {.index = (uint32_t)header->ifi_index};
    if (link_info && is_direct(link_info))
        link.fault = LINK_DIRECT;
    else if (netlink_find(message, sizeof *header, IFLA_MASTER))
        link.fault = LINK_ENSLAVED;
    if (link.fault == LINK_DIRECT && !netlink_find(message, sizeof *header, IFLA_LINK_NETNSID))
        link.parent = netlink_get_u32(message, sizeof *header, IFLA_LINK);
    (void)snprintf(link.name, sizeof link.name, "%s",
                   netlink_get_text(message, sizeof *header, IFLA_IFNAME));
    buf_append(links, &link, sizeof link);
    return MNL_CB_OK;
}

static int read_all(struct buf *links)
{
    struct mnl_socket *socket;
    int error = netlink_open(&socket, NETLINK_ROUTE, 0);
    if (error)
        return error;
    struct netlink_buffer buffer;
    struct ifinfomsg any = {0};
    error = netlink_dump(socket, netlink_begin(&buffer, RTM_GETLINK, NLM_F_DUMP, &any, sizeof any),
                         on_link, links);
    netlink_close(socket);
    return error;
}

static bool is_selected(const struct link *link, struct text_list patterns)
{
    for (size_t i = 0; i < patterns.count; i++)
        if (link_matches(patterns.items[i], link->name))
            return true;
    return false;
}

int links_read(struct buf *links, struct text_list patterns)
{
    struct buf all = {0};
    int error = read_all(&all);
    struct link *items = (void *)all.memory;
    size_t count = buf_size(&all) / sizeof *items;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; items[i].parent && j < count; j++)
            if (items[j].index == items[i].parent && !items[j].fault)
                items[j].fault = LINK_PARENT;
    for (size_t i = 0; i < count; i++)
        if (is_selected(&items[i], patterns))
            buf_append(links, &items[i], sizeof *items);
    buf_free(&all);
    return links->failed ? -ENOMEM : error;
}

int links_block(struct nft *nft, struct text_list patterns, struct buf *cause)
{
    struct buf links = {0}, blocked = {0};
    int error = patterns.count ? links_read(&links, patterns) : 0;
    const struct link *items = (const void *)links.memory;
    for (size_t i = 0; i < buf_size(&links) / sizeof *items; i++)
        if (items[i].fault)
            buf_append(&blocked, &(struct nft_link){items[i].name, items[i].fault == LINK_DIRECT},
                       sizeof(struct nft_link));
    if (blocked.failed)
        error = -ENOMEM;
    if (!error)
        error = nft_block_links(nft, (const void *)blocked.memory,
                                buf_size(&blocked) / sizeof(struct nft_link), cause);
    buf_free(&blocked);
    buf_free(&links);
    return error;
}

bool link_has_address(const struct ifaddrs *all, const char *name)
{
    bool found = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        const struct sockaddr_in6 *address = (const void *)each->ifa_addr;
        if (address && strcmp(each->ifa_name, name) == 0)
            found |=
                address->sin6_family == AF_INET ||
                (address->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr));
    }
    return found;
}

bool link_matches(const char *pattern, const char *name)
{
    size_t fixed = strcspn(pattern, "*");
    return pattern[fixed] ? strncmp(pattern, name, fixed) == 0 : strcmp(pattern, name) == 0;
}
