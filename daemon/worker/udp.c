#include "worker/udp.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sys/egress.h"
#include "sys/fdpass.h"
#include "sys/loop.h"
#include "worker/dns/service.h"
#include "worker/owner/attribution.h"
#include "worker/quota/quota.h"
#include "worker/sandbox/descriptors.h"

#define QUEUED_MAX_BYTES (64 * KIB)

enum {
    FLOWS_MAX = 256,  /* a further one ends the longest idle */
    IDLE_MS = 120000, /* RFC 4787, REQ-5 */
    READS_PER_TURN = 32,
    EMPTY_COST = sizeof(struct udphdr), /* a datagram with no payload tells something too */
};

struct port {
    struct sandbox *sandbox;
    struct watch listener;
    struct task turn;
    int replies;
};

struct udp_flow {
    struct list link;
    struct sandbox *sandbox;
    struct endpoint client, destination;
    char host[NAME_SIZE]; /* that allowed it, which the answer history may forget; or empty */
    uint32_t number;      /* of a redirected flow */
    struct endpoint peer, local; /* the ends that the listener sees, which NAT may have changed */
    struct audit_wait logged;
    struct buf queued;   /* until the record is written: datagrams, each after its size_t */
    struct watch origin; /* started once it is */
    struct task turn;
    struct timeout idle;
};

struct udp {
    struct port ports[2];
    size_t port_count;
    struct list flows; /* the last one used comes first */
    size_t flow_count;
    void (*read_reports)(const struct sandbox *sandbox); /* NULL unless flows are redirected */
};

/* A flow's first datagram, or a denied one, whose record waits to learn its owner. */
struct arrival {
    struct sandbox *sandbox;
    struct flow flow;
};

struct control {
    alignas(struct cmsghdr)
        uint8_t bytes[CMSG_SPACE(sizeof(union socket_address)) + CMSG_SPACE(sizeof(uint32_t))];
};

static uint8_t payload[UINT16_MAX];

static struct udp_flow *flow_of(struct list *node)
{
    return CONTAINER_OF(node, struct udp_flow, link);
}

static void flow_close(struct udp_flow *flow)
{
    flow->sandbox->udp->flow_count--;
    descriptors_give_back(flow->sandbox);
    list_remove(&flow->link);
    audit_cancel(&flow->logged);
    buf_free(&flow->queued);
    watch_close(&flow->origin);
    task_cancel(&flow->turn);
    timeout_stop(&flow->idle);
    free(flow);
}

static void on_idle(struct timeout *timeout)
{
    flow_close(CONTAINER_OF(timeout, struct udp_flow, idle));
}

static void flow_touch(struct udp_flow *flow)
{
    list_remove(&flow->link);
    list_append(flow->sandbox->udp->flows.next, &flow->link);
    timeout_start(&flow->idle, IDLE_MS, on_idle);
}

static const char *next_host(const void *sandbox, const struct addr *address, const void **cursor)
{
    return dns_service_next_host(sandbox, address, cursor);
}

struct decision udp_judge(const struct sandbox *sandbox, const struct endpoint *destination,
                          const char *host)
{
    return connection_judge_datagram(&(struct connection_facts){.policy = sandbox->policy,
                                                                .own = *sandbox->own,
                                                                .destination = *destination,
                                                                .resolved = host,
                                                                .name = "",
                                                                .next_host = next_host,
                                                                .context = sandbox});
}

/* Applies the policy, and then one of the two quota_*_packet() functions to `size` bytes. */
static struct decision judge(struct sandbox *sandbox, const struct endpoint *destination,
                             const char *host, __typeof__(quota_spend_packet) *check_quota,
                             uint64_t size)
{
    struct decision decision = udp_judge(sandbox, destination, host);
    const struct rule *rule = decision.verdict.rule;
    struct quota_denial denial;
    if (!decision.verdict.allow ||
        check_quota(&(struct quota_subject){sandbox, rule, NULL}, size, &denial))
        return decision;
    return decision_denied(&decision, quota_verdict(&denial, rule), denial.detail);
}

/* What was paid for may still be sent, and answered, when the upload budget is spent. */
static bool may_go_on(const struct udp_flow *flow)
{
    return judge(flow->sandbox, &flow->destination, flow->host, quota_covers_packet, 0)
        .verdict.allow;
}

/* The record points into `decision`. */
static struct audit_record record_of(const struct sandbox *sandbox,
                                     const struct endpoint *destination,
                                     const struct decision *decision)
{
    struct audit_record record = sandbox_record(sandbox, AUDIT_PACKET, decision->verdict);
    record.protocol = protocol_name(PROTOCOL_UDP);
    record.host = decision->host[0] ? decision->host : NULL;
    record.destination = *destination;
    record.port = destination->port;
    record.detail = decision->detail;
    return record;
}

static void log_failure_to(struct sandbox *sandbox, const struct endpoint *destination,
                           enum reason reason, const char *detail)
{
    struct decision allowed = udp_judge(sandbox, destination, "");
    struct decision denial = decision_denied(&allowed, (struct verdict){.reason = reason}, detail);
    struct audit_record record = record_of(sandbox, destination, &denial);
    sandbox_log_denial(sandbox, &record);
}

static void flow_fail(struct udp_flow *flow, enum reason reason, int error)
{
    log_failure_to(flow->sandbox, &flow->destination, reason, strerror(-error));
    flow_close(flow);
}

/* From the far end to the client. */

static void set_source(struct msghdr *message, const struct addr *source)
{
    struct in_pktinfo v4 = {0};
    struct in6_pktinfo v6 = {0};
    memcpy(&v4.ipi_spec_dst, source->bytes, sizeof v4.ipi_spec_dst);
    memcpy(&v6.ipi6_addr, source->bytes, sizeof v6.ipi6_addr);
    bool is_v4 = source->family == AF_INET;
    size_t size = is_v4 ? sizeof v4 : sizeof v6;
    struct cmsghdr *part = message->msg_control;
    part->cmsg_len = CMSG_LEN(size);
    part->cmsg_level = is_v4 ? IPPROTO_IP : IPPROTO_IPV6;
    part->cmsg_type = is_v4 ? IP_PKTINFO : IPV6_PKTINFO;
    memcpy(CMSG_DATA(part), is_v4 ? (const void *)&v4 : &v6, size);
    message->msg_controllen = CMSG_SPACE(size);
}

/* IPv4 needs no checksum, and the kernel fills in IPv6's. What cannot be sent is lost. */
static void reply(const struct udp_flow *flow, size_t size)
{
    struct udphdr header = {
        .uh_sport = htons(flow->destination.port),
        .uh_dport = htons(flow->client.port),
        .uh_ulen = htons((uint16_t)(sizeof header + size)),
    };
    const struct udp *udp = flow->sandbox->udp;
    bool raw = !udp->read_reports;
    struct iovec parts[] = {{&header, raw ? sizeof header : 0}, {payload, size}};
    struct endpoint peer = {flow->peer.addr, raw ? 0 : flow->peer.port};
    union socket_address client;
    struct control control = {0};
    struct msghdr message = {
        .msg_name = &client,
        .msg_namelen = endpoint_to_socket(&peer, &client),
        .msg_iov = parts,
        .msg_iovlen = COUNT_OF(parts),
        .msg_control = &control,
    };
    set_source(&message, &flow->local.addr);
    sendmsg(udp->ports[peer.addr.family == AF_INET6].replies, &message, 0);
}

static void on_origin_turn(struct task *task)
{
    struct udp_flow *flow = CONTAINER_OF(task, struct udp_flow, turn);
    if (!may_go_on(flow)) {
        flow_close(flow);
        return;
    }
    for (int reads = 0; reads < READS_PER_TURN; reads++) {
        ssize_t size = recv(flow->origin.fd, payload, sizeof payload, 0);
        if (size < 0 && errno == EAGAIN)
            return;
        if (size >= 0) { /* or else it is an ICMP error, which is not passed on */
            reply(flow, (size_t)size);
            flow_touch(flow);
        }
    }
    task_post(task, on_origin_turn);
}

static void on_origin(struct watch *watch)
{
    if (watch->readable)
        task_post(&CONTAINER_OF(watch, struct udp_flow, origin)->turn, on_origin_turn);
    watch->readable = false;
}

/* From the client to the far end. */

static void forward(const struct udp_flow *flow, const void *data, size_t size)
{
    /* The first call may only report an ICMP error about an earlier datagram. */
    if (send(flow->origin.fd, data, size, 0) < 0 && errno != EAGAIN)
        send(flow->origin.fd, data, size, 0);
}

static int flow_connect(struct udp_flow *flow)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&flow->destination, &address);
    int fd = egress_socket(flow->sandbox->egress, flow->destination.addr.family, SOCK_DGRAM);
    int error = fd < 0 ? fd : watch_start(&flow->origin, fd, on_origin);
    return error == 0 && connect(fd, &address.any, size) < 0 ? -errno : error;
}

static void on_logged(struct audit_wait *wait, int log_error)
{
    struct udp_flow *flow = CONTAINER_OF(wait, struct udp_flow, logged);
    int error = log_error < 0 ? log_error : flow_connect(flow);
    if (error < 0) {
        flow_fail(flow, log_error < 0 ? REASON_AUDIT_UNAVAILABLE : REASON_CONNECT_FAILED, error);
        return;
    }
    bool allowed = may_go_on(flow);
    while (allowed && flow->queued.memory && !flow->queued.failed && buf_size(&flow->queued) > 0) {
        size_t size;
        memcpy(&size, buf_data(&flow->queued), sizeof size);
        forward(flow, buf_data(&flow->queued) + sizeof size, size);
        buf_consume(&flow->queued, sizeof size + size);
    }
    buf_free(&flow->queued);
}

static struct udp_flow *flow_open(struct sandbox *sandbox, const struct flow *ends,
                                  const char host[NAME_SIZE])
{
    struct udp *udp = sandbox->udp;
    if (udp->flow_count == FLOWS_MAX)
        flow_close(flow_of(udp->flows.prev));
    struct udp_flow *flow = malloc(sizeof *flow);
    if (!flow || !descriptors_take(sandbox)) {
        free(flow);
        log_failure_to(sandbox, &ends->destination, REASON_LIMIT, DESCRIPTORS_SPENT);
        return NULL;
    }
    *flow = (struct udp_flow){.sandbox = sandbox,
                              .client = ends->source,
                              .destination = ends->destination,
                              .turn.share = &sandbox->share};
    memcpy(flow->host, host, sizeof flow->host);
    udp->flow_count++;
    flow_touch(flow);
    return flow;
}

static struct udp_flow *flow_find(struct udp *udp, const struct endpoint *client,
                                  const struct endpoint *destination)
{
    list_each (node, &udp->flows) {
        struct udp_flow *flow = flow_of(node);
        if (endpoint_equal(&flow->client, client) &&
            endpoint_equal(&flow->destination, destination))
            return flow;
    }
    return NULL;
}

static void on_owner(struct owner *owner, void *context)
{
    const struct arrival *arrival = context;
    struct sandbox *sandbox = arrival->sandbox;
    const struct endpoint *destination = &arrival->flow.destination;
    /* During the wait the flow may have ended, and another may have taken its place. */
    struct udp_flow *flow = flow_find(sandbox->udp, &arrival->flow.source, destination);
    struct decision decision = judge(sandbox, destination, flow ? flow->host : "",
                                     quota_covers_packet, flow ? 0 : EMPTY_COST);
    struct verdict verdict = decision.verdict;
    struct audit_record record = record_of(sandbox, destination, &decision);
    owner_describe(owner, &record);
    if (!verdict.allow)
        sandbox_log_denial(sandbox, &record);
    if (!flow || flow->origin.on_ready || list_linked(&flow->logged.link))
        return;
    int error = verdict.allow ? audit_append(&record) : 0;
    if (!verdict.allow)
        flow_close(flow);
    else if (error < 0)
        flow_fail(flow, REASON_AUDIT_UNAVAILABLE, error);
    else
        audit_await(&flow->logged, on_logged);
}

/* What a listener tells of a datagram. Its bytes are in `payload`. */
struct datagram {
    struct flow ends;
    uint32_t mark;
    size_t size;
};

static void flow_send(struct udp_flow *flow, const struct datagram *datagram)
{
    size_t size = datagram->size;
    if (!flow->origin.on_ready && buf_size(&flow->queued) >= QUEUED_MAX_BYTES)
        return;
    struct decision decision =
        judge(flow->sandbox, &flow->destination, flow->host, quota_spend_packet, EMPTY_COST + size);
    if (!decision.verdict.allow) {
        struct audit_record record = record_of(flow->sandbox, &flow->destination, &decision);
        sandbox_log_denial(flow->sandbox, &record);
        return;
    }
    flow->peer = datagram->ends.source;
    flow->local = datagram->ends.destination;
    flow_touch(flow);
    if (flow->origin.on_ready) {
        forward(flow, payload, size);
    } else {
        buf_append(&flow->queued, &size, sizeof size);
        buf_append(&flow->queued, payload, size);
    }
}

/* Opens the flow if it is new and allowed. It comes with its first datagram, or with its number. */
static void take(struct sandbox *sandbox, const struct flow *ends, const struct datagram *datagram,
                 uint32_t number)
{
    struct udp_flow *known = flow_find(sandbox->udp, &ends->source, &ends->destination);
    struct udp_flow *flow = known;
    if (!known) {
        struct decision decision =
            judge(sandbox, &ends->destination, "", quota_covers_packet, EMPTY_COST);
        flow = decision.verdict.allow ? flow_open(sandbox, ends, decision.host) : NULL;
    }
    if (flow && datagram)
        flow_send(flow, datagram);
    else if (flow)
        flow->number = number;
    struct arrival arrival = {sandbox, *ends};
    if (!known)
        attribution_find(sandbox, ends, on_owner, &arrival, sizeof arrival);
}

void udp_expect(struct sandbox *sandbox, const struct flow *ends, uint32_t number)
{
    if (sandbox && sandbox->udp)
        take(sandbox, ends, NULL, number);
}

static struct udp_flow *flow_numbered(struct udp *udp, uint32_t number)
{
    list_each (node, &udp->flows)
        if (flow_of(node)->number == number)
            return flow_of(node);
    return NULL;
}

/* A flow's report is sent before its datagram, and may not have been read yet. */
static void take_redirected(struct udp *udp, const struct datagram *datagram)
{
    struct udp_flow *flow = flow_numbered(udp, datagram->mark);
    if (!flow) {
        udp->read_reports(udp->ports[0].sandbox);
        flow = flow_numbered(udp, datagram->mark);
    }
    if (flow)
        flow_send(flow, datagram);
}

/* A listener asks for no control messages but the destination and the mark. */
static int read_control(struct msghdr *message, struct datagram *datagram)
{
    union socket_address address = {0};
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level == SOL_SOCKET)
            memcpy(&datagram->mark, CMSG_DATA(part), sizeof datagram->mark);
        else if (part->cmsg_len <= CMSG_LEN(sizeof address))
            memcpy(&address, CMSG_DATA(part), part->cmsg_len - CMSG_LEN(0));
    }
    return endpoint_from_socket(&datagram->ends.destination, &address);
}

static void on_listener_turn(struct task *task)
{
    struct port *port = CONTAINER_OF(task, struct port, turn);
    for (int reads = 0; reads < READS_PER_TURN; reads++) {
        union socket_address peer = {0};
        struct control control;
        struct msghdr message = {
            .msg_name = &peer,
            .msg_namelen = sizeof peer,
            .msg_iov = &(struct iovec){payload, sizeof payload},
            .msg_iovlen = 1,
            .msg_control = &control,
            .msg_controllen = sizeof control,
        };
        ssize_t size = recvmsg(port->listener.fd, &message, 0);
        if (size < 0)
            return;
        struct datagram datagram = {.ends.protocol = IPPROTO_UDP, .size = (size_t)size};
        if (endpoint_from_socket(&datagram.ends.source, &peer) < 0 ||
            read_control(&message, &datagram) < 0)
            continue;
        if (port->sandbox->udp->read_reports)
            take_redirected(port->sandbox->udp, &datagram);
        else
            take(port->sandbox, &datagram.ends, &datagram, 0);
    }
    task_post(task, on_listener_turn);
}

static void on_listener(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct port, listener)->turn, on_listener_turn);
}

int udp_open(struct sandbox *sandbox, const int *fds, size_t families,
             void (*read_reports)(const struct sandbox *sandbox))
{
    bool fits = families <= COUNT_OF(sandbox->udp->ports);
    struct udp *udp = sandbox->udp = fits ? calloc(1, sizeof *udp) : NULL;
    if (!udp) {
        fdpass_close(fds, 2 * families);
        return fits ? -ENOMEM : -EINVAL;
    }
    list_init(&udp->flows);
    udp->read_reports = read_reports;
    for (size_t i = 0; i < families; i++) {
        struct port *port = &udp->ports[udp->port_count++];
        *port = (struct port){
            .sandbox = sandbox, .turn.share = &sandbox->share, .replies = fds[2 * i + 1]};
        int error = watch_start(&port->listener, fds[2 * i], on_listener);
        if (error < 0) {
            fdpass_close(fds + 2 * (i + 1), 2 * (families - i - 1));
            udp_close(sandbox);
            return error;
        }
    }
    return 0;
}

void udp_recheck(struct sandbox *sandbox)
{
    if (!sandbox->udp)
        return;
    list_each (node, &sandbox->udp->flows)
        if (!may_go_on(flow_of(node)))
            flow_close(flow_of(node));
}

void udp_close(struct sandbox *sandbox)
{
    struct udp *udp = sandbox->udp;
    if (!udp)
        return;
    list_each (node, &udp->flows)
        flow_close(flow_of(node));
    for (size_t i = 0; i < udp->port_count; i++) {
        watch_close_shared(&udp->ports[i].listener);
        task_cancel(&udp->ports[i].turn);
        close(udp->ports[i].replies);
    }
    free(udp);
    sandbox->udp = NULL;
}
