#include "worker/dns/udp.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/owner/attribution.h"

enum {
    BATCH = 32 /* queries in one turn of the loop, so that a flood starves nobody */
};

/*
 * Both ends of a datagram. The socket may be bound to a wildcard address, and conntrack undoes the
 * redirect only for a response from the very address that the query was delivered to.
 */
struct route {
    union socket_address peer;
    socklen_t peer_size;
    size_t control_size;
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

struct slot {
    struct dns_udp *udp;
    size_t size; /* of the query */
    struct route route;
    struct iovec vector;
    uint8_t message[DNS_QUERY_MAX + 1]; /* the query, and then its response */
};

struct waiting_datagram {
    struct waiting_query waiting;
    struct dns_udp *udp;
    struct route route;
};

static struct msghdr make_header(struct route *route, struct iovec *vector)
{
    return (struct msghdr){.msg_name = &route->peer,
                           .msg_namelen = route->peer_size,
                           .msg_iov = vector,
                           .msg_iovlen = 1,
                           .msg_control = route->control,
                           .msg_controllen = route->control_size};
}

/* Turns what was received into what to send with: the same address, by the ordinary route. */
static void reverse_route(struct route *route, const struct msghdr *received)
{
    route->peer_size = received->msg_namelen;
    route->control_size = 0;
    struct cmsghdr *control = CMSG_FIRSTHDR(received);
    if (!control)
        return;
    if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo *info = (void *)CMSG_DATA(control);
        *info = (struct in_pktinfo){.ipi_spec_dst = info->ipi_addr};
        route->control_size = received->msg_controllen;
    } else if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo *info = (void *)CMSG_DATA(control);
        if (!IN6_IS_ADDR_LINKLOCAL(&info->ipi6_addr))
            info->ipi6_ifindex = 0;
        route->control_size = received->msg_controllen;
    }
}

/* A response that cannot be sent is lost like any datagram, and the client asks again. */
static void send_all(const struct dns_udp *udp, struct mmsghdr *headers, unsigned count)
{
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(udp->watch.fd, headers + done, count - done, 0);
        done += sent > 0 ? (unsigned)sent : 1;
    }
}

static void on_response(struct waiting_query *waiting, const struct dns_response *response)
{
    struct waiting_datagram *datagram = CONTAINER_OF(waiting, struct waiting_datagram, waiting);
    uint8_t message[DNS_UDP_MAX];
    struct iovec vector = {
        message, dns_response_build(message, waiting->query.udp_size, &waiting->query, response)};
    struct mmsghdr header = {.msg_hdr = make_header(&datagram->route, &vector)};
    send_all(datagram->udp, &header, 1);
    free(datagram);
}

static int defer(struct dns_udp *udp, struct owner *owner, const struct route *route,
                 const struct dns_query *query, struct dns_response *response)
{
    struct waiting_datagram *datagram = calloc(1, sizeof *datagram);
    int error = responder_wait(udp->responder, owner, datagram ? &datagram->waiting : NULL, query,
                               response, on_response);
    if (error < 0 || !datagram) {
        free(datagram);
        return error;
    }
    datagram->udp = udp;
    datagram->route = *route;
    list_append(&udp->waiting, &datagram->waiting.link);
    return 0;
}

/* Returns whether the slot now holds a response. */
static bool serve(struct slot *slot, struct owner *owner)
{
    struct dns_udp *udp = slot->udp;
    struct dns_query query;
    struct dns_response response;
    if (dns_query_parse(&query, slot->message, slot->size) < 0) {
        responder_log_refusal(udp->responder, owner, REASON_MALFORMED, query.fault);
        return false;
    }
    if (!responder_answer(udp->responder, owner, &query, &response) &&
        defer(udp, owner, &slot->route, &query, &response) == 0)
        return false;
    slot->vector.iov_len = dns_response_build(slot->message, query.udp_size, &query, &response);
    return true;
}

static void on_owner(struct owner *owner, void *context)
{
    struct slot *slot = context;
    slot->vector.iov_base = slot->message;
    if (serve(slot, owner))
        send_all(slot->udp, &(struct mmsghdr){.msg_hdr = make_header(&slot->route, &slot->vector)},
                 1);
}

/* Returns whether the slot now holds a response. */
static bool take(struct slot *slot)
{
    struct flow flow = {.protocol = IPPROTO_UDP, .destination.port = DNS_PORT};
    endpoint_from_socket(&flow.source, &slot->route.peer);
    if (attribution_ask(&flow, on_owner, slot, sizeof *slot))
        return false;
    struct owner *owner = attribution_look_up(slot->udp->responder->sandbox, &flow);
    bool answered = serve(slot, owner);
    owner_unref(owner);
    return answered;
}

static void on_batch_due(struct task *task)
{
    static struct slot slots[BATCH];
    struct dns_udp *udp = CONTAINER_OF(task, struct dns_udp, next_batch);
    struct mmsghdr queries[BATCH], responses[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        struct slot *slot = &slots[i];
        slot->route.peer_size = sizeof slot->route.peer;
        slot->route.control_size = sizeof slot->route.control;
        slot->vector = (struct iovec){slot->message, sizeof slot->message};
        queries[i].msg_hdr = make_header(&slot->route, &slot->vector);
    }

    int count = recvmmsg(udp->watch.fd, queries, BATCH, 0, NULL);
    unsigned response_count = 0;
    for (int i = 0; i < count; i++) {
        struct slot *slot = &slots[i];
        reverse_route(&slot->route, &queries[i].msg_hdr);
        slot->udp = udp;
        slot->size = queries[i].msg_len;
        if (take(slot))
            responses[response_count++].msg_hdr = make_header(&slot->route, &slot->vector);
    }
    send_all(udp, responses, response_count);

    /* A short batch emptied the queue, and the next datagram is a new edge. */
    if (count == BATCH)
        task_post(task, on_batch_due);
    else
        udp->watch.readable = false;
}

static void on_ready(struct watch *watch)
{
    if (watch->readable)
        task_post(&CONTAINER_OF(watch, struct dns_udp, watch)->next_batch, on_batch_due);
}

static int report_destinations(int fd)
{
    union socket_address address = {0};
    socklen_t size = sizeof address;
    const int on = 1;
    if (getsockname(fd, &address.any, &size) < 0)
        return -errno;
    int result = address.any.sa_family == AF_INET6
                     ? setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on)
                     : setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on);
    return result < 0 ? -errno : 0;
}

int dns_udp_open(struct dns_udp *udp, struct responder *responder, int fd)
{
    *udp = (struct dns_udp){.responder = responder};
    list_init(&udp->waiting);
    int error = watch_start(&udp->watch, fd, on_ready);
    return error < 0 ? error : report_destinations(fd);
}

void dns_udp_close(struct dns_udp *udp)
{
    watch_close(&udp->watch);
    task_cancel(&udp->next_batch);
    list_each (link, &udp->waiting) {
        struct waiting_datagram *datagram =
            CONTAINER_OF(link, struct waiting_datagram, waiting.link);
        responder_cancel(&datagram->waiting);
        free(datagram);
    }
}
