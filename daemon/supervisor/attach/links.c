#include "supervisor/attach/links.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct rtattr *find(const struct rtattr *attribute, long left, unsigned type)
{
    for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
        if ((attribute->rta_type & NLA_TYPE_MASK) == type)
            return attribute;
    return NULL;
}

static bool is_direct(const struct rtattr *kind)
{
    static const char *const kinds[] = {"macvlan", "macvtap", "ipvlan", "ipvtap"};
    for (size_t i = 0; kind && i < COUNT_OF(kinds); i++)
        if (strcmp(RTA_DATA(kind), kinds[i]) == 0)
            return true;
    return false;
}

static void add_link(struct buf *links, const struct nlmsghdr *message)
{
    const struct ifinfomsg *info = NLMSG_DATA(message);
    const struct rtattr *first = IFLA_RTA(info);
    long size = (long)IFLA_PAYLOAD(message);
    const struct rtattr *name = find(first, size, IFLA_IFNAME);
    const struct rtattr *more = find(first, size, IFLA_LINKINFO);
    const struct rtattr *kind =
        more ? find(RTA_DATA(more), (long)RTA_PAYLOAD(more), IFLA_INFO_KIND) : NULL;
    const struct rtattr *parent = find(first, size, IFLA_LINK);
    struct link link = {.index = (uint32_t)info->ifi_index};
    if (is_direct(kind))
        link.fault = LINK_DIRECT;
    else if (find(first, size, IFLA_MASTER))
        link.fault = LINK_ENSLAVED;
    if (link.fault == LINK_DIRECT && parent && !find(first, size, IFLA_LINK_NETNSID))
        memcpy(&link.parent, RTA_DATA(parent), sizeof link.parent);
    (void)snprintf(link.name, sizeof link.name, "%s", name ? (const char *)RTA_DATA(name) : "");
    buf_append(links, &link, sizeof link);
}

static int read_dump(int fd, struct buf *links)
{
    for (;;) {
        alignas(struct nlmsghdr) char part[32 * KIB];
        ssize_t left = TEMP_FAILURE_RETRY(recv(fd, part, sizeof part, 0));
        if (left < 0)
            return -errno;
        for (const struct nlmsghdr *message = (void *)part; NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_flags & NLM_F_DUMP_INTR)
                return -EAGAIN;
            if (message->nlmsg_type == NLMSG_DONE)
                return links->failed ? -ENOMEM : 0;
            if (message->nlmsg_type != RTM_NEWLINK)
                return -EPROTO;
            add_link(links, message);
        }
    }
}

/* -EAGAIN means that they changed meanwhile. */
static int read_all(struct buf *links)
{
    buf_clear(links);
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0)
        return -errno;
    struct {
        struct nlmsghdr header;
        struct ifinfomsg body;
    } request = {.header = {sizeof request, RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}};
    int error = send(fd, &request, sizeof request, 0) < 0 ? -errno : read_dump(fd, links);
    close(fd);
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
    int error;
    while ((error = read_all(&all)) == -EAGAIN)
        continue;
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

int links_shut(struct nft *nft, struct text_list patterns, struct buf *cause)
{
    struct buf links = {0}, shut = {0};
    int error = patterns.count ? links_read(&links, patterns) : 0;
    const struct link *items = (const void *)links.memory;
    for (size_t i = 0; i < buf_size(&links) / sizeof *items; i++)
        if (items[i].fault)
            buf_append(&shut, &(struct nft_link){items[i].name, items[i].fault == LINK_DIRECT},
                       sizeof(struct nft_link));
    if (!error)
        error = shut.failed ? -ENOMEM
                            : nft_shut(nft, (const void *)shut.memory,
                                       buf_size(&shut) / sizeof(struct nft_link), cause);
    buf_free(&shut);
    buf_free(&links);
    return error;
}

bool link_has_address(const char *name)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        const struct sockaddr_in6 *address = (const void *)each->ifa_addr;
        if (address && strcmp(each->ifa_name, name) == 0)
            found |=
                address->sin6_family == AF_INET ||
                (address->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr));
    }
    freeifaddrs(all);
    return found;
}

bool link_matches(const char *pattern, const char *name)
{
    size_t fixed = strcspn(pattern, "*");
    return pattern[fixed] ? strncmp(pattern, name, fixed) == 0 : strcmp(pattern, name) == 0;
}
