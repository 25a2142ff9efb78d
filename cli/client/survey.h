/*
 * One request to every instance that the caller may operate. Each is asked on a thread of its own,
 * as soon as it is found, so that none waits for another.
 *
 * Root also asks other users' instances, so an answer may be a hostile program's: escape its text.
 */
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <uv.h>

#include "ipc/channel.h"

struct answer {
    struct answer *next;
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
    struct survey *survey;
    struct stat identity;
    int fd;
    bool has_thread;
    uv_thread_t thread;
    uint64_t asked_ms;
};

struct survey {
    const char *state_dir; /* the one instance to ask; NULL for all */
    json_t *request;       /* survey_free() frees it */
    int timeout_ms;        /* zero for the default */

    /* These may be NULL. Instances that were silent in the earlier survey are given a rest. */
    const struct survey *earlier;
    void (*on_answer)(const struct answer *answer); /* as each comes, and one at a time */

    struct answer *answers, *last; /* the daemon first, then this user's runs */
    size_t count;
    size_t foreign; /* instances that the caller may not operate */
    uv_mutex_t lock;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `answer` is declared here.
#define survey_each(answer, survey) \
    for (struct answer *answer = (survey)->answers; answer; answer = answer->next)
// NOLINTEND(bugprone-macro-parentheses)

void survey_run(struct survey *survey);
void survey_free(struct survey *survey);

/* Says each trouble, and that nothing was found if so. Returns whether all that had to, answered.
 */
bool survey_check(const struct survey *survey);
void survey_say_foreign(const struct survey *survey);

/* Whether an answer to `status` lists this sandbox. */
bool answer_has_sandbox(const struct answer *answer, const char *name);

/*
 * For a command that acts on one instance: finds the state directory of the one that has `sandbox`,
 * unless that is NULL. Says why it failed, but for -ESRCH: there is none.
 */
int survey_choose(const char *state_dir, const char *sandbox, struct buf *dir);
