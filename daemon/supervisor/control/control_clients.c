/*
 * Who may speak on the control socket. Only root and the supervisor's own user connect at all, but
 * a workload may be either, so whatever is more than a report is for callers outside every sandbox.
 *
 * Nobody is waited for: a request is read when it is there, and must have come in one piece.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/cap_check.h"
#include "supervisor/control/control_handlers.h"

enum {
    CALLERS_MAX = 64 /* a further one ends the oldest */
};

struct caller {
    struct list link;
    struct supervisor *supervisor;
    uv_poll_t poll;
    int fd, proof; /* `proof` is -1 until it is asked for */
    struct ucred peer;
    struct message request;
};

static bool same_network(int one, int other)
{
    uint64_t cookies[2] = {0};
    socklen_t size = sizeof *cookies;
    return getsockopt(one, SOL_SOCKET, SO_NETNS_COOKIE, &cookies[0], &size) == 0 &&
           getsockopt(other, SOL_SOCKET, SO_NETNS_COOKIE, &cookies[1], &size) == 0 &&
           cookies[0] == cookies[1];
}

static bool has_uid(const struct supervised *sandbox, uid_t uid)
{
    const struct uid_range *ranges = (const void *)buf_data(&sandbox->uids);
    for (size_t i = 0; i < buf_size(&sandbox->uids) / sizeof *ranges; i++)
        if (uid >= ranges[i].first && uid <= ranges[i].last)
            return true;
    return false;
}

/* An accepted Unix socket belongs to its client's network namespace. */
static bool is_inside(const struct caller *caller, const struct supervised *sandbox)
{
    if (!caller->supervisor->config.daemon)
        return same_network(caller->fd, sandbox->listeners.tcp[0]);
    if (sandbox->selector == NFT_SELECT_USER)
        return has_uid(sandbox, caller->peer.uid);
    return sandbox->selector == NFT_SELECT_CGROUP &&
           cgroup_holds(&sandbox->cgroup, caller->peer.pid);
}

static const struct supervised *sandbox_of(const struct caller *caller)
{
    list_each (node, &caller->supervisor->sandboxes)
        if (is_inside(caller, CONTAINER_OF(node, struct supervised, link)))
            return CONTAINER_OF(node, struct supervised, link);
    return NULL;
}

/* A run needs no privilege. Its user is known by its network, in which no run's command is. */
static bool is_operator(const struct caller *caller)
{
    const struct supervisor *supervisor = caller->supervisor;
    if (!supervisor->config.daemon && same_network(caller->fd, control_server_socket(supervisor)))
        return true;
    return caller->proof >= 0 && cap_check_passed(caller->proof);
}

static void on_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct caller, poll));
}

/* Leaves `fd` open. The request stays readable until control returns to the loop. */
static void forget(struct caller *caller)
{
    list_remove(&caller->link);
    caller->supervisor->caller_count--;
    if (caller->proof >= 0)
        close(caller->proof);
    uv_close((uv_handle_t *)&caller->poll, on_closed);
}

static void turn_away(struct caller *caller)
{
    forget(caller);
    message_free(&caller->request);
    close(caller->fd);
}

static int ask_for_proof(struct caller *caller)
{
    caller->proof = cap_check_open();
    if (caller->proof < 0)
        return caller->proof;
    struct message question = {
        .body = json_pack("{sb ss}", "prove", true, "refusal", "this needs a newer postern"),
        .fds = {caller->proof},
        .fd_count = 1};
    int error = channel_send(caller->fd, &question, 0);
    json_decref(question.body);
    return error;
}

static void refuse(struct caller *caller, const struct supervised *sandbox)
{
    struct supervisor *supervisor = caller->supervisor;
    uint64_t now_ms = uv_now(&supervisor->loop);
    if (now_ms >= supervisor->next_refusal_ms) {
        supervisor->next_refusal_ms = now_ms + 1000;
        keeper_record(supervisor, AUDIT_TAMPER, sandbox,
                      requests_actor(&caller->peer, "control-refused"));
    }
    if (sandbox)
        requests_refuse(caller->fd, "this process is in the sandbox %s, and so cannot control it",
                        sandbox->name);
    else
        requests_refuse(caller->fd, "this needs CAP_NET_ADMIN over postern's network namespace: "
                                    "use sudo, or run it in postern's container");
}

static bool wants_kill(const struct caller *caller)
{
    static const char mark[] = "\"op\":\"kill\"";
    char start[KIB];
    ssize_t size = recv(caller->fd, start, sizeof start, MSG_PEEK | MSG_DONTWAIT);
    return strcmp(message_text(&caller->request, "op"), "kill") == 0 ||
           (size > 0 && memmem(start, (size_t)size, mark, strlen(mark)));
}

/* One that gave up has reported a failure, which must stay true. Only a late kill does no harm. */
static bool has_left(const struct caller *caller)
{
    return poll(&(struct pollfd){.fd = caller->fd}, 1, 0) > 0;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct caller *caller = CONTAINER_OF(poll, struct caller, poll);
    bool first = caller->proof < 0;
    struct message proven = {0};
    int error = channel_receive(caller->fd, first ? &caller->request : &proven, 0);
    message_free(&proven);
    bool public = requests_is_public(&caller->request);
    const struct supervised *sandbox = error || public ? NULL : sandbox_of(caller);
    bool allowed = public || (!sandbox && is_operator(caller));
    if (!error && !allowed && !sandbox && first && (error = ask_for_proof(caller)) == 0)
        return;
    if (error || caller->supervisor->down_fd >= 0 || (has_left(caller) && !wants_kill(caller))) {
        turn_away(caller);
        return;
    }
    forget(caller);
    if (allowed)
        requests_answer(caller->supervisor,
                        &(struct request){caller->fd, caller->peer, &caller->request});
    else
        refuse(caller, sandbox);
    message_free(&caller->request);
}

bool callers_add(struct supervisor *supervisor, int fd, struct ucred peer)
{
    struct caller fresh = {.supervisor = supervisor, .fd = fd, .proof = -1, .peer = peer};
    bool present = !has_left(&fresh);
    struct caller *caller = present || wants_kill(&fresh) ? malloc(sizeof *caller) : NULL;
    if (caller)
        *caller = fresh;
    if (!caller || uv_poll_init(&supervisor->loop, &caller->poll, fd)) {
        free(caller);
        close(fd);
        return present;
    }
    if (supervisor->caller_count == CALLERS_MAX)
        turn_away(CONTAINER_OF(supervisor->callers.next, struct caller, link));
    list_append(&supervisor->callers, &caller->link);
    supervisor->caller_count++;
    uv_poll_start(&caller->poll, UV_READABLE, on_readable);
    return present;
}

bool callers_want_kill(struct supervisor *supervisor)
{
    control_server_accept(supervisor);
    list_each (node, &supervisor->callers)
        if (wants_kill(CONTAINER_OF(node, struct caller, link)))
            return true;
    return false;
}

void callers_close(struct supervisor *supervisor)
{
    list_each (node, &supervisor->callers)
        turn_away(CONTAINER_OF(node, struct caller, link));
}
