/*
 * Serves /healthz and /metrics. Anyone may reach this port, a pod's workload too, so it is served
 * by the worker, takes a few short requests at a time, and tells nothing about the policy.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "sys/loop.h"
#include "sys/sockets.h"
#include "wire/http1.h"
#include "worker/sandboxes.h"
#include "worker/tcp/listen.h"
#include "worker/tcp/memory_account.h"
#include "worker/worker.h"

enum {
    CLIENTS_MAX = 16,
    CLIENT_TIMEOUT_MS = 5000,
    PAUSE_MS = 10
};

struct client {
    struct watch watch;
    struct timeout timeout;
    struct http1_parser parser;
    struct http_message request;
    struct buf out;
};

static struct watch listener;
static struct timeout pause_timeout;
static struct client clients[CLIENTS_MAX];
static size_t next_client;
static time_t started;

static void drop(struct client *client)
{
    watch_close(&client->watch);
    timeout_stop(&client->timeout);
    http_message_free(&client->request);
    buf_free(&client->out);
}

static void write_gauge(struct buf *out, const char *name, const char *help, size_t value)
{
    buf_printf(out, "# HELP postern_%s %s\n# TYPE postern_%s gauge\npostern_%s %zu\n", name, help,
               name, name, value);
}

static size_t count_closed(void)
{
    size_t count = 0;
    for (const struct sandbox *sandbox = NULL; (sandbox = sandboxes_next(sandbox));)
        count += policy_mode(sandbox->policy) == POLICY_CLOSED;
    return count;
}

static unsigned write_page(struct buf *body, const char *path)
{
    if (strcmp(path, "/healthz") == 0) {
        buf_append_text(body, audit_health() ? "the audit log cannot be written\n" : "ok\n");
        return audit_health() ? 503 : 200;
    }
    if (strcmp(path, "/metrics") != 0)
        return 404;
    struct tcp_totals totals = tcp_totals();
    write_gauge(body, "sandboxes", "Sandboxes that are served.", totals.sandboxes);
    write_gauge(body, "sandboxes_killed", "Sandboxes that are killed or closed.", count_closed());
    write_gauge(body, "worker_start_time_seconds", "When the worker started.", (size_t)started);
    write_gauge(body, "connections", "Live connections.", totals.connections);
    write_gauge(body, "connections_max", "Connections that the descriptor limit allows.",
                totals.capacity);
    write_gauge(body, "held_bytes", "Memory that connections hold.", memory_account_total());
    write_gauge(body, "audit_writable", "Whether the audit log can be written.", !audit_health());
    audit_write_metrics(body);
    return 200;
}

static void answer(struct client *client)
{
    const struct http_head *request = &client->request.head;
    bool head_only = strcmp(request->method, "HEAD") == 0;
    struct buf body = {0};
    struct http_head head = {.status = 405, .has_length = true};
    char *path = http_path(request);
    if (path && (head_only || strcmp(request->method, "GET") == 0))
        head.status = write_page(&body, path);
    head.length = buf_size(&body);
    buf_append_text(&head.phrase, head.status == 200 ? "OK" : "");
    http_fields_add(&head.fields, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    http1_write_head(&client->out, &head, false, true);
    if (!head_only)
        http1_write_body(&client->out, buf_data(&body), buf_size(&body), false);
    client->out.failed |= body.failed;
    http_head_free(&head);
    buf_free(&body);
    free(path);
}

static void on_client(struct watch *watch)
{
    struct client *client = CONTAINER_OF(watch, struct client, watch);
    while (!client->request.head_received) {
        const uint8_t *data;
        size_t used;
        ssize_t size = socket_read(watch, &data);
        if (size == -EAGAIN)
            return;
        if (size <= 0 || http1_parse(&client->parser, data, (size_t)size, &used) == WIRE_INVALID) {
            drop(client);
            return;
        }
        if (client->request.head_received)
            answer(client);
    }
    if (socket_flush(watch, &client->out) < 0 || buf_size(&client->out) == 0)
        drop(client);
}

static void on_client_timeout(struct timeout *timeout)
{
    drop(CONTAINER_OF(timeout, struct client, timeout));
}

static void on_listener(struct watch *watch);

static void on_pause_over(struct timeout *timeout)
{
    (void)timeout;
    on_listener(&listener);
}

/* A newcomer takes the oldest place, so that idle clients cannot keep a probe out. */
static void on_listener(struct watch *watch)
{
    if (timeout_active(&pause_timeout))
        return;
    for (int accepts = 0; accepts < CLIENTS_MAX / 2; accepts++) {
        int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno == EAGAIN)
            return;
        if (fd < 0)
            break;
        struct client *client = &clients[next_client++ % CLIENTS_MAX];
        drop(client);
        http1_parser_start(&client->parser, HTTP_REQUEST, &client->request);
        if (watch_start(&client->watch, fd, on_client) == 0)
            timeout_start(&client->timeout, CLIENT_TIMEOUT_MS, on_client_timeout);
    }
    timeout_start(&pause_timeout, PAUSE_MS, on_pause_over);
}

int metrics_open(int fd)
{
    started = time(NULL);
    return watch_start(&listener, fd, on_listener);
}

void metrics_close(void)
{
    for (size_t i = 0; i < CLIENTS_MAX; i++)
        drop(&clients[i]);
    watch_close(&listener);
    timeout_stop(&pause_timeout);
}
