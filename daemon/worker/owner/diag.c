#include "worker/owner/diag.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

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
    int fd = netlink_open_fd(NETLINK_SOCK_DIAG);
    if (fd < 0)
        log_msg("warning: the log cannot say who made a connection: sock_diag: %s", strerror(-fd));
    return fd;
}

static bool is_v6_only(const struct nlmsghdr *message)
{
    const struct nlattr *only =
        netlink_find(message, sizeof(struct inet_diag_msg), INET_DIAG_SKV6ONLY);
    return only && mnl_attr_get_u8(only);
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

static bool fits(const struct nlmsghdr *message, const struct flow *flow)
{
    const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
    const struct inet_diag_sockid *id = &socket->id;
    /* A socket that was closed has no inode, and may claim to be root's. */
    if (!socket->idiag_inode || ntohs(id->idiag_sport) != flow->source.port)
        return false;
    /* If no connection matches, the kernel returns a listener on the same port. */
    if (flow->protocol == IPPROTO_TCP)
        return socket->idiag_state != TCP_LISTEN;
    if (!covers(socket->idiag_family, id->idiag_src, &flow->source.addr) ||
        (flow->source.addr.family == AF_INET && is_v6_only(message)))
        return false;
    return !id->idiag_dport ||
           (ntohs(id->idiag_dport) == flow->destination.port &&
            (!flow->destination.addr.family ||
             covers(socket->idiag_family, id->idiag_dst, &flow->destination.addr)));
}

static int on_socket(const struct nlmsghdr *message, void *context)
{
    struct candidates *candidates = context;
    const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
    int next = message->nlmsg_flags & NLM_F_MULTI ? MNL_CB_OK : MNL_CB_STOP;
    if (mnl_nlmsg_get_payload_len(message) < sizeof *socket || !fits(message, candidates->flow))
        return next;
    if (candidates->count++ > 0 && candidates->last.uid != socket->idiag_uid)
        candidates->owners_differ = true;
    candidates->last = (struct diag_socket){socket->idiag_uid, socket->idiag_inode};
    return next;
}

static int ask(const struct diag *diag, uint16_t flags, struct inet_diag_req_v2 body,
               struct candidates *candidates)
{
    struct netlink_buffer buffer;
    return netlink_request(diag->socket,
                           netlink_begin(&buffer, SOCK_DIAG_BY_FAMILY, flags, &body, sizeof body),
                           candidates ? on_socket : NULL, candidates);
}

/* Lists the sockets that are in no state: none, or an error if the module is missing. */
static bool supports(const struct diag *diag, uint8_t protocol)
{
    struct inet_diag_req_v2 body = {.sdiag_family = AF_INET, .sdiag_protocol = protocol};
    if (ask(diag, NLM_F_DUMP, body, NULL) == 0)
        return true;
    bool tcp = protocol == IPPROTO_TCP;
    log_msg("warning: the log cannot say who sent %s: the kernel lacks %s", tcp ? "TCP" : "UDP",
            tcp ? "tcp_diag" : "udp_diag");
    return false;
}

void diag_start(struct diag *diag, int fd)
{
    *diag = (struct diag){.socket = mnl_socket_fdopen(fd)};
    if (!diag->socket) {
        log_msg("warning: the log cannot say who made a connection: %s", strerror(errno));
        return;
    }
    netlink_read(diag->socket, NULL, NULL); /* what a worker that died left unread */
    diag->has_tcp = supports(diag, IPPROTO_TCP);
    diag->has_udp = supports(diag, IPPROTO_UDP);
}

/* A lookup for IPv4 also finds a dual-stack socket. */
static int find_tcp(const struct diag *diag, struct candidates *candidates)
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
    return ask(diag, 0, body, candidates);
}

/* A list for IPv4 leaves dual-stack sockets out. */
static int find_udp(const struct diag *diag, struct candidates *candidates)
{
    const struct endpoint *source = &candidates->flow->source;
    struct inet_diag_req_v2 body = {
        .sdiag_family = AF_INET6,
        .sdiag_protocol = IPPROTO_UDP,
        .idiag_states = UINT32_MAX,
        .id.idiag_sport = htons(source->port),
    };
    int error = ask(diag, NLM_F_DUMP, body, candidates);
    body.sdiag_family = AF_INET;
    return error || source->addr.family != AF_INET ? error
                                                   : ask(diag, NLM_F_DUMP, body, candidates);
}

bool diag_find(const struct diag *diag, const struct flow *flow, struct diag_socket *found)
{
    struct candidates candidates = {.flow = flow};
    int error = -EPROTONOSUPPORT;
    if (flow->protocol == IPPROTO_TCP && diag->has_tcp)
        error = find_tcp(diag, &candidates);
    else if (flow->protocol == IPPROTO_UDP && diag->has_udp)
        error = find_udp(diag, &candidates);
    if (error || candidates.count == 0 || candidates.owners_differ)
        return false;
    *found = candidates.last;
    if (candidates.count > 1)
        found->inode = 0;
    return true;
}
