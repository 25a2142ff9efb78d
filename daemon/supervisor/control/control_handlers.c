#include "supervisor/control/control_handlers.h"

#include <errno.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sys/files.h"

enum {
    CLIENT_TIMEOUT_MS = 2000
};

void requests_send(int fd, struct message *reply)
{
    channel_send(fd, reply, CLIENT_TIMEOUT_MS);
    message_free(reply);
    close(fd);
}

void requests_reply(int fd, json_t *body)
{
    requests_send(fd, &(struct message){.body = body});
}

void requests_refuse(int fd, const char *format, ...)
{
    char cause[4 * KIB];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    requests_reply(fd, json_pack("{so}", "refusal", message_string(cause)));
}

void requests_refuse_unknown(int fd, json_t *cause)
{
    requests_reply(fd, json_pack("{so sb}", "refusal", cause, "unknown", true));
}

void requests_refuse_invalid(int fd, struct buf *cause)
{
    const char *text = buf_size(cause) ? buf_text(cause) : "out of memory";
    requests_reply(fd, json_pack("{so sb}", "refusal", message_string(text), "invalid", true));
    buf_free(cause);
}

/* Who logged in, which sudo does not change. */
static json_t *describe_login(pid_t pid)
{
    char path[64];
    struct buf text = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/loginuid", pid);
    unsigned long uid = file_read(path, KIB, &text) || !buf_size(&text)
                            ? UINT32_MAX
                            : strtoul(buf_text(&text), NULL, 10);
    buf_free(&text);
    return uid < UINT32_MAX ? json_integer((json_int_t)uid) : NULL;
}

json_t *requests_actor(const struct ucred *peer, const char *action)
{
    const struct passwd *user = getpwuid(peer->uid);
    return json_pack("{ss sI so* si so*}", "action", action, "uid", (json_int_t)peer->uid, "user",
                     user ? message_string(user->pw_name) : NULL, "pid", peer->pid, "loginuid",
                     describe_login(peer->pid));
}

int requests_sandbox(struct supervisor *supervisor, const struct request *request,
                     struct supervised **sandbox)
{
    const char *name = message_text(request->message, "sandbox");
    *sandbox = *name ? supervised_named(supervisor, name) : NULL;
    if (*sandbox || !*name)
        return 0;
    requests_refuse_unknown(
        request->fd,
        json_sprintf("there is no sandbox named %s; `postern status` lists them", name));
    return -ENOENT;
}

/* The daemon answers once its loop has ended and the rules are gone. */
static void answer_down(struct supervisor *supervisor, const struct request *request)
{
    if (!supervisor->config.daemon) {
        requests_refuse(request->fd,
                        "this instance is a `postern run`, which ends with its command");
        return;
    }
    supervisor->down_fd = request->fd;
    supervisor->down_peer = request->peer;
    uv_stop(&supervisor->loop);
}

static void answer_ca(struct supervisor *supervisor, const struct request *request)
{
    const struct buf *pem = supervisor_ca_certificate(supervisor);
    if (buf_size(pem))
        requests_reply(request->fd,
                       json_pack("{ss%}", "certificate", buf_data(pem), buf_size(pem)));
    else
        requests_refuse(request->fd, "this run has no CA, since its policy inspects no host");
}

static const struct {
    const char *op;
    request_handler *answer;
} handlers[] = {
    {"status", status_answer},
    {"ca", answer_ca},
    {"down", answer_down},
    {"approvals", approvals_answer},
    {"decide", decide_answer},
    {"budgets", budgets_answer},
    {"reload", reload_answer},
    {"allow", grants_answer},
    {"kill", kills_answer_kill},
    {"resume", kills_answer_resume},
    {"credential", credential_answer},
};

bool requests_is_public(const struct message *message)
{
    const char *op = message_text(message, "op");
    return strcmp(op, "status") == 0 || strcmp(op, "ca") == 0;
}

void requests_answer(struct supervisor *supervisor, const struct request *request)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (strcmp(handlers[i].op, message_text(request->message, "op")) == 0) {
            handlers[i].answer(supervisor, request);
            return;
        }
    }
    requests_refuse(request->fd,
                    "the running postern " POSTERN_VERSION " does not know this request");
}
