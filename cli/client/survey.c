#include "cli/client/survey.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/text.h"
#include "cli/client/client.h"
#include "cli/client/discover.h"
#include "cli/client/process.h"
#include "cli/common/json.h"
#include "ipc/control_socket.h"
#include "sys/log.h"
#include "sys/state_dir.h"

enum {
    DEFAULT_TIMEOUT_MS = 12000, /* an instance gives up on its worker after 10 s */
    REST_MS = 5000
};

struct search {
    struct discovery discovery;
    struct survey *survey;
};

static uint64_t now_ms(void)
{
    return uv_hrtime() / 1000000;
}

static void fail(struct answer *answer, int error, const char *what, const char *cause)
{
    struct buf *trouble = &answer->trouble;
    answer->error = error;
    buf_append_text(trouble, "the instance");
    if (buf_size(&answer->dir)) {
        buf_append_text(trouble, " in ");
        text_escape(trouble, buf_data(&answer->dir), buf_size(&answer->dir));
    }
    if (answer->peer.pid)
        buf_printf(trouble, " (pid %d)", answer->peer.pid);
    buf_printf(trouble, " %s", what);
    text_escape(trouble, cause, strlen(cause));
}

static void note_unknown(struct answer *answer, const char *refusal)
{
    answer->error = -ENOENT;
    text_escape(&answer->trouble, refusal, strlen(refusal));
}

/* Its worker may be running, so a kill of everything ends that from here. */
static void leave_stopped(struct answer *answer, const struct message *request)
{
    bool queued = buf_size(&answer->dir) && strcmp(message_text(request, "op"), "kill") == 0 &&
                  channel_send(answer->fd, request, 0) == 0;
    if (queued && !*message_text(request, "sandbox"))
        process_kill_worker(answer->peer.pid);
    fail(answer, -ETIMEDOUT, "is stopped",
         queued ? ", and cannot confirm the kill, which waits for it" : "; continue it first");
}

static int connect_to_peer(struct answer *answer)
{
    if (answer->fd >= 0)
        close(answer->fd);
    answer->fd = control_connect(AT_FDCWD, buf_text(&answer->dir));
    return answer->fd >= 0 && control_peer(answer->fd).pid == answer->peer.pid ? 0 : -ESRCH;
}

/* Exchanges the beacon's connection for the control socket's, perhaps among other mounts. */
static int follow_beacon(struct answer *answer, int timeout_ms)
{
    struct message where;
    int error = channel_receive(answer->fd, &where, timeout_ms);
    if (error)
        return error;
    buf_append_text(&answer->dir, message_text(&where, "state_dir"));
    error = connect_to_peer(answer);
    if (error) {
        buf_clear(&answer->dir);
        buf_printf(&answer->dir, "/proc/%d/root%s", answer->peer.pid,
                   message_text(&where, "state_dir"));
        error = connect_to_peer(answer);
    }
    message_free(&where);
    return error;
}

static void exchange(struct answer *answer, struct message *request)
{
    int timeout_ms = answer->survey->timeout_ms ? answer->survey->timeout_ms : DEFAULT_TIMEOUT_MS;
    if (process_is_stopped(answer->peer.pid)) {
        leave_stopped(answer, request);
        return;
    }
    int error = buf_size(&answer->dir) ? 0 : follow_beacon(answer, timeout_ms);
    if (!error)
        error = client_converse(answer->fd, request, &answer->reply, timeout_ms);
    const char *refusal = message_text(&answer->reply, "refusal");
    if (error && error != -ETIMEDOUT && process_ends_soon(answer->peer.pid))
        fail(answer, -ENOENT, "has ended", "");
    else if (error == -ESRCH)
        fail(answer, -EIO, "has a control socket that cannot be reached from here", "");
    else if (error)
        fail(answer, error == -ENOENT ? -EIO : error, "did not answer: ", strerror(-error));
    else if (json_is_true(json_object_get(answer->reply.body, "unknown")))
        note_unknown(answer, refusal);
    else if (*refusal)
        fail(answer, -EPERM, "refused: ", refusal);
}

static void ask(void *argument)
{
    struct answer *answer = argument;
    struct survey *survey = answer->survey;
    struct message request = {.body = json_deep_copy(survey->request)};
    exchange(answer, &request);
    message_free(&request);
    if (answer->fd >= 0)
        close(answer->fd);
    uv_mutex_lock(&survey->lock);
    if (survey->on_answer)
        survey->on_answer(answer);
    uv_mutex_unlock(&survey->lock);
}

static struct answer *add(struct survey *survey, const char *dir, struct stat identity,
                          struct ucred peer)
{
    struct answer *answer = malloc(sizeof *answer);
    if (!answer) {
        log_msg("out of memory");
        exit(EXIT_FAILURE);
    }
    *answer =
        (struct answer){.survey = survey, .identity = identity, .peer = peer, .asked_ms = now_ms()};
    buf_append_text(&answer->dir, dir);
    *(survey->last ? &survey->last->next : &survey->answers) = answer;
    survey->last = answer;
    survey->count++;
    return answer;
}

static void start(struct answer *answer, int fd)
{
    answer->fd = fd;
    answer->has_thread = uv_thread_create(&answer->thread, ask, answer) == 0;
    if (!answer->has_thread)
        ask(answer);
}

static const struct answer *find_dir(const struct survey *survey, const struct stat *dir)
{
    survey_each (answer, survey)
        if (answer->identity.st_dev == dir->st_dev && answer->identity.st_ino == dir->st_ino)
            return answer;
    return NULL;
}

/* Each connection would stay in its queue, which must have room for a kill. */
static bool rests(struct survey *survey, const char *dir, const struct stat *identity)
{
    const struct answer *last = survey->earlier ? find_dir(survey->earlier, identity) : NULL;
    if (!last || last->error != -ETIMEDOUT ||
        (now_ms() - last->asked_ms > REST_MS && !process_is_stopped(last->peer.pid)))
        return false;
    struct answer *answer = add(survey, dir, *identity, last->peer);
    answer->asked_ms = last->asked_ms;
    fail(answer, -ETIMEDOUT, "does not answer", "");
    return true;
}

static void on_dir(struct discovery *discovery, const char *dir, uid_t uid)
{
    struct survey *survey = CONTAINER_OF(discovery, struct search, discovery)->survey;
    struct stat identity = {0};
    if (stat(dir, &identity) == 0 && (find_dir(survey, &identity) || rests(survey, dir, &identity)))
        return;
    int fd = control_connect(AT_FDCWD, dir);
    if (fd == -ESRCH || ((fd == -EACCES || fd == -ENOTDIR) && !survey->state_dir))
        return;
    if (fd < 0) {
        fail(add(survey, dir, identity, (struct ucred){.uid = uid}), -EIO,
             "cannot be reached: ", strerror(-fd));
        return;
    }
    struct ucred peer = control_peer(fd);
    if (uid == ANY_UID || uid == peer.uid)
        start(add(survey, dir, identity, peer), fd);
    else
        close(fd);
}

/* One without a pid is in another container, such as the workload's in a pod. */
static void on_beacon(struct discovery *discovery, int fd)
{
    struct survey *survey = CONTAINER_OF(discovery, struct search, discovery)->survey;
    struct ucred peer = control_peer(fd);
    bool skipped = !peer.pid;
    survey_each (answer, survey)
        skipped |= answer->peer.pid == peer.pid;
    bool ours = geteuid() == 0 || peer.uid == geteuid();
    survey->foreign += !skipped && !ours;
    if (!skipped && ours)
        start(add(survey, "", (struct stat){0}, peer), fd);
    else
        close(fd);
}

void survey_run(struct survey *survey)
{
    struct search search = {{on_dir, on_beacon}, survey};
    uv_mutex_init(&survey->lock);
    if (survey->state_dir)
        on_dir(&search.discovery, survey->state_dir, ANY_UID);
    else
        discover(&search.discovery);
    survey_each (answer, survey)
        if (answer->has_thread)
            uv_thread_join(&answer->thread);
    uv_mutex_destroy(&survey->lock);
}

void survey_free(struct survey *survey)
{
    for (struct answer *answer; (answer = survey->answers);) {
        survey->answers = answer->next;
        buf_free(&answer->dir);
        buf_free(&answer->trouble);
        message_free(&answer->reply);
        free(answer);
    }
    json_decref(survey->request);
}

void survey_say_foreign(const struct survey *survey)
{
    if (survey->foreign)
        log_msg("warning: instances of other users are left out: %zu; use sudo for those",
                survey->foreign);
}

bool survey_check(const struct survey *survey)
{
    size_t answered = 0, failed = 0;
    struct answer *unknown = NULL;
    survey_each (answer, survey) {
        answered += !answer->error;
        if (answer->error == -ENOENT) {
            unknown = answer;
        } else if (answer->error) {
            failed++;
            log_msg("%s", buf_text(&answer->trouble));
        }
    }
    if (!answered && !failed && unknown)
        log_msg("%s", buf_text(&unknown->trouble));
    if (!survey->count)
        client_say_absent(survey->state_dir, NULL);
    survey_say_foreign(survey);
    return answered && !failed;
}

bool answer_has_sandbox(const struct answer *answer, const char *name)
{
    return field_find_named(answer->reply.body, "sandboxes", name);
}
