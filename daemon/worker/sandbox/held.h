/* What waits for a person's decision, of any kind: its ID, its time-out, and the list of all. */
#pragma once

#include <jansson.h>

#include "sys/loop.h"
#include "worker/sandbox/sandbox.h"

enum {
    APPROVAL_ID_SIZE = 9
};

struct held;

struct held_kind {
    const char *name;

    /* Whether nobody waits for the answer any more. */
    bool (*is_abandoned)(const struct held *held);

    /* A new object with what the approver sees, all of the workload's text escaped; or NULL. */
    json_t *(*describe)(const struct held *held);

    /* Completes the decision's record, and appends it. It may add to `extra`, which is in it. */
    int (*log_decision)(const struct held *held, struct audit_record *record, json_t *extra);

    /* Each ends in held_end(). `detail` is a constant clause. */
    void (*approve)(struct held *held);
    void (*lapse)(struct held *held, const char *detail);

    bool can_last; /* an answer may hold for later connections too */
};

struct held {
    struct list link;
    const struct held_kind *kind;
    struct sandbox *sandbox;
    char id[APPROVAL_ID_SIZE]; /* empty until it is shown */
    struct timeout timeout;
    uint64_t lasts_ms; /* how long its answer is to hold; zero for once */
};

/* Starts the time-out of a zeroed `held`. It cannot be decided before held_show(). */
void held_start(struct held *held, const struct held_kind *kind, struct sandbox *sandbox);
void held_show(struct held *held);
void held_end(struct held *held);

/* Logs that what the record is about now waits. */
void held_log(struct audit_record *record);

/* Adds the program of a record to a description, which may be NULL, and returns that. */
json_t *held_add_program(json_t *description, const struct audit_record *asker);

/* A new array of the oldest that can be decided, of one sandbox or, for "", of all. */
json_t *held_list(const char *sandbox);

/*
 * Logs the decision with `actor`, an object that says whose it is, and acts on it. `*described`
 * becomes a new object, as in the list. -ENOENT if nothing waits under that ID, and -ENOTSUP if
 * its answer cannot last.
 */
int held_settle(const char *id, bool approve, uint64_t lasts_ms, const json_t *actor,
                json_t **described);
