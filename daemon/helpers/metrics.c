/*
 * Serves /healthz and /metrics. Anyone may reach this port, a pod's workload too, so this process
 * holds nothing but the page that the supervisor keeps sending it, and takes a few short requests
 * at a time. A page is a line that says what is wrong, which may be empty, and then the metrics.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "helpers/helpers.h"
#include "sys/log.h"
#include "sys/loop.h"
#include "sys/privilege.h"
#include "sys/sockets.h"
#include "wire/http1.h"

enum {
    CLIENTS_MAX = 16,
    CLIENT_TIMEOUT_MS = 5000,
    PAUSE_MS = 10,
    STALE_MS = 5000,
};

struct client {
    struct watch watch;
    struct timeout timeout;
    struct http1_parser parser;
    struct http_message request;
    struct buf out;
};

static struct watch listener, supervisor;
static int listener_fd;
static struct timeout pause_timeout;
static struct client clients[CLIENTS_MAX];
static size_t next_client;
static char page[128 * KIB];
static uint64_t page_ms; /* when it came */

static void drop(struct client *client)
{
    watch_close(&client->watch);
    timeout_stop(&client->timeout);
    http_message_free(&client->request);
    buf_free(&client->out);
}

static unsigned write_page(struct buf *body, const char *path)
{
    size_t trouble = strcspn(page, "\n");
    bool is_stale = loop_awake_ms() - page_ms > STALE_MS;
    if (strcmp(path, "/healthz") != 0 && strcmp(path, "/metrics") != 0)
        return 404;
    if (is_stale)
        buf_append_text(body, "the supervisor does not answer\n");
    else if (strcmp(path, "/healthz") == 0)
        buf_printf(body, "%.*s\n", trouble ? (int)trouble : 2, trouble ? page : "ok");
    else
        buf_append_text(body, page + trouble + 1);
    return is_stale || (trouble && strcmp(path, "/healthz") == 0) ? 503 : 200;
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

/* Each page is answered, to show that this process lives. Clients wait for the first. */
static void on_page(struct watch *watch)
{
    ssize_t size;
    while ((size = recv(watch->fd, page, sizeof page - 1, MSG_DONTWAIT)) > 0) {
        page[size] = '\0';
        page_ms = loop_awake_ms();
        send(watch->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    if (size == 0 ||
        (page_ms && !listener.on_ready && watch_start(&listener, listener_fd, on_listener)))
        loop_stop();
}

int metrics_main(const struct spawn *spawn)
{
    static uv_loop_t uv;
    if (privilege_confine(spawn))
        return -EPERM;
    if ((errno = -syscalls_init_loop(&uv)) || (errno = -loop_open(&uv)))
        return cannot("make the loop for --metrics");
    if (privilege_filter(spawn->role))
        return -EPERM;
    listener_fd = spawn->fds[1];
    int error = watch_start(&supervisor, spawn->fds[0], on_page);
    return error ? error : loop_run(&uv);
}
