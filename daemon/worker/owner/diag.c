#include "worker/owner/diag.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <string.h>

#include "base/macros.h"
#include "sys/log.h"

/* The sockets that could have sent a flow. */
struct candidates {
    const struct flow *flow;
    unsigned count;
    bool owners_differ;
    struct diag_socket last;
};

int diag_open(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd >= 0)
        return fd;
    int error = errno;
    log_msg("warning: the log cannot say who made a connection: sock_diag: %s", strerror(error));
    return -error;
}

static bool is_v6_only(const struct nlmsghdr *header)
{
    int size = (int)NLMSG_PAYLOAD(header, sizeof(struct inet_diag_msg));
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    for (const struct rtattr *each = (const void *)(socket + 1); RTA_OK(each, size);
         each = RTA_NEXT(each, size))
        if (each->rta_type == INET_DIAG_SKV6ONLY)
            return *(const uint8_t *)RTA_DATA(each) != 0;
    return false;
}

/* Whether an address of a socket, which may be a wildcard or IPv4 within IPv6, covers `addr`. */
static bool covers(int family, const uint32_t words[4], const struct addr *addr)
{
    bool mapped = family == AF_INET6 && !words[0] && !words[1] && words[2] == htonl(0xffff);
    struct addr own = mapped ? addr_make(AF_INET, &words[3]) : addr_make(family, words);
    if (addr_equal(&own, &(struct addr){.family = own.family}))
        return own.family == AF_INET6 || addr->family == AF_INET;
    return addr_equal(&own, addr);
}

static bool fits(const struct nlmsghdr *header, const struct flow *flow)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    const struct inet_diag_sockid *id = &socket->id;
    /* A socket that was closed has no inode, and may claim to be root's. */
    if (!socket->idiag_inode || ntohs(id->idiag_sport) != flow->source.port)
        return false;
    /* For want of a connection, the kernel offers a listener on the same port. */
    if (flow->protocol == IPPROTO_TCP)
        return socket->idiag_state != TCP_LISTEN;
    if (!covers(socket->idiag_family, id->idiag_src, &flow->source.addr) ||
        (flow->source.addr.family == AF_INET && is_v6_only(header)))
        return false;
    return !id->idiag_dport ||
           (ntohs(id->idiag_dport) == flow->destination.port &&
            (!flow->destination.addr.family ||
             covers(socket->idiag_family, id->idiag_dst, &flow->destination.addr)));
}

static void consider(struct candidates *candidates, const struct nlmsghdr *header)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    if (header->nlmsg_len < NLMSG_LENGTH(sizeof *socket) || !fits(header, candidates->flow))
        return;
    if (candidates->count++ > 0 && candidates->last.uid != socket->idiag_uid)
        candidates->owners_differ = true;
    candidates->last = (struct diag_socket){socket->idiag_uid, socket->idiag_inode};
}

/* Reads a reply to its end, so that nothing of it is taken for the next. */
static int read_reply(int fd, struct candidates *candidates)
{
    alignas(struct nlmsghdr) uint8_t datagram[8 * KIB];
    for (;;) {
        ssize_t size = recv(fd, datagram, sizeof datagram, MSG_DONTWAIT);
        if (size < 0)
            return -errno;
        for (const struct nlmsghdr *header = (const void *)datagram; NLMSG_OK(header, size);
             header = NLMSG_NEXT(header, size)) {
            if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR)
                return *(const int *)NLMSG_DATA(header);
            if (candidates)
                consider(candidates, header);
            if (!(header->nlmsg_flags & NLM_F_MULTI))
                return 0;
        }
    }
}

static int ask(int fd, uint16_t flags, struct inet_diag_req_v2 body, struct candidates *candidates)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST | flags},
        body,
    };
    return send(fd, &request, sizeof request, 0) < 0 ? -errno : read_reply(fd, candidates);
}

/* Lists the sockets that are in no state: none, or an error if the module is missing. */
static bool supports(int fd, uint8_t protocol)
{
    struct inet_diag_req_v2 body = {.sdiag_family = AF_INET, .sdiag_protocol = protocol};
    return ask(fd, NLM_F_DUMP, body, NULL) == 0;
}

void diag_start(struct diag *diag, int fd)
{
    read_reply(fd, NULL); /* what a worker that died left unread */
    *diag = (struct diag){fd, supports(fd, IPPROTO_TCP), supports(fd, IPPROTO_UDP)};
    if (!diag->has_tcp || !diag->has_udp)
        log_msg("warning: the log cannot say who sent %s: the kernel lacks %s",
                diag->has_tcp   ? "UDP"
                : diag->has_udp ? "TCP"
                                : "TCP or UDP",
                diag->has_tcp   ? "udp_diag"
                : diag->has_udp ? "tcp_diag"
                                : "tcp_diag and udp_diag");
}

/* A lookup for IPv4 also finds a dual-stack socket. */
static int find_tcp(int fd, struct candidates *candidates)
{
    const struct endpoint *source = &candidates->flow->source;
    const struct endpoint *destination = &candidates->flow->destination;
    struct inet_diag_req_v2 body = {
        .sdiag_family = (uint8_t)source->addr.family,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_sport = htons(source->port),
               .idiag_dport = htons(destination->port),
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    memcpy(body.id.idiag_src, source->addr.bytes, sizeof body.id.idiag_src);
    memcpy(body.id.idiag_dst, destination->addr.bytes, sizeof body.id.idiag_dst);
    return ask(fd, 0, body, candidates);
}

/* A list for IPv4 leaves dual-stack sockets out. */
static int find_udp(int fd, struct candidates *candidates)
{
    const struct endpoint *source = &candidates->flow->source;
    struct inet_diag_req_v2 body = {
        .sdiag_family = AF_INET6,
        .sdiag_protocol = IPPROTO_UDP,
        .idiag_states = UINT32_MAX,
        .id.idiag_sport = htons(source->port),
    };
    int error = ask(fd, NLM_F_DUMP, body, candidates);
    body.sdiag_family = AF_INET;
    return error || source->addr.family != AF_INET ? error : ask(fd, NLM_F_DUMP, body, candidates);
}

bool diag_find(const struct diag *diag, const struct flow *flow, struct diag_socket *found)
{
    struct candidates candidates = {.flow = flow};
    int error = -EPROTONOSUPPORT;
    if (flow->protocol == IPPROTO_TCP && diag->has_tcp)
        error = find_tcp(diag->fd, &candidates);
    else if (flow->protocol == IPPROTO_UDP && diag->has_udp)
        error = find_udp(diag->fd, &candidates);
    if (error || candidates.count == 0 || candidates.owners_differ)
        return false;
    *found = candidates.last;
    if (candidates.count > 1)
        found->inode = 0;
    return true;
}
