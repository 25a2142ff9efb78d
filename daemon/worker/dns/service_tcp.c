/* Carries a sandbox's queries over TCP. They may be pipelined, and are answered in any order. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "worker/dns/responder.h"
#include "worker/dns/transport.h"
#include "worker/sandbox/descriptors.h"

enum {
    CLIENTS_MAX = 256,
    IDLE_MS = 10000, /* since the last whole query, so that a trickle holds nothing open */
    QUERIES_PER_TURN = 32,
    /* Past either of these, a client's further queries stay in the kernel. */
    WAITING_MAX = 16,
    UNSENT_MAX = 16384,
};

struct tcp_client {
    struct dns_client client;
    struct endpoint server; /* that it was aimed at */
    struct owner *owner;
    struct dns_stream stream;
    struct task turn;
    struct timeout idle;
    bool draining; /* nothing more is read; the client is closed once its responses are sent */
};

static void close_client(struct dns_client *client)
{
    struct tcp_client *tcp = CONTAINER_OF(client, struct tcp_client, client);
    responder_remove(client);
    client->service->tcp_count--;
    descriptors_give_back(client->service->sandbox);
    dns_stream_close(&tcp->stream);
    task_cancel(&tcp->turn);
    timeout_stop(&tcp->idle);
    owner_unref(tcp->owner);
    free(tcp);
}

static void on_idle(struct timeout *timeout)
{
    struct tcp_client *tcp = CONTAINER_OF(timeout, struct tcp_client, idle);
    if (!tcp->draining && buf_size(&tcp->stream.in) > 0)
        responder_log_refusal(tcp->client.service, tcp->owner, REASON_LIMIT,
                              "the client took too long over a query or its response");
    close_client(&tcp->client);
}

static void queue_response(struct tcp_client *tcp, const struct dns_query *query,
                           const struct dns_response *response)
{
    uint8_t message[DNS_RESPONSE_MAX];
    size_t size = dns_response_build(message, sizeof message, query, response);
    dns_stream_queue(&tcp->stream, message, size);
}

static void serve(struct tcp_client *tcp, const struct reader *message)
{
    struct dns_request request = {
        .client = &tcp->client, .owner = tcp->owner, .server = &tcp->server};
    struct dns_response response;
    if (responder_serve(&request, message->data, message->size, &response))
        queue_response(tcp, &request.query, &response);
    tcp->draining = request.query.rcode == DNS_FORMERR;
}

static bool wants_query(const struct tcp_client *tcp)
{
    return !tcp->draining && tcp->client.waiting_count < WAITING_MAX &&
           buf_size(&tcp->stream.out) < UNSENT_MAX;
}

/* Returns whether more queries may be ready, with no event to come that would say so. */
static bool read_queries(struct tcp_client *tcp)
{
    for (int i = 0; i < QUERIES_PER_TURN && wants_query(tcp); i++) {
        struct reader message;
        int error = dns_stream_next(&tcp->stream, DNS_QUERY_MAX, &message);
        if (error == -EMSGSIZE || error == -EBADMSG)
            responder_log_refusal(tcp->client.service, tcp->owner, REASON_MALFORMED,
                                  error == -EMSGSIZE ? "the query is too long"
                                                     : "the connection ended within a query");
        if (error < 0) {
            tcp->draining = error != -EAGAIN;
            return false;
        }
        serve(tcp, &message);
        dns_stream_consume(&tcp->stream, &message);
        timeout_start(&tcp->idle, IDLE_MS, on_idle);
    }
    return true;
}

static void on_turn(struct task *task)
{
    struct tcp_client *tcp = CONTAINER_OF(task, struct tcp_client, turn);
    bool more = read_queries(tcp);
    bool broken = tcp->stream.watch.broken || dns_stream_flush(&tcp->stream) < 0;
    bool answered = tcp->client.waiting_count == 0 && buf_size(&tcp->stream.out) == 0;
    if (broken || (tcp->draining && answered))
        close_client(&tcp->client);
    else if (more && wants_query(tcp))
        task_post(task, on_turn);
}

static void on_ready(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct tcp_client, stream.watch)->turn, on_turn);
}

static void on_response(struct dns_request *request, const struct dns_response *response)
{
    struct tcp_client *tcp = CONTAINER_OF(request->client, struct tcp_client, client);
    queue_response(tcp, &request->query, response);
    task_post(&tcp->turn, on_turn);
}

static void stop_reading(struct dns_client *client)
{
    struct tcp_client *tcp = CONTAINER_OF(client, struct tcp_client, client);
    read_queries(tcp);
    tcp->draining = true;
    task_post(&tcp->turn, on_turn);
}

void dns_service_accept(struct sandbox *sandbox, int fd, const struct endpoint *server,
                        struct owner *owner)
{
    struct dns_service *service = sandbox->dns;
    struct tcp_client *tcp =
        service && service->tcp_count < CLIENTS_MAX ? calloc(1, sizeof *tcp) : NULL;
    if (!tcp || !descriptors_take(sandbox)) {
        free(tcp);
        if (service)
            responder_log_refusal(service, owner, REASON_LIMIT, "too many DNS connections");
        close(fd);
        return;
    }
    tcp->client = (struct dns_client){
        .on_response = on_response, .stop_reading = stop_reading, .close = close_client};
    tcp->turn.share = &sandbox->share;
    tcp->server = *server;
    tcp->owner = owner_ref(owner);
    responder_add(service, &tcp->client);
    service->tcp_count++;
    timeout_start(&tcp->idle, IDLE_MS, on_idle);

    /* Otherwise the second of two responses waits for the first to be acknowledged. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (watch_start(&tcp->stream.watch, fd, on_ready) < 0)
        close_client(&tcp->client);
}
