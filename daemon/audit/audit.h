/*
 * The audit log: JSON Lines, each chained to the one before by its hash. A process has one.
 *
 * Records are queued, and written together at the end of the loop's turn. Whoever is about to let
 * something out appends its record and then waits with audit_await().
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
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

/*
 * Where sandboxes share a log, one that has written more to the file than the disk has free may log
 * nothing more as allowed. So it takes half of the room at most, and the others go on.
 */
struct audit_share {
    bool applies;
    uint64_t inode, bytes; /* the log's */
};

/* Zero and NULL members are left out. Strings may hold any bytes; nothing is kept after the call.
 */
struct audit_record {
    enum audit_event event;
    const char *policy; /* its hash */
    const char *sandbox;
    struct audit_share *share;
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

/* What the workers of an instance share, in a file of its state directory that each maps. */
struct audit_chain {
    struct audit_head head;
    _Atomic int32_t writer; /* the pid that may use the rest; the supervisor clears a dead one's */
    _Atomic uint64_t inode; /* of the log; a worker that has another waits to be given this one */
    _Atomic int64_t size;   /* of the log, when `head` was last true of it; or -1 */
};

/*
 * Takes `fd`. A regular file that is open for reading and appending continues its own chain. For
 * anything else, such as standard output, the chain continues from `chain`, which is zeroed at
 * first, and is updated after each write.
 */
int audit_open(int fd, struct audit_chain *chain);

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

/* Whether records have long waited for a pipe that is full, or for a lock. */
bool audit_is_blocked(void);

/* What was logged, for --metrics. It has nothing but numbers. */
struct audit_totals {
    uint64_t events[AUDIT_TAMPER + 1][AUDIT_DENY + 1][REASON_COUNT], bytes_up, bytes_down;
};

/* Appends those since the last call. */
void audit_take_totals(struct buf *out);
