/*
 * Only root and the supervisor's own user connect at all, but a workload may be either. So whatever
 * is more than a report is for operators: clients outside every sandbox with cap_check_passed().
 * Nothing in a request has any effect before that is settled, and no client is waited for.
 */
#include "supervisor/control/control_server.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/channel.h"
#include "ipc/control_socket.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/handover.h"
#include "sys/log.h"

enum {
    UNJUDGED_MAX = 64, /* a further one ends the oldest */
    PUBLIC_MAX = 256,  /* public requests that are not yet answered; a further one is refused */
    REPLY_TIMEOUT_MS = 10000,
    REFUSAL_RECORD_MS = 1000,
};

struct client {
    struct list link; /* while it is unjudged */
    struct channel channel;
    struct timeout timeout;
    int cap_check; /* -1 until it is asked for */
    bool is_public;
    struct control_request request;
};

static struct {
    struct supervisor *supervisor;
    const struct control_hooks *hooks;
    struct watch control, beacon;
    struct task accept;
    bool started;
    struct stat file;       /* the socket, as it was bound */
    struct state_dir spare; /* holds the socket once the state directory has lost it */
    struct list unjudged;   /* oldest first */
    size_t client_count, public_count;
    uint64_t next_refusal_record_ms;
} server = {.unjudged = {&server.unjudged, &server.unjudged}};

static void client_free(struct client *client)
{
    server.public_count -= client->is_public;
    server.client_count--;
    list_remove(&client->link);
    channel_close(&client->channel);
    timeout_stop(&client->timeout);
    if (client->cap_check >= 0)
        close(client->cap_check);
    message_free(&client->request.message);
    json_decref(client->request.report);
    buf_free(&client->request.payload);
    free(client);
}

static void on_client_end(struct channel *channel)
{
    client_free(CONTAINER_OF(channel, struct client, channel));
}

static void on_reply_unread(struct timeout *timeout)
{
    client_free(CONTAINER_OF(timeout, struct client, timeout));
}

void control_reply_with(struct control_request *request, json_t *body, const struct buf *payload)
{
    struct client *client = CONTAINER_OF(request, struct client, request);
    int error =
        channel_post(&client->channel, &(struct message){.body = body, .payload = *payload});
    json_decref(body);
    if (!error && channel_flush(&client->channel, 0) == -ETIMEDOUT)
        timeout_start(&client->timeout, REPLY_TIMEOUT_MS, on_reply_unread);
    else
        client_free(client);
}

void control_reply(struct control_request *request, json_t *body)
{
    control_reply_with(request, body, &(struct buf){0});
}

void control_refuse(struct control_request *request, const char *mark, const char *format, ...)
{
    char *cause;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&cause, format, arguments) < 0)
        cause = NULL;
    va_end(arguments);
    json_t *body = json_pack("{so}", "refusal", message_string(cause ? cause : "out of memory"));
    free(cause);
    if (mark)
        json_object_set_new(body, mark, json_true());
    control_reply(request, body);
}

static const struct sandbox_entry *sandbox_of(const struct client *client)
{
    sandbox_each (sandbox, server.supervisor)
        if (sandbox->attachment->contains &&
            sandbox->attachment->contains(sandbox, client->channel.watch.fd, client->request.peer))
            return sandbox;
    return NULL;
}

/* A run needs no privilege. Its user is known by its network, in which no run's command is. */
static bool is_operator(const struct client *client)
{
    if (server.supervisor->config.shares_user &&
        control_same_network(client->channel.watch.fd, server.control.fd))
        return true;
    return client->cap_check >= 0 && cap_check_passed(client->cap_check);
}

static int ask_for_proof(struct client *client)
{
    client->cap_check = cap_check_open();
    if (client->cap_check < 0)
        return client->cap_check;
    struct message question = {
        .body = json_pack("{sb ss}", "prove", true, "refusal", "this needs a newer postern"),
        .fds = {client->cap_check},
        .fd_count = 1};
    int error = channel_send(client->channel.watch.fd, &question, 0);
    json_decref(question.body);
    return error;
}

static void refuse_client(struct control_request *request, const struct sandbox_entry *inside)
{
    if (loop_now_ms() >= server.next_refusal_record_ms) {
        server.next_refusal_record_ms = loop_now_ms() + REFUSAL_RECORD_MS;
        supervisor_record(server.supervisor, AUDIT_TAMPER, inside,
                          control_actor(request, "control-refused"));
    }
    if (inside)
        control_refuse(request, NULL, "this process is in the sandbox %s, and so cannot control it",
                       inside->name);
    else
        control_refuse(request, NULL,
                       "this needs CAP_NET_ADMIN over postern's network namespace: "
                       "use sudo, or run it in postern's container");
}

static void dispatch(struct control_request *request, const struct control_op *op)
{
    const char *name = op && op->selects_sandbox ? message_text(&request->message, "sandbox") : "";
    if (!op)
        control_refuse(request, NULL,
                       "the running postern " POSTERN_VERSION " does not know this request");
    else if (op->is_public && server.public_count > PUBLIC_MAX)
        control_refuse(request, NULL, "too many requests are waiting; try again");
    else if (*name && !(request->sandbox = sandbox_table_find(server.supervisor, name)))
        control_refuse(request, "unknown",
                       "there is no sandbox named %s; `postern status` lists them", name);
    else
        op->handle(request);
}

static bool has_left(int fd)
{
    return poll(&(struct pollfd){.fd = fd}, 1, 0) > 0;
}

/* A client's first message is its request. A second only says that it has tried the check. */
static bool on_client_message(struct channel *channel, struct message *message)
{
    struct client *client = CONTAINER_OF(channel, struct client, channel);
    struct control_request *request = &client->request;
    bool first = client->cap_check < 0;
    if (first)
        request->message = *message;
    else
        message_free(message);
    const struct control_op *op = control_find_op(&request->message);
    /* One that gave up has reported a failure, which must stay true. */
    if (server.supervisor->stopping ||
        (has_left(channel->watch.fd) && !(op && op->outlives_client))) {
        client_free(client);
        return false;
    }
    client->is_public = op && op->is_public;
    server.public_count += client->is_public;
    const struct sandbox_entry *inside = client->is_public ? NULL : sandbox_of(client);
    bool allowed = client->is_public || (!inside && is_operator(client));
    if (!allowed && !inside && first) {
        if (ask_for_proof(client))
            client_free(client);
        return false;
    }
    channel->on_message = NULL;
    list_remove(&client->link);
    if (allowed)
        dispatch(request, op);
    else
        refuse_client(request, inside);
    return false;
}

/* Returns whether the client was still there, or a negative errno. */
static int accept_client(void)
{
    struct ucred peer;
    int fd = control_accept(server.control.fd, &peer);
    if (fd < 0)
        return fd == -EACCES ? false : fd;
    bool present = !has_left(fd);
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(fd);
        return -ENOMEM;
    }
    *client =
        (struct client){.channel = {on_client_message, on_client_end, .refuses_payloads = true},
                        .cap_check = -1,
                        .request = {server.supervisor, server.hooks, .peer = peer}};
    list_append(&server.unjudged, &client->link);
    server.client_count++;
    if (channel_open(&client->channel, fd))
        client_free(client);
    else
        channel_pump(&client->channel);
    size_t count = 0;
    list_each (node, &server.unjudged)
        count++;
    if (count > UNJUDGED_MAX)
        client_free(CONTAINER_OF(server.unjudged.next, struct client, link));
    return present;
}

void control_server_catch_up(void)
{
    list_each (node, &server.unjudged)
        channel_pump(&CONTAINER_OF(node, struct client, link)->channel);
    for (int i = 0; i <= SOMAXCONN && accept_client() >= 0;)
        i++;
}

static const struct state_dir *socket_dir(void)
{
    return server.spare.path ? &server.spare : &server.supervisor->state_dir;
}

const char *control_server_dir(void)
{
    return socket_dir()->path;
}

static int stat_socket(struct stat *file)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/" STATE_CONTROL_NAME, socket_dir()->path);
    return lstat(path, file);
}

static void on_listener(struct watch *watch);

/* Never to the old place: once that was removed, a workload may have made it anew. */
static void move_socket(void)
{
    struct state_dir spare;
    struct watch moved;
    if (state_dir_open_temporary(&spare))
        return;
    int fd = control_listen(spare.fd);
    if (fd < 0 || watch_start(&moved, fd, on_listener)) {
        state_dir_close(&spare);
        return;
    }
    watch_close(&server.control);
    watch_move(&server.control, &moved, on_listener);
    state_dir_close(&server.spare);
    server.spare = spare;
    (void)stat_socket(&server.file);
}

static int answer_beacon(void)
{
    int fd = control_accept(server.beacon.fd, &(struct ucred){0});
    if (fd < 0)
        return fd;
    struct stat file;
    if (stat_socket(&file) || file.st_dev != server.file.st_dev ||
        file.st_ino != server.file.st_ino)
        move_socket();
    json_t *body = json_pack("{so}", "state_dir", message_string(control_server_dir()));
    int error = channel_send(fd, &(struct message){.body = body}, 0);
    json_decref(body);
    close(fd);
    return error;
}

/*
 * One live client in a turn, which gives an operator time for the check during a flood. Those who
 * came while postern was stopped have mostly left, and a kill may wait behind them.
 */
static void on_accept(struct task *task)
{
    int result = 0;
    for (int i = 0; i <= SOMAXCONN && result == 0; i++)
        result = accept_client();
    if (answer_beacon() != -EAGAIN || result != -EAGAIN)
        task_post(task, on_accept);
}

static void on_listener(struct watch *watch)
{
    (void)watch;
    if (server.started)
        task_post(&server.accept, on_accept);
}

int control_server_open(struct supervisor *supervisor, const struct control_hooks *hooks)
{
    server.supervisor = supervisor;
    server.hooks = hooks;
    int fd = handover_take("control");
    fd = fd < 0 ? control_listen(supervisor->state_dir.fd) : fd;
    int error = fd < 0 ? fd : watch_start(&server.control, fd, on_listener);
    if (!error && (fd = handover_take("beacon")) < 0)
        fd = beacon_listen();
    if (!error)
        error = fd < 0 ? fd : watch_start(&server.beacon, fd, on_listener);
    (void)stat_socket(&server.file);
    errno = -error;
    return error ? cannot("open the control socket in %s", supervisor->state_dir.path) : 0;
}

void control_server_start(void)
{
    server.started = true;
    task_post(&server.accept, on_accept);
}

size_t control_server_pause(void)
{
    server.started = false;
    task_cancel(&server.accept);
    return server.client_count;
}

int control_server_hand_over(json_t *state, const struct control_request *request)
{
    const struct client *client = CONTAINER_OF(request, struct client, request);
    handover_put(state, "control", server.control.fd);
    handover_put(state, "beacon", server.beacon.fd);
    handover_put(state, "client", client->channel.watch.fd);
    return server.spare.path ? -ENOENT : 0;
}

void control_server_close(void)
{
    if (server.control.on_ready)
        unlinkat(socket_dir()->fd, STATE_CONTROL_NAME, 0);
    task_cancel(&server.accept);
    watch_close(&server.beacon);
    watch_close(&server.control);
    state_dir_close(&server.spare);
}
