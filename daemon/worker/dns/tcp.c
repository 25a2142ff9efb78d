#include "worker/dns/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "worker/dns/loop_check.h"
#include "worker/dns/stream.h"

enum {
    CLIENTS_MAX = 256,
    IDLE_MS = 10000, /* since the last whole query, so that a trickle holds nothing open */
    QUERIES_PER_TURN = 32,
    /* Past either of these, a client's further queries stay in the kernel. */
    WAITING_MAX = 16,
    UNSENT_MAX = 16384,
};

struct client {
    struct list link;
    struct dns_tcp *tcp;
    struct endpoint server; /* that it was aimed at */
    struct owner *owner;
    struct dns_stream stream;
    struct task turn;
    struct timeout idle;
    struct list waiting;
    size_t waiting_count;
    bool draining; /* nothing more is read; the client is closed once its responses are sent */
};

struct waiting_message {
    struct waiting_query waiting;
    struct client *client;
};

static void close_client(struct client *client)
{
    list_each (link, &client->waiting) {
        struct waiting_message *message = CONTAINER_OF(link, struct waiting_message, waiting.link);
        responder_cancel(&message->waiting);
        free(message);
    }
    dns_stream_close(&client->stream);
    task_cancel(&client->turn);
    timeout_stop(&client->idle);
    list_remove(&client->link);
    client->tcp->client_count--;
    owner_unref(client->owner);
    free(client);
}

static void on_idle(struct timeout *timeout)
{
    struct client *client = CONTAINER_OF(timeout, struct client, idle);
    if (!client->draining && buf_size(&client->stream.in) > 0)
        responder_log_refusal(client->tcp->responder, client->owner, REASON_LIMIT,
                              "the client took too long over a query or its response");
    close_client(client);
}

static void queue_response(struct client *client, const struct dns_query *query,
                           const struct dns_response *response)
{
    uint8_t message[DNS_RESPONSE_MAX];
    size_t size = dns_response_build(message, sizeof message, query, response);
    dns_stream_queue(&client->stream, message, size);
}

static void on_turn(struct task *task);

static void on_response(struct waiting_query *waiting, const struct dns_response *response)
{
    struct waiting_message *message = CONTAINER_OF(waiting, struct waiting_message, waiting);
    struct client *client = message->client;
    queue_response(client, &waiting->query, response);
    client->waiting_count--;
    task_post(&client->turn, on_turn);
    free(message);
}

static int defer(struct client *client, const struct dns_query *query,
                 struct dns_response *response)
{
    struct waiting_message *message = calloc(1, sizeof *message);
    int error = responder_wait(client->tcp->responder, client->owner,
                               message ? &message->waiting : NULL, query, response, on_response);
    if (error < 0 || !message) {
        free(message);
        return error;
    }
    message->client = client;
    list_append(&client->waiting, &message->waiting.link);
    client->waiting_count++;
    return 0;
}

static void serve(struct client *client, const struct reader *message)
{
    struct responder *responder = client->tcp->responder;
    struct dns_query query;
    struct dns_response response;
    int error = dns_query_parse(&query, message->data, message->size);
    if (error == 0 && !query.fault)
        probe_note_server(query.host, &client->server);
    if (error < 0)
        responder_log_refusal(responder, client->owner, REASON_MALFORMED, query.fault);
    else if (responder_answer(responder, client->owner, &query, &response) ||
             defer(client, &query, &response) < 0)
        queue_response(client, &query, &response);
    client->draining = query.rcode == DNS_FORMERR;
}

static bool wants_query(const struct client *client)
{
    return !client->draining && client->waiting_count < WAITING_MAX &&
           buf_size(&client->stream.out) < UNSENT_MAX;
}

/* Returns whether more queries may be ready, with no event to come that would say so. */
static bool read_queries(struct client *client)
{
    for (int i = 0; i < QUERIES_PER_TURN && wants_query(client); i++) {
        struct reader message;
        int error = dns_stream_next(&client->stream, DNS_QUERY_MAX, &message);
        if (error == -EMSGSIZE || error == -EBADMSG)
            responder_log_refusal(client->tcp->responder, client->owner, REASON_MALFORMED,
                                  error == -EMSGSIZE ? "the query is too long"
                                                     : "the connection ended within a query");
        if (error < 0) {
            client->draining = error != -EAGAIN;
            return false;
        }
        serve(client, &message);
        dns_stream_consume(&client->stream, &message);
        timeout_start(&client->idle, IDLE_MS, on_idle);
    }
    return true;
}

static void on_turn(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, turn);
    bool more = read_queries(client);
    bool broken = client->stream.watch.broken || dns_stream_flush(&client->stream) < 0;
    bool answered = client->waiting_count == 0 && buf_size(&client->stream.out) == 0;
    if (broken || (client->draining && answered))
        close_client(client);
    else if (more && wants_query(client))
        task_post(task, on_turn);
}

static void on_ready(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct client, stream.watch)->turn, on_turn);
}

void dns_tcp_accept(struct dns_tcp *tcp, int fd, const struct endpoint *server, struct owner *owner)
{
    struct client *client = tcp->client_count < CLIENTS_MAX ? calloc(1, sizeof *client) : NULL;
    if (!client) {
        responder_log_refusal(tcp->responder, owner, REASON_LIMIT, "too many DNS connections");
        close(fd);
        return;
    }
    client->tcp = tcp;
    client->server = *server;
    client->owner = owner_ref(owner);
    list_init(&client->waiting);
    list_append(&tcp->clients, &client->link);
    tcp->client_count++;
    timeout_start(&client->idle, IDLE_MS, on_idle);

    /* Otherwise the second of two responses waits for the first to be acknowledged. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (watch_start(&client->stream.watch, fd, on_ready) < 0)
        close_client(client);
}

void dns_tcp_init(struct dns_tcp *tcp, struct responder *responder)
{
    *tcp = (struct dns_tcp){.responder = responder};
    list_init(&tcp->clients);
}

void dns_tcp_close(struct dns_tcp *tcp)
{
    list_each (link, &tcp->clients)
        close_client(CONTAINER_OF(link, struct client, link));
}
