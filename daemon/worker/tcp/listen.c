#include "worker/tcp/listen.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/fdpass.h"
#include "sys/sockets.h"
#include "worker/dns/service.h"
#include "worker/owner/attribution.h"
#include "worker/sandbox/descriptors.h"
#include "worker/tcp/sibling.h"

enum {
    /* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose headers clash with libc's. */
    ORIGINAL_DST = 80,
    DNS_PORT = 53,
    HTTPS_PORT = 443,
    ACCEPTS_PER_TURN = 16,
    EXHAUSTED_PAUSE_MS = 100,
};

struct listener {
    struct sandbox *sandbox;
    struct watch watch;
    struct endpoint address;
    struct task task;
    struct timeout pause;
};

/* A connection that waits to learn its owner. */
struct arrival {
    struct sandbox *sandbox;
    int fd;
    struct endpoint destination;
};

struct tcp {
    struct listener listeners[2];
    struct list conns;
    size_t conn_count;
    size_t arrival_count;
};

static void turn_away(struct sandbox *sandbox, int fd, const struct owner *owner,
                      enum reason reason, const char *detail)
{
    struct audit_record record =
        sandbox_record(sandbox, AUDIT_CONNECT, (struct verdict){.reason = reason});
    owner_describe(owner, &record);
    record.detail = detail;
    audit_fold(&record);
    close(fd);
}

static int local_endpoint(int fd, struct endpoint *endpoint)
{
    union socket_address address = {0};
    if (getsockname(fd, &address.any, &(socklen_t){sizeof address}) < 0)
        return -errno;
    return endpoint_from_socket(endpoint, &address);
}

/* Fails for a connection that was not redirected, but made straight to the listener. */
static int original_destination(const struct listener *listener, int fd,
                                struct endpoint *destination)
{
    union socket_address address = {0};
    bool v4 = listener->address.addr.family == AF_INET;
    socklen_t size = v4 ? sizeof address.v4 : sizeof address.v6;
    if (getsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, ORIGINAL_DST, &address, &size) < 0)
        return -errno;
    int error = endpoint_from_socket(destination, &address);
    if (error < 0 || destination->port != listener->address.port)
        return error;
    struct endpoint local;
    return local_endpoint(fd, &local) < 0 || endpoint_equal(&local, destination) ? -ELOOP : 0;
}

static void on_owner(struct owner *owner, void *context)
{
    const struct arrival *arrival = context;
    struct sandbox *sandbox = arrival->sandbox;
    sandbox->tcp->arrival_count--;
    if (arrival->destination.port == DNS_PORT) {
        socket_reset_on_close(arrival->fd, false); /* each DNS message says how long it is */
        dns_service_accept(sandbox, arrival->fd, &arrival->destination, owner);
    } else if (!descriptors_take(sandbox)) {
        turn_away(sandbox, arrival->fd, owner, REASON_LIMIT, DESCRIPTORS_SPENT);
    } else {
        conn_open(sandbox, &sandbox->tcp->conns, arrival->fd, &arrival->destination, owner);
    }
}

static void take_connection(struct listener *listener, int fd, const union socket_address *peer)
{
    struct flow flow = {.protocol = IPPROTO_TCP};
    if (original_destination(listener, fd, &flow.destination) < 0) {
        turn_away(listener->sandbox, fd, NULL, REASON_NOT_ALLOWED,
                  "the connection was made straight to the listener");
        return;
    }
    /* Anything but TLS may come in pieces that each wait for the last to be acknowledged. */
    if (flow.destination.port != HTTPS_PORT)
        socket_delay_ack(fd, false);
    endpoint_from_socket(&flow.source, peer);
    struct arrival arrival = {listener->sandbox, fd, flow.destination};
    listener->sandbox->tcp->arrival_count++;
    attribution_find(listener->sandbox, &flow, on_owner, &arrival, sizeof arrival);
}

static void on_listener(struct watch *watch);

static void on_turn(struct task *task)
{
    on_listener(&CONTAINER_OF(task, struct listener, task)->watch);
}

static void on_pause_over(struct timeout *timeout)
{
    on_listener(&CONTAINER_OF(timeout, struct listener, pause)->watch);
}

static void on_listener(struct watch *watch)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    if (timeout_active(&listener->pause))
        return;
    for (int accepts = 0; accepts < ACCEPTS_PER_TURN; accepts++) {
        union socket_address peer = {0};
        int fd =
            accept4(watch->fd, &peer.any, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            take_connection(listener, fd, &peer);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED) {
            /* Out of descriptors or memory: clients wait in the backlog, and the loop sleeps. */
            timeout_start(&listener->pause, EXHAUSTED_PAUSE_MS, on_pause_over);
            return;
        }
    }
    task_post(&listener->task, on_turn);
}

static int open_listener(struct listener *listener, struct sandbox *sandbox, int fd)
{
    listener->sandbox = sandbox;
    int error = watch_start(&listener->watch, fd, on_listener);
    if (error == 0)
        error = local_endpoint(fd, &listener->address);
    if (error < 0)
        return error;
    listener->watch.share = listener->task.share = &sandbox->share;
    socket_delay_ack(fd, true);
    socket_stop_pacing(fd);
    return 0;
}

/* Cuts what passes unread to `address`, which has turned out to be a restricted host's. */
static void on_restricted_address(struct sandbox *sandbox, const struct addr *address)
{
    list_each (node, &sandbox->tcp->conns) {
        struct conn *conn = CONTAINER_OF(node, struct conn, link);
        if (conn->state != CONN_HTTP && addr_equal(&conn->upstream.addr, address))
            conn_recheck(conn, false);
    }
}

int tcp_open(struct sandbox *sandbox, const int *listeners, size_t count,
             const struct conn_handler *http)
{
    bool fits = count <= COUNT_OF(sandbox->tcp->listeners);
    if (!fits || !(sandbox->tcp = calloc(1, sizeof *sandbox->tcp))) {
        fdpass_close(listeners, count);
        return fits ? -ENOMEM : -EINVAL;
    }
    sandbox->http = http;
    sandbox->on_restricted_address = on_restricted_address;
    list_init(&sandbox->tcp->conns);
    for (size_t i = 0; i < count; i++) {
        int error = open_listener(&sandbox->tcp->listeners[i], sandbox, listeners[i]);
        if (error < 0) {
            fdpass_close(listeners + i + 1, count - i - 1);
            tcp_close(sandbox);
            return error;
        }
    }
    return 0;
}

void tcp_cut(struct sandbox *sandbox)
{
    list_each (node, &sandbox->tcp->conns)
        conn_abandon(CONTAINER_OF(node, struct conn, link));
}

void tcp_stop_listening(struct sandbox *sandbox)
{
    for (size_t i = 0; i < COUNT_OF(sandbox->tcp->listeners); i++) {
        struct listener *listener = &sandbox->tcp->listeners[i];
        watch_close_shared(&listener->watch);
        task_cancel(&listener->task);
        timeout_stop(&listener->pause);
    }
}

void tcp_close(struct sandbox *sandbox)
{
    struct tcp *tcp = sandbox->tcp;
    if (!tcp)
        return;
    tcp_cut(sandbox);
    tcp_stop_listening(sandbox);
    sibling_close(sandbox);
    relay_free_spare_pipe();
    free(tcp);
    sandbox->tcp = NULL;
}

void tcp_recheck(struct sandbox *sandbox)
{
    list_each (node, &sandbox->tcp->conns)
        conn_recheck(CONTAINER_OF(node, struct conn, link), true);
    if (sandbox->tcp->conn_count > 0)
        sibling_refresh(sandbox, NULL);
}

void tcp_expire(struct sandbox *sandbox)
{
    list_each (node, &sandbox->tcp->conns)
        conn_recheck(CONTAINER_OF(node, struct conn, link), false);
}

void tcp_count_uploads(struct sandbox *sandbox, struct uploads *uploads)
{
    struct tcp *tcp = sandbox->tcp;
    for (size_t i = 0; i < COUNT_OF(tcp->listeners); i++) {
        struct listener *listener = &tcp->listeners[i];
        if (listener->watch.on_ready)
            on_listener(&listener->watch);
        uploads->count += list_linked(&listener->task.link);
    }
    uploads->count += tcp->arrival_count;
    list_each (node, &tcp->conns)
        conn_count_upload(CONTAINER_OF(node, struct conn, link), uploads);
}

size_t tcp_connection_count(const struct sandbox *sandbox)
{
    return sandbox->tcp ? sandbox->tcp->conn_count : 0;
}

void tcp_count(struct sandbox *sandbox, int change)
{
    sandbox->tcp->conn_count += (size_t)change;
}
