#include "cli/client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/broadcast.h"
#include "cli/common/print.h"
#include "ipc/control_socket.h"
#include "sys/log.h"
#include "sys/state_dir.h"

/* A command for one instance takes the highest. Another user may be a workload, so ranks lowest. */
enum rank {
    RANK_NONE,
    RANK_OTHER_USER,
    RANK_OTHER_DAEMON,
    RANK_OWN,
    RANK_DEFAULT_DAEMON
};

static enum rank rank_of(struct response *response, const char *sandbox)
{
    if (response->error == -ENOENT ||
        (sandbox && !field_find_named(response->reply.body, "sandboxes", sandbox)))
        return RANK_NONE;
    if (strcmp(buf_text(&response->dir), STATE_DIR_DAEMON) == 0)
        return RANK_DEFAULT_DAEMON;
    if (response->peer.uid != geteuid())
        return sandbox ? RANK_OTHER_USER : RANK_NONE;
    bool daemon = strcmp(message_text(&response->reply, "command"), "daemon") == 0;
    return daemon && !sandbox ? RANK_OTHER_DAEMON : RANK_OWN;
}

static int pick(const struct broadcast *broadcast, const char *sandbox, struct buf *dir)
{
    enum rank best = RANK_NONE;
    broadcast_each (response, broadcast)
        best = MAX(best, rank_of(response, sandbox));
    struct buf choices = {0};
    struct response *chosen = NULL;
    size_t count = 0;
    broadcast_each (response, broadcast) {
        if (best == RANK_NONE && response->error)
            log_msg("%s", buf_text(&response->trouble));
        if (best == RANK_NONE || rank_of(response, sandbox) != best)
            continue;
        chosen = response;
        count++;
        buf_append_text(&choices, "\n  --state-dir ");
        text_escape(&choices, buf_data(&response->dir), buf_size(&response->dir));
    }
    if (count > 1)
        log_msg("several instances %s; choose one:%s",
                sandbox ? "have a sandbox of that name" : "are live", buf_text(&choices));
    buf_free(&choices);
    if (count != 1)
        return count ? -ENOTUNIQ : -ESRCH;
    if (chosen->error)
        log_msg("%s", buf_text(&chosen->trouble));
    buf_append(dir, buf_data(&chosen->dir), buf_size(&chosen->dir));
    return chosen->error;
}

static int choose_instance(const char *state_dir, const char *sandbox, struct buf *dir)
{
    int fd = state_dir || sandbox ? -ESRCH : control_connect(AT_FDCWD, STATE_DIR_DAEMON);
    if (fd >= 0)
        close(fd);
    if (state_dir || fd >= 0) {
        buf_append_text(dir, state_dir ? state_dir : STATE_DIR_DAEMON);
        return 0;
    }
    struct broadcast broadcast = {.request = json_pack("{ss}", "op", "status")};
    broadcast_run(&broadcast);
    int error = pick(&broadcast, sandbox, dir);
    broadcast_free(&broadcast);
    return error;
}

int client_connect(const char *state_dir)
{
    int fd = control_connect(AT_FDCWD, state_dir);
    if (fd < 0 && fd != -ESRCH)
        log_msg("cannot reach the control socket in %s: %s", state_dir, strerror(-fd));
    return fd;
}

int client_find(const char *state_dir, const char *sandbox)
{
    struct buf dir = {0};
    int error = choose_instance(state_dir, sandbox, &dir);
    int fd = error ? error : client_connect(buf_text(&dir));
    buf_free(&dir);
    return fd;
}

void client_say_absent(const char *state_dir, const char *sandbox)
{
    if (state_dir)
        log_msg("postern is not running with the state directory %s", state_dir);
    else if (sandbox)
        log_msg("there is no sandbox named %s; `postern status` lists them", sandbox);
    else
        log_msg("postern is not running%s",
                geteuid() ? " as this user; for a daemon, use sudo" : "");
}

/* The instance checks whether the proof succeeded, and says so in its next reply. */
static int prove(int fd, struct message *reply, int timeout_ms)
{
    /* An impostor could pass on the socket that a real instance lent to it. */
    if (control_has_peer(reply->fds[0], control_peer(fd)))
        (void)cap_check_answer(reply->fds[0]);
    message_free(reply);
    struct message done = {.body = json_object()};
    int error = channel_send(fd, &done, timeout_ms);
    message_free(&done);
    return error ? error : channel_receive(fd, reply, timeout_ms);
}

int client_converse(int fd, const struct message *request, struct message *reply, int timeout_ms)
{
    int error = channel_send(fd, request, timeout_ms);
    if (error || (error = channel_receive(fd, reply, timeout_ms)))
        return error;
    return reply->fd_count && field_flag(reply->body, "prove") ? prove(fd, reply, timeout_ms) : 0;
}

int client_send(int fd, struct message *request, struct message *reply)
{
    int error = client_converse(fd, request, reply, CLIENT_PATIENCE_MS);
    message_free(request);
    close(fd);
    if (error) {
        log_msg("the running instance did not answer: %s", strerror(-error));
        return error;
    }
    if (!*message_text(reply, "refusal"))
        return 0;
    struct buf refusal = {0};
    const char *text = message_text(reply, "refusal");
    /* Only an indented line may follow, which cannot pass for another message. */
    for (const char *end; (end = strstr(text, "\n  ")); text = end + 1) {
        append_printable(&refusal, text, (size_t)(end - text));
        buf_append_text(&refusal, "\n");
    }
    append_printable(&refusal, text, strlen(text));
    log_msg("%s", buf_text(&refusal));
    buf_free(&refusal);
    error = json_is_true(json_object_get(reply->body, "invalid")) ? -EINVAL : -EPERM;
    message_free(reply);
    return error;
}

int client_call(int fd, const char *op, struct message *reply)
{
    return client_send(fd, &(struct message){.body = json_pack("{ss}", "op", op)}, reply);
}

int client_request(const char *state_dir, const char *sandbox, json_t *body, struct message *reply)
{
    int fd = client_find(state_dir, sandbox);
    if (fd >= 0)
        return client_send(fd, &(struct message){.body = body}, reply);
    if (fd == -ESRCH)
        client_say_absent(state_dir, sandbox);
    json_decref(body);
    return fd;
}

json_t *client_make_request(const char *op, const char *sandbox)
{
    return json_pack("{ss so*}", "op", op, "sandbox", sandbox ? message_string(sandbox) : NULL);
}

json_t *client_take_report(struct message *reply, json_type type)
{
    const struct buf *text = &reply->payload;
    json_t *report = json_loadb((const char *)buf_data(text), buf_size(text), 0, NULL);
    message_free(reply);
    if (report && json_typeof(report) == type)
        return report;
    json_decref(report);
    log_msg("the worker's report cannot be read");
    return NULL;
}

static size_t say_each(const json_t *reply, const char *key, const char *label)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(reply, key), i, each) {
        struct buf text = {0};
        append_printable(&text, json_string_value(each), json_string_length(each));
        log_msg("%s: %s", label, buf_text(&text));
        buf_free(&text);
    }
    return i;
}

size_t client_report_notes(const json_t *reply)
{
    (void)fflush(stdout);
    say_each(reply, "warnings", "warning");
    return say_each(reply, "leaks", "traffic may still flow");
}

int client_operate(const struct options *options, json_t *body, void (*print)(const json_t *reply))
{
    if (options->sandbox)
        json_object_set_new(body, "sandbox", message_string(options->sandbox));
    struct message reply;
    int error = client_request(options->state_dir, options->sandbox, body, &reply);
    if (error)
        return error == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    (options->json ? print_json : print)(reply.body);
    size_t leaks = client_report_notes(reply.body);
    size_t faults = say_each(reply.body, "faults", "not loaded");
    message_free(&reply);
    if (faults)
        return EXIT_USAGE;
    return leaks ? EXIT_FAILURE : EXIT_SUCCESS;
}
