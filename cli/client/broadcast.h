/*
 * One request to every instance that the caller may operate. Each is asked on a thread of its own,
 * as soon as it is found, so that none waits for another.
 *
 * Root also asks other users' instances, so a response may be a hostile program's: escape its text.
 */
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <uv.h>

#include "ipc/channel.h"

struct response {
    struct response *next;
    struct buf dir;    /* its state directory */
    struct ucred peer; /* the pid is zero if it cannot be seen from here */

    /*
     * -ENOENT: it has ended, or has no such sandbox or request. -ETIMEDOUT: it is stopped or did
     * not answer, and may yet take a kill, but nothing else. `trouble` explains any error, in
     * printable text.
     */
    int error;
    struct buf trouble;
    struct message reply;

    /* Private. */
    struct broadcast *broadcast;
    struct stat identity;
    int fd;
    bool has_thread;
    uv_thread_t thread;
    uint64_t asked_ms;
};

struct broadcast {
    const char *state_dir; /* the one instance to ask; NULL for all */
    json_t *request;       /* broadcast_free() frees it */
    int timeout_ms;        /* zero for the default */

    /* These may be NULL. An instance that timed out in `earlier` is not asked again for a while. */
    const struct broadcast *earlier;
    void (*on_response)(const struct response *response); /* as each comes, and one at a time */

    struct response *responses, *last; /* the daemon first, then this user's runs */
    size_t count;
    size_t foreign; /* instances that the caller may not operate */
    uv_mutex_t lock;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `response` is declared here.
#define broadcast_each(response, broadcast) \
    for (struct response *response = (broadcast)->responses; response; response = response->next)
// NOLINTEND(bugprone-macro-parentheses)

void broadcast_run(struct broadcast *broadcast);
void broadcast_free(struct broadcast *broadcast);

/* A new connection to that instance; -ESRCH if another process now has its socket, or none. */
int broadcast_connect(struct response *response);

/* Reports each failure. Returns whether some instance answered and none failed. */
bool broadcast_check(const struct broadcast *broadcast);
void broadcast_warn_foreign(const struct broadcast *broadcast);
