#include "cli/client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/client/survey.h"
#include "cli/common/print.h"
#include "ipc/cap_check.h"
#include "ipc/control_socket.h"
#include "sys/log.h"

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
    int error = survey_choose(state_dir, sandbox, &dir);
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

/* Whether it succeeds is for the instance to see, and to say. */
static int prove(int fd, struct message *reply, int timeout_ms)
{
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
    if (!error)
        error = channel_receive(fd, reply, timeout_ms);
    if (!error && reply->fd_count && json_is_true(json_object_get(reply->body, "prove")))
        error = prove(fd, reply, timeout_ms);
    return error;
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
    message_free(&reply);
    return leaks ? EXIT_FAILURE : EXIT_SUCCESS;
}
