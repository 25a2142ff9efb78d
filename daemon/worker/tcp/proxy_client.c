#include "worker/tcp/proxy_client.h"

#include <errno.h>
#include <stdlib.h>

#include "sys/sockets.h"
#include "worker/dns/reserved.h"
#include "worker/dns/service.h"
#include "worker/tcp/proxy.h"

#define HEAD_MAX_BYTES (16 * KIB)

enum {
    GRACE_MS = 1000, /* for the first byte: the port may be another server's, which speaks first */
};

static const int families[] = {AF_INET, AF_INET6};

struct proxy_client {
    struct conn *conn;
    void (*on_done)(struct conn *conn, const char *host);
    struct lookup lookup;
    size_t located_count; /* pairs of a proxy and a family */
    struct authority target;
    size_t connect_size; /* zero unless it is a CONNECT */
    size_t family_count; /* in which the target was looked up */
    bool spoke;
};

static void stop_reading(struct conn *conn)
{
    conn->client.on_ready = conn_on_client_waiting;
    timeout_stop(&conn->timeout);
}

void proxy_client_free(struct conn *conn)
{
    if (!conn->proxy_client)
        return;
    resolver_cancel(&conn->proxy_client->lookup);
    free(conn->proxy_client);
    conn->proxy_client = NULL;
}

static void refuse(struct proxy_client *client, struct verdict denial, const char *detail)
{
    struct conn *conn = client->conn;
    const char *name = client->target.name;
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &(struct decision){0});
    record.reason = denial.reason;
    record.rule = rule_source(denial.rule);
    record.host = name;
    record.protocol = protocol_name(client->connect_size ? PROTOCOL_TLS : PROTOCOL_HTTP);
    record.detail = detail;
    sandbox_log_denial(conn->sandbox, &record);
    buf_printf(&conn->down.pending,
               "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nPostern-Reason: %s\r\n"
               "Connection: close\r\n\r\n"
               "postern, this sandbox's firewall, denied this request: %s.\n",
               denial.reason == REASON_RESOLVE_FAILED ? "502 Bad Gateway" : "403 Forbidden",
               reason_name(denial.reason), reason_explain(denial.reason));
    conn_enter(conn, CONN_SNIFFING);
    conn_linger(conn);
}

/* Step 3: the target becomes the destination. */

static void redirect(struct proxy_client *client, const struct addr *address)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct conn *conn = client->conn;
    conn->destination.addr = *address;
    conn->addressed_proxy = true;
    conn->single_request = client->connect_size == 0;
    if (client->connect_size && (socket_skip(&conn->client, client->connect_size) < 0 ||
                                 socket_write(&conn->client, established, strlen(established)) !=
                                     (ssize_t)strlen(established))) {
        conn_close(conn, REASON_NONE, strerror(ECONNRESET));
        return;
    }
    client->on_done(conn, client->target.name);
}

/* As if the sandbox had looked the name up. Returns false if it would have got no address. */
static bool take_answer(struct proxy_client *client, const struct answer *answer)
{
    struct sandbox *sandbox = client->conn->sandbox;
    const char *name = client->target.name;
    for (size_t i = 0; i < answer->addresses.count; i++) {
        struct addr address = answer->addresses.items[i];
        if (answer->reserved
                ? dns_service_reserve(sandbox, name, &address) == 0
                : policy_permits_answer(sandbox->policy, name, &address, *sandbox->own) &&
                      dns_service_give(sandbox, name, &address) == 0) {
            redirect(client, &address);
            return true;
        }
    }
    return false;
}

static void on_target_resolved(struct lookup *lookup, const struct answer *answer);

static void resolve_target(struct proxy_client *client)
{
    const char *name = client->target.name;
    while (client->family_count < COUNT_OF(families)) {
        int family = families[client->family_count++];
        struct answer answer;
        if (resolver_cached(client->conn->sandbox, name, family, &answer)) {
            if (take_answer(client, &answer))
                return;
        } else if (resolver_lookup(&client->lookup, client->conn->sandbox, name, family,
                                   on_target_resolved) == 0) {
            return;
        }
    }
    refuse(client, (struct verdict){.reason = REASON_RESOLVE_FAILED},
           "it has no address that a rule permits");
}

static void on_target_resolved(struct lookup *lookup, const struct answer *answer)
{
    struct proxy_client *client = CONTAINER_OF(lookup, struct proxy_client, lookup);
    if (!take_answer(client, answer))
        resolve_target(client);
}

/* What a tunnel will carry is not known yet, so any protocol that has a rule will do for now. */
static struct verdict judge_target(const struct policy *policy, const struct authority *target)
{
    static const enum protocol protocols[] = {PROTOCOL_TCP, PROTOCOL_HTTP, PROTOCOL_TLS};
    struct verdict verdict = {0};
    for (size_t i = 0; !verdict.allow && i < COUNT_OF(protocols); i++)
        verdict = policy_judge_name(policy, target->name, target->port, protocols[i], false);
    return verdict;
}

static void follow_target(struct proxy_client *client)
{
    struct conn *conn = client->conn;
    const struct authority *target = &client->target;
    conn->destination = (struct endpoint){target->address, target->port};
    if (target->port == DNS_PORT) {
        refuse(client, (struct verdict){.reason = REASON_METHOD_NOT_ALLOWED},
               "DNS is never tunnelled, since its questions are judged");
        return;
    }
    if (!target->name[0]) {
        redirect(client, &target->address);
        return;
    }
    struct verdict verdict = judge_target(conn->sandbox->policy, target);
    struct addr address = reserved_internal(AF_INET);
    client->lookup = (struct lookup){.owner = conn->owner};
    if (strcmp(target->name, INTERNAL_HOST) == 0 ||
        (policy_asks_about(conn->sandbox->policy, target->name, target->port) &&
         dns_service_reserve(conn->sandbox, target->name, &address) == 0))
        redirect(client, &address);
    else if (verdict.allow)
        resolve_target(client);
    else
        refuse(client, verdict, NULL);
}

/* Step 2: whether the client speaks to a proxy. If not, dial.c keeps it from reaching one. */

static void on_silence(struct timeout *timeout)
{
    struct conn *conn = CONTAINER_OF(timeout, struct conn, timeout);
    stop_reading(conn);
    conn->proxy_client->on_done(conn, "");
}

static void on_client_ready(struct watch *watch)
{
    struct conn *conn = CONTAINER_OF(watch, struct conn, client);
    struct proxy_client *client = conn->proxy_client;
    const uint8_t *data;
    ssize_t size = socket_peek(watch, &data, HEAD_MAX_BYTES);
    if (size == -EAGAIN)
        return;
    enum wire_status status = WIRE_INVALID;
    if (size > 0)
        status = proxy_read_request(&client->target, &client->connect_size, data, (size_t)size);
    if (status == WIRE_MORE && (size_t)size < HEAD_MAX_BYTES && !watch->hung_up) {
        if (!client->spoke)
            timeout_start(&conn->timeout, CONN_NAME_TIMEOUT_MS, on_silence);
        client->spoke = true;
        socket_delay_ack(watch->fd, false);
        return;
    }
    stop_reading(conn);
    if (status == WIRE_DONE)
        follow_target(client);
    else
        client->on_done(conn, "");
}

/* Step 1: where the proxies are, in both families, so that proxy_is_at() knows. */

static const struct proxy_server *server_at(size_t pair)
{
    return proxy_server((enum proxy_use)(pair / COUNT_OF(families)));
}

static void on_proxy_resolved(struct lookup *lookup, const struct answer *answer);

static void locate_proxies(struct proxy_client *client)
{
    struct conn *conn = client->conn;
    while (client->located_count < PROXY_USES * COUNT_OF(families)) {
        size_t pair = client->located_count++;
        if (server_at(pair) && !proxy_locate(server_at(pair), families[pair % COUNT_OF(families)],
                                             conn->sandbox, &client->lookup, on_proxy_resolved))
            return;
    }
    timeout_start(&conn->timeout, GRACE_MS, on_silence);
    conn->client.on_ready = on_client_ready;
    on_client_ready(&conn->client);
}

static void on_proxy_resolved(struct lookup *lookup, const struct answer *answer)
{
    struct proxy_client *client = CONTAINER_OF(lookup, struct proxy_client, lookup);
    size_t pair = client->located_count - 1;
    proxy_take_answer(server_at(pair), families[pair % COUNT_OF(families)], answer);
    locate_proxies(client);
}

void proxy_client_start(struct conn *conn, void (*on_done)(struct conn *conn, const char *host))
{
    struct proxy_client *client = conn->proxy_client = calloc(1, sizeof *client);
    if (!client) {
        conn_close(conn, REASON_NONE, strerror(ENOMEM));
        return;
    }
    client->conn = conn;
    client->on_done = on_done;
    locate_proxies(client);
}
