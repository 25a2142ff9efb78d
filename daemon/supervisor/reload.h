/*
 * Reload: read and validate every policy, and only then put them all in force. A bad file in
 * --policy-dir concerns only its own sandboxes, which keep their old policy, or are closed.
 */
#pragma once

#include "supervisor/supervisor.h"

/* The policies that were read. Once they are applied, it holds those that they replaced. */
struct reload {
    struct supervisor *supervisor;
    struct policy *policy;
    struct policy **own; /* one for each sandbox, in the list's order */
    size_t own_count;
    struct buf paths; /* each file that was asked for, with a NUL */
    json_t *faults;   /* as policies_load_default() gives them */
    int error;
    struct buf cause;
    struct buf unread; /* a clearer cause, for a file that cannot be read a second time */
};

/* Changes nothing. The caller frees `reload`, before control returns to the loop. */
void reload_read(struct reload *reload, struct supervisor *supervisor);
void reload_free(struct reload *reload);

/* Whether it was read without error, and differs by no byte from what is in force. */
bool reload_is_in_force(const struct reload *reload);

/*
 * Puts the policies in force, or sets `error` and `cause`; it logs either with `actor`, which it
 * takes. Returns a report for the caller to free, or NULL. A failure is said on standard error too.
 */
json_t *reload_apply(struct reload *reload, json_t *actor);

/* All three steps. Takes `actor`. Returns the report, or else NULL and the `cause`. */
json_t *reload_now(struct supervisor *supervisor, json_t *actor, struct buf *cause);

/* A new array: why each file in --policy-dir that is not in force is not. */
json_t *reload_list_faults(const struct supervisor *supervisor);

/* SIGHUP. */
void reload_on_signal(struct supervisor *supervisor);

/* watch.c: --watch. */
void watch_files_start(struct supervisor *supervisor);
void watch_files_stop(void);

/* reload_check.c: what a run that began with `first` cannot change. `cause` is set for a refusal.
 */
int reload_check_policy(const struct supervisor *supervisor, const struct policy *first,
                        const struct policy *policy, struct buf *cause);
int reload_check_grant(const struct supervisor *supervisor, const struct policy *first,
                       const struct policy *policy, struct buf *cause);
