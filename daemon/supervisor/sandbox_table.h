/* The supervisor's sandboxes, and how each is attached to postern. */
#pragma once

#include <sys/socket.h>

#include "ipc/worker_protocol.h"
#include "supervisor/policies.h"
#include "sys/listeners.h"
#include "sys/loop.h"

struct nft_sandbox;
struct sandbox_entry;
struct supervisor;
struct worker_process;

/* One way to get a sandbox's traffic to its listeners; see attach/. Any operation may be NULL. */
struct attachment {
    /* Refuses a new policy, or the rule of a grant, that it could not enforce. */
    int (*admit_policy)(const struct policy *policy, struct buf *cause);
    int (*admit_grant)(const struct policy *grant, struct buf *cause);

    /* Makes the kernel's rules follow the policy in force. NULL stands for all its sandboxes. */
    int (*apply)(struct sandbox_entry *only, struct buf *cause);

    /* Says which packets are the sandbox's, where rules that sandboxes share redirect them. */
    void (*select)(const struct sandbox_entry *sandbox, struct nft_sandbox *rules);

    /* Whether the client at this accepted control socket is in the sandbox. */
    bool (*contains)(const struct sandbox_entry *sandbox, int fd, struct ucred peer);

    bool summarizes_denials; /* the worker does, when it stops */
    bool closes_on_fault;    /* a sandbox whose own policy turns bad does not keep the old one */
    bool gains_trust;        /* apply() makes the sandbox trust the CA, once a host is inspected */
};

/* What the worker needs of a pod. */
struct sandbox_gate {
    int network, nflog; /* descriptors */
    json_t *search;     /* its search domains */
};

/* Its attachment owns it, usually as a member of a struct of its own. */
struct sandbox_entry {
    struct list link;
    struct supervisor *supervisor;
    const struct attachment *attachment;
    struct worker_process *worker;
    uint32_t id;      /* from SANDBOX_FIRST_ID; never reused */
    uint32_t ifindex; /* of the link that a guest's or a pod's packets come in on */
    uint32_t
        instance; /* tells its kill and its budgets from those of an earlier one of that name */
    char name[SANDBOX_NAME_SIZE];
    const char *policy_name;         /* of its file in --policy-dir; at first `name` */
    const struct sandbox_gate *gate; /* NULL unless it is a pod */

    /* They stay open here, so that clients wait in their queues while a worker restarts. */
    struct listeners listeners;

    struct policy *policy;  /* its own, if it has one */
    struct policy *granted; /* its files with its grants, while it has any */
    uint64_t grants_applied;
    bool killed; /* by name */

    char *problem;   /* why it does not work; NULL if it does */
    bool unfiltered; /* its packets go round the rules */
    bool dropped;    /* by the worker, which failed to serve it; it is closed until `retry` */
    struct timeout retry;
};

enum {
    SANDBOX_FIRST_ID = 1
};

/* The body may remove `sandbox`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `sandbox` is a name that the macro declares.
#define sandbox_each(sandbox, supervisor)                                               \
    for (struct sandbox_entry *sandbox = sandbox_table_next(supervisor, NULL), *after_; \
         sandbox && (after_ = sandbox_table_next(supervisor, sandbox), 1); sandbox = after_)
// NOLINTEND(bugprone-macro-parentheses)
struct sandbox_entry *sandbox_table_next(const struct supervisor *supervisor,
                                         const struct sandbox_entry *sandbox);

/*
 * Appends an entry that is zeroed but for its `instance` and `gate`. It is served once it has
 * listeners: see worker_sync_sandbox().
 */
void sandbox_table_add(struct supervisor *supervisor, struct sandbox_entry *sandbox,
                       const struct attachment *attachment, const char *name);
void sandbox_table_remove(struct sandbox_entry *sandbox);
struct sandbox_entry *sandbox_table_find(const struct supervisor *supervisor, const char *name);

/* Calls apply(), for one sandbox or for all. Rules that cannot follow a change must not stay. */
int sandbox_table_apply(struct supervisor *supervisor, struct sandbox_entry *only,
                        struct buf *cause);
int sandbox_table_apply_or_halt(struct supervisor *supervisor, struct sandbox_entry *only);

/* What its files say, and what is in force, with its grants and any kill. */
struct policy *sandbox_files(const struct sandbox_entry *sandbox);
struct policy *sandbox_policy(const struct sandbox_entry *sandbox);

/* Warns of a new problem, and logs it. NULL means that there is none any more. */
void sandbox_set_problem(struct sandbox_entry *sandbox, const char *text);

/* Sets the problem of one that `closes_on_fault`. `fault` is NULL if its file is good, or gone. */
void sandbox_explain_policy(struct sandbox_entry *sandbox, const char *fault);

/*
 * For one whose own policy is unusable when the daemon starts. To stop would leave every sandbox
 * unserved, or unfiltered. Empties `fault`, which then explains any failure.
 */
int sandbox_start_closed(struct sandbox_entry *sandbox, struct buf *fault);
