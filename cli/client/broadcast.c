#include "cli/client/broadcast.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client/client.h"
#include "cli/common/json.h"
#include "ipc/control_socket.h"
#include "ipc/instances.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/loop.h"
#include "sys/state_dir.h"

enum {
    DEFAULT_TIMEOUT_MS = 12000, /* an instance gives up on its worker after 10 s */
    BACKOFF_MS = 5000
};

#define ANY_UID ((uid_t)-1)

/* "" if it cannot be read. */
static const char *read_proc(pid_t pid, const char *file, struct buf *text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, pid, file);
    buf_clear(text);
    return file_read(path, 64 * KIB, text) ? "" : buf_text(text);
}

/* By Ctrl-Z or SIGSTOP. */
static bool process_is_stopped(pid_t pid)
{
    struct buf text = {0};
    bool stopped = strstr(read_proc(pid, "status", &text), "\nState:\tT");
    buf_free(&text);
    return stopped;
}

/* Waits a second for that. */
static bool process_ends_soon(pid_t pid)
{
    int fd = (int)syscall(__NR_pidfd_open, pid, 0);
    if (fd < 0)
        return errno == ESRCH;
    bool ended = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 1000) > 0;
    close(fd);
    return ended;
}

/* The supervisor must be stopped: it then reaps no child, so no pid is used again meanwhile. */
static void process_kill_worker(pid_t supervisor)
{
    struct buf children = {0}, name = {0};
    const char *next = read_proc(supervisor, "children", &children);
    char *end;
    for (pid_t child; (child = (pid_t)strtol(next, &end, 10)) > 0; next = end)
        if (strcmp(read_proc(child, "comm", &name), "postern-worker\n") == 0)
            kill(child, SIGKILL);
    buf_free(&children);
    buf_free(&name);
}

static void fail(struct response *response, int error, const char *what, const char *cause)
{
    struct buf *trouble = &response->trouble;
    response->error = error;
    buf_append_text(trouble, "the instance");
    if (buf_size(&response->dir)) {
        buf_append_text(trouble, " in ");
        text_escape(trouble, buf_data(&response->dir), buf_size(&response->dir));
    }
    if (response->peer.pid)
        buf_printf(trouble, " (pid %d)", response->peer.pid);
    buf_printf(trouble, " %s", what);
    text_escape(trouble, cause, strlen(cause));
}

static void note_unknown(struct response *response, const char *refusal)
{
    response->error = -ENOENT;
    text_escape(&response->trouble, refusal, strlen(refusal));
}

/* A stopped supervisor's worker may still run, so a kill of everything ends it from here. */
static void fail_stopped(struct response *response, const struct message *request)
{
    bool queued = buf_size(&response->dir) && strcmp(message_text(request, "op"), "kill") == 0 &&
                  channel_send(response->fd, request, 0) == 0;
    if (queued && !*message_text(request, "sandbox"))
        process_kill_worker(response->peer.pid);
    fail(response, -ETIMEDOUT, "is stopped",
         queued ? ", and cannot confirm the kill, which waits for it" : "; continue it first");
}

int broadcast_connect(struct response *response)
{
    int fd = control_connect(AT_FDCWD, buf_text(&response->dir));
    if (fd >= 0 && control_has_peer(fd, response->peer))
        return fd;
    if (fd >= 0)
        close(fd);
    return -ESRCH;
}

static int connect_to_peer(struct response *response)
{
    if (response->fd >= 0)
        close(response->fd);
    response->fd = broadcast_connect(response);
    return response->fd < 0 ? -ESRCH : 0;
}

/* Asks the beacon for the state directory, and connects there. Its mounts may differ. */
static int follow_beacon(struct response *response, int timeout_ms)
{
    struct message where;
    int error = channel_receive(response->fd, &where, timeout_ms);
    if (error)
        return error;
    buf_append_text(&response->dir, message_text(&where, "state_dir"));
    error = connect_to_peer(response);
    if (error) {
        buf_clear(&response->dir);
        buf_printf(&response->dir, "/proc/%d/root%s", response->peer.pid,
                   message_text(&where, "state_dir"));
        error = connect_to_peer(response);
    }
    message_free(&where);
    return error;
}

static void exchange(struct response *response, struct message *request)
{
    int timeout_ms =
        response->broadcast->timeout_ms ? response->broadcast->timeout_ms : DEFAULT_TIMEOUT_MS;
    if (process_is_stopped(response->peer.pid)) {
        fail_stopped(response, request);
        return;
    }
    int error = buf_size(&response->dir) ? 0 : follow_beacon(response, timeout_ms);
    if (!error)
        error = client_converse(response->fd, request, &response->reply, timeout_ms);
    const char *refusal = message_text(&response->reply, "refusal");
    if (error && error != -ETIMEDOUT && process_ends_soon(response->peer.pid))
        fail(response, -ENOENT, "has ended", "");
    else if (error == -ESRCH)
        fail(response, -EIO, "has a control socket that cannot be reached from here", "");
    else if (error)
        fail(response, error == -ENOENT ? -EIO : error, "did not answer: ", strerror(-error));
    else if (json_is_true(json_object_get(response->reply.body, "unknown")))
        note_unknown(response, refusal);
    else if (*refusal)
        fail(response, -EPERM, "refused: ", refusal);
}

static void ask_on_thread(void *argument)
{
    struct response *response = argument;
    struct broadcast *broadcast = response->broadcast;
    struct message request = {.body = json_deep_copy(broadcast->request)};
    exchange(response, &request);
    message_free(&request);
    if (response->fd >= 0)
        close(response->fd);
    uv_mutex_lock(&broadcast->lock);
    if (broadcast->on_response)
        broadcast->on_response(response);
    uv_mutex_unlock(&broadcast->lock);
}

static struct response *add(struct broadcast *broadcast, const char *dir, struct stat identity,
                            struct ucred peer)
{
    struct response *response = malloc(sizeof *response);
    if (!response) {
        log_msg("out of memory");
        exit(EXIT_FAILURE);
    }
    *response = (struct response){
        .broadcast = broadcast, .identity = identity, .peer = peer, .asked_ms = loop_awake_ms()};
    buf_append_text(&response->dir, dir);
    *(broadcast->last ? &broadcast->last->next : &broadcast->responses) = response;
    broadcast->last = response;
    broadcast->count++;
    return response;
}

static void start(struct response *response, int fd)
{
    response->fd = fd;
    response->has_thread = uv_thread_create(&response->thread, ask_on_thread, response) == 0;
    if (!response->has_thread)
        ask_on_thread(response);
}

static const struct response *find_dir(const struct broadcast *broadcast, const struct stat *dir)
{
    broadcast_each (response, broadcast)
        if (response->identity.st_dev == dir->st_dev && response->identity.st_ino == dir->st_ino)
            return response;
    return NULL;
}

/* Connections to a stalled instance stay in its listen queue, which must keep room for a kill. */
static bool backs_off(struct broadcast *broadcast, const char *dir, const struct stat *identity)
{
    const struct response *last =
        broadcast->earlier ? find_dir(broadcast->earlier, identity) : NULL;
    if (!last || last->error != -ETIMEDOUT ||
        (loop_awake_ms() - last->asked_ms > BACKOFF_MS && !process_is_stopped(last->peer.pid)))
        return false;
    struct response *response = add(broadcast, dir, *identity, last->peer);
    response->asked_ms = last->asked_ms;
    fail(response, -ETIMEDOUT, "does not answer", "");
    return true;
}

/* The directory may be stale, or be found twice. Only an instance of `uid` counts there. */
static void ask_dir(struct broadcast *broadcast, const char *dir, uid_t uid)
{
    struct stat identity = {0};
    if (stat(dir, &identity) == 0 &&
        (find_dir(broadcast, &identity) || backs_off(broadcast, dir, &identity)))
        return;
    int fd = control_connect(AT_FDCWD, dir);
    if (fd == -ESRCH || ((fd == -EACCES || fd == -ENOTDIR) && !broadcast->state_dir))
        return;
    if (fd < 0) {
        fail(add(broadcast, dir, identity, (struct ucred){.uid = uid}), -EIO,
             "cannot be reached: ", strerror(-fd));
        return;
    }
    struct ucred peer = control_peer(fd);
    if (uid == ANY_UID || uid == peer.uid)
        start(add(broadcast, dir, identity, peer), fd);
    else
        close(fd);
}

/* Takes `fd`. A peer without a pid is in another container, like a pod's workload. */
static void ask_beacon(struct broadcast *broadcast, int fd)
{
    struct ucred peer = control_peer(fd);
    bool skipped = !peer.pid;
    broadcast_each (response, broadcast)
        skipped |= response->peer.pid == peer.pid;
    bool ours = geteuid() == 0 || peer.uid == geteuid();
    broadcast->foreign += !skipped && !ours;
    if (!skipped && ours)
        start(add(broadcast, "", (struct stat){0}, peer), fd);
    else
        close(fd);
}

static void search_runs_dir(struct broadcast *broadcast, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return;
    struct buf pattern = {0};
    glob_t found = {0};
    buf_printf(&pattern, "%s/" RUN_DIR_PREFIX "*", path);
    glob(buf_text(&pattern), 0, NULL, &found);
    buf_clear(&pattern);
    buf_printf(&pattern, "%s/" INSTANCE_PREFIX "*", path);
    glob(buf_text(&pattern), found.gl_pathc ? GLOB_APPEND : 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *each = found.gl_pathv[i];
        struct buf entry = {0};
        ask_dir(broadcast, instances_read(each, &entry) ? buf_text(&entry) : each, status.st_uid);
        buf_free(&entry);
    }
    globfree(&found);
    buf_free(&pattern);
}

static void search_other_users(struct broadcast *broadcast, const char *own)
{
    glob_t found;
    if (glob(RUNS_DIR_PREFIX "[0-9]*", 0, NULL, &found) != 0)
        return;
    for (char **each = found.gl_pathv; *each; each++)
        if (strcmp(*each, own) != 0)
            search_runs_dir(broadcast, *each);
    globfree(&found);
}

static void search_beacons(struct broadcast *broadcast)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    char line[256], name[BEACON_NAME_SIZE];
    while (fgets(line, sizeof line, sockets)) {
        /* The flags 00010000 mark a listener. */
        if (sscanf(line, "%*s %*s %*s 00010000 %*s %*s %*s @%31s", name) != 1)
            continue;
        int fd = beacon_connect(name);
        if (fd >= 0)
            ask_beacon(broadcast, fd);
    }
    fclose(sockets);
}

/*
 * No one source lists every instance. Files in /tmp show those of other network namespaces, but can
 * be removed or impossible to make. Beacons, which are abstract sockets, are the reverse.
 */
static void discover(struct broadcast *broadcast)
{
    char own[RUNS_DIR_SIZE];
    ask_dir(broadcast, STATE_DIR_DAEMON, ANY_UID);
    search_runs_dir(broadcast, runs_dir_path(own));
    if (geteuid() == 0)
        search_other_users(broadcast, own);
    search_beacons(broadcast);
}

void broadcast_run(struct broadcast *broadcast)
{
    uv_mutex_init(&broadcast->lock);
    if (broadcast->state_dir)
        ask_dir(broadcast, broadcast->state_dir, ANY_UID);
    else
        discover(broadcast);
    broadcast_each (response, broadcast)
        if (response->has_thread)
            uv_thread_join(&response->thread);
    uv_mutex_destroy(&broadcast->lock);
}

void broadcast_free(struct broadcast *broadcast)
{
    for (struct response *response; (response = broadcast->responses);) {
        broadcast->responses = response->next;
        buf_free(&response->dir);
        buf_free(&response->trouble);
        message_free(&response->reply);
        free(response);
    }
    json_decref(broadcast->request);
}

void broadcast_warn_foreign(const struct broadcast *broadcast)
{
    if (broadcast->foreign)
        log_msg("warning: instances of other users are left out: %zu; use sudo for those",
                broadcast->foreign);
}

bool broadcast_check(const struct broadcast *broadcast)
{
    size_t answered = 0, failed = 0;
    struct response *unknown = NULL;
    broadcast_each (response, broadcast) {
        answered += !response->error;
        if (response->error == -ENOENT) {
            unknown = response;
        } else if (response->error) {
            failed++;
            log_msg("%s", buf_text(&response->trouble));
        }
    }
    if (!answered && !failed && unknown)
        log_msg("%s", buf_text(&unknown->trouble));
    if (!broadcast->count)
        client_say_absent(broadcast->state_dir, NULL);
    broadcast_warn_foreign(broadcast);
    return answered && !failed;
}
