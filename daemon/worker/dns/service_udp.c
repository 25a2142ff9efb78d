/* Carries a sandbox's queries and their responses over one UDP socket. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/fdpass.h"
#include "sys/loop.h"
#include "worker/dns/responder.h"
#include "worker/owner/attribution.h"

enum {
    BATCH = 32 /* queries in one turn of the loop, so that a flood starves nobody */
};

struct udp_client {
    struct dns_client client;
    int fd;
    struct watch watch; /* stopped once another worker reads the socket */
    struct task next_batch;
};

struct slot {
    struct dns_request request;
    struct iovec vector;                /* over `message` */
    uint8_t message[DNS_QUERY_MAX + 1]; /* the query, and then its response */
};

static struct msghdr make_header(struct datagram_path *path, struct iovec *vector)
{
    return (struct msghdr){.msg_name = &path->peer,
                           .msg_namelen = path->peer_size,
                           .msg_iov = vector,
                           .msg_iovlen = 1,
                           .msg_control = path->control,
                           .msg_controllen = path->control_size};
}

/* Turns what was received into what to send with: the same address, by the ordinary route. */
static void reverse_path(struct datagram_path *path, const struct msghdr *received)
{
    path->peer_size = received->msg_namelen;
    path->control_size = 0;
    struct cmsghdr *control = CMSG_FIRSTHDR(received);
    if (!control)
        return;
    if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo *info = (void *)CMSG_DATA(control);
        *info = (struct in_pktinfo){.ipi_spec_dst = info->ipi_addr};
        path->control_size = received->msg_controllen;
    } else if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo *info = (void *)CMSG_DATA(control);
        if (!IN6_IS_ADDR_LINKLOCAL(&info->ipi6_addr))
            info->ipi6_ifindex = 0;
        path->control_size = received->msg_controllen;
    }
}

/* A response that cannot be sent is lost like any datagram, and the client asks again. */
static void send_all(const struct dns_client *client, struct mmsghdr *headers, unsigned count)
{
    int fd = CONTAINER_OF(client, struct udp_client, client)->fd;
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(fd, headers + done, count - done, 0);
        done += sent > 0 ? (unsigned)sent : 1;
    }
}

static void on_response(struct dns_request *request, const struct dns_response *response)
{
    uint8_t message[DNS_UDP_MAX];
    struct iovec vector = {
        message, dns_response_build(message, request->query.udp_size, &request->query, response)};
    send_all(request->client, &(struct mmsghdr){.msg_hdr = make_header(&request->path, &vector)},
             1);
}

/* Serves a copy of a slot, which has waited to learn who sent it. */
static void on_owner(struct owner *owner, void *context)
{
    struct slot *slot = context;
    struct dns_response response;
    slot->request.owner = owner;
    if (responder_serve(&slot->request, slot->message, slot->vector.iov_len, &response))
        on_response(&slot->request, &response);
}

/* Returns whether the slot now holds a response. */
static bool serve(struct slot *slot)
{
    struct dns_request *request = &slot->request;
    struct flow flow = {.protocol = IPPROTO_UDP, .destination.port = DNS_PORT};
    endpoint_from_socket(&flow.source, &request->path.peer);
    if (attribution_ask(&flow, on_owner, slot, sizeof *slot))
        return false;
    struct dns_response response;
    request->owner = attribution_look_up(request->client->service->sandbox, &flow);
    bool answered = responder_serve(request, slot->message, slot->vector.iov_len, &response);
    if (answered)
        slot->vector.iov_len =
            dns_response_build(slot->message, request->query.udp_size, &request->query, &response);
    owner_unref(request->owner);
    return answered;
}

static void on_batch_due(struct task *task)
{
    static struct slot slots[BATCH];
    struct udp_client *udp = CONTAINER_OF(task, struct udp_client, next_batch);
    struct mmsghdr queries[BATCH], responses[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        struct datagram_path *path = &slots[i].request.path;
        path->peer_size = sizeof path->peer;
        path->control_size = sizeof path->control;
        slots[i].vector = (struct iovec){slots[i].message, sizeof slots[i].message};
        queries[i].msg_hdr = make_header(path, &slots[i].vector);
    }

    int count = recvmmsg(udp->watch.fd, queries, BATCH, 0, NULL);
    unsigned response_count = 0;
    for (int i = 0; i < count; i++) {
        struct slot *slot = &slots[i];
        reverse_path(&slot->request.path, &queries[i].msg_hdr);
        slot->request.client = &udp->client;
        slot->vector.iov_len = queries[i].msg_len;
        if (serve(slot))
            responses[response_count++].msg_hdr = make_header(&slot->request.path, &slot->vector);
    }
    send_all(&udp->client, responses, response_count);

    /* A short batch emptied the queue, and the next datagram is a new edge. */
    if (count == BATCH)
        task_post(task, on_batch_due);
    else
        udp->watch.readable = false;
}

static void on_ready(struct watch *watch)
{
    if (watch->readable)
        task_post(&CONTAINER_OF(watch, struct udp_client, watch)->next_batch, on_batch_due);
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

static void stop_reading(struct dns_client *client)
{
    struct udp_client *udp = CONTAINER_OF(client, struct udp_client, client);
    if (udp->watch.on_ready)
        watch_release(&udp->watch);
    task_cancel(&udp->next_batch);
}

static void close_client(struct dns_client *client)
{
    struct udp_client *udp = CONTAINER_OF(client, struct udp_client, client);
    responder_remove(client);
    stop_reading(client);
    fdpass_close(&udp->fd, 1);
    free(udp);
}

int dns_service_add_udp(struct dns_service *service, int fd)
{
    struct udp_client *udp = calloc(1, sizeof *udp);
    if (!udp) {
        close(fd);
        return -ENOMEM;
    }
    udp->client = (struct dns_client){
        .on_response = on_response, .stop_reading = stop_reading, .close = close_client};
    udp->next_batch.share = &service->sandbox->share;
    responder_add(service, &udp->client);
    int error = watch_start(&udp->watch, fd, on_ready);
    udp->fd = error < 0 ? -1 : fd;
    return error < 0 ? error : report_destinations(fd);
}
