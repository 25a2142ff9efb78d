/*
 * The audit log: JSON Lines, each chained to the one before by its hash. A process has one.
 *
 * Records are queued, and written together at the end of the loop's turn. Whoever is about to let
 * something out appends its record and then waits with audit_await().
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/text.h"
#include "policy/verdict.h"
#include "wire/addr.h"

enum audit_event {
    AUDIT_CONNECT,
    AUDIT_REQUEST,
    AUDIT_CLOSE,
    AUDIT_DNS,
    AUDIT_PACKET,
    AUDIT_POLICY,
    AUDIT_CONTROL,
    AUDIT_TAMPER,
};

enum audit_verdict {
    AUDIT_NO_VERDICT,
    AUDIT_ALLOW,
    AUDIT_DENY,
};

/* Zero and NULL members are left out. Strings may hold any bytes; nothing is kept after the call.
 */
struct audit_record {
    enum audit_event event;
    const char *policy; /* its hash */
    const char *sandbox;
    uint64_t conn;
    enum audit_verdict verdict;
    enum reason reason;
    const char *rule;
    const char *host;
    uint16_t port;
    struct endpoint destination, upstream;
    const char *protocol;
    bool ech, inspected, credential;
    bool nameless;    /* the client named no host: `host` is what the address was given out for */
    bool irregular;   /* a request that `methods` or `paths` would refuse for its form */
    const char *type; /* of a DNS question */
    const char *method, *path;
    const char *approval; /* the ID under which a request was held */
    unsigned status;
    bool has_bytes;
    uint64_t bytes_up, bytes_down;
    bool has_uid;
    uint32_t uid, pid;
    const char *exe;
    const struct clues *clues; /* that process's, for advice; they are never logged */
    const char *detail;        /* a clause for a person */
    const json_t *extra;       /* an object with further members, for events off the hot path */
};

/* Where the chain stands. */
struct audit_head {
    uint64_t seq;
    char hash[SHA256_HEX_SIZE];
};

/*
 * Takes `fd`. A regular file that is open for reading and appending continues its own chain. For
 * anything else, such as standard output, the chain continues from `head`, which the caller keeps
 * in memory that outlives the process (zeroed at first) and which is updated after each write.
 */
int audit_open(int fd, struct audit_head *head);

/* Goes on in another file, after rotation. Takes `fd`. */
int audit_reopen(int fd);

/* Writes what is folded and queued, waiting briefly for a blocked log. */
void audit_close(void);

/* Fails when the queue is full, and the caller must then let nothing out. */
int audit_append(const struct audit_record *record);

/*
 * For what a workload can repeat without bound: the first record is appended, and its repeats soon
 * after become one record with a `count`. So do a sandbox's distinct records, past a rate.
 */
void audit_fold(const struct audit_record *record);

struct audit_wait {
    struct list link;
    uint64_t position;
    void (*on_written)(struct audit_wait *wait, int error);
};

/* Calls back, never before it returns, once all that was appended is written or cannot be. */
void audit_await(struct audit_wait *wait, void (*on_written)(struct audit_wait *wait, int error));

/* Does nothing to a wait that is zeroed or over. */
void audit_cancel(struct audit_wait *wait);

/* Zero, or the negative errno that keeps the log from being written. */
int audit_health(void);

/* Appends this worker's totals in Prometheus's text format. No workload text is in them. */
void audit_write_metrics(struct buf *out);
