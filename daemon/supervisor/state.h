/* The supervisor's state, and the parts that act on it. Only supervisor/ includes this. */
#pragma once

#include "base/list.h"
#include "ipc/channel.h"
#include "ipc/instances.h"
#include "nft/nft.h"
#include "pki/ca_store.h"
#include "supervisor/attach/cgroup.h"
#include "supervisor/attach/links.h"
#include "supervisor/audit_file.h"
#include "supervisor/children.h"
#include "supervisor/credential_store.h"
#include "supervisor/machine.h"
#include "supervisor/policies.h"
#include "supervisor/supervisor.h"
#include "sys/state_dir.h"
#include "worker/sandbox/sandbox.h"

/* The listeners stay open here, so that clients wait in their queues while a worker restarts. */
struct supervised {
    struct list link;
    uint32_t id;
    char name[SANDBOX_NAME_SIZE];
    struct loaded_policy policy; /* its own, if it has one */
    struct listeners listeners;  /* closed while it is not served */

    struct loaded_policy effective; /* while a grant or a kill makes it differ from the files */
    uint64_t grants_applied;
    bool killed; /* by name */

    enum nft_selector selector;
    struct buf uids; /* an array of struct uid_range */
    struct cgroup cgroup;

    /* Of a guest. */
    struct link interface;
    char *problem; /* why it does not work; NULL if it does */
    bool passes_udp, addressed;
    unsigned ticks; /* without an address */
};

/* `daemon` only, as is the next. */
struct rules {
    struct nft *nft;
    int monitor, inotify; /* negative while closed */
    uv_poll_t monitor_poll, cgroups_poll;
    uv_timer_t retry;
};

struct guests {
    uv_timer_t tick;
    bool stale, shut_stale; /* the list of interfaces, or the closing of enslaved ones, failed */
};

struct keeper {
    struct children children;
    uv_poll_t channel_poll;
    uv_timer_t restart;
    uint64_t started_ms, delay_ms;
    bool trust_sent;  /* this worker has the CA and the roots */
    json_t *unsent;   /* records that wait for the next worker */
    uint64_t dropped; /* further ones, which it is told the number of */
    pid_t stray;      /* a worker that could not be ended */
};

struct secrets {
    struct ca_store authority;
    struct buf roots; /* PEM */
    struct credential_store vault;
    uv_timer_t refresh;
};

struct file_watch {
    uv_timer_t tick;
    struct buf paths, state;
    uint64_t quiet_ticks;
};

struct supervisor {
    struct supervisor_config config;
    struct loaded_policy policy;
    struct identity identity;
    struct state_dir state_dir;
    char runs_dir[RUNS_DIR_SIZE];
    struct audit_file log;
    struct instance_entry enrolled;
    struct host host;
    struct list sandboxes;
    uint32_t next_id;
    uint64_t approval_ms; /* zero for the default */
    int nflog_fd;         /* -1 while closed */
    int senders_fd;       /* for worker/owner/attribution.h; negative if there is none */
    struct finder finder;
    int metrics_fd; /* -1 until the rules are in place */
    struct endpoint metrics_address;
    uv_timer_t rotation;
    struct rules rules;
    struct guests guests;
    struct keeper keeper;
    struct secrets secrets;
    void (*on_addresses)(struct supervisor *supervisor); /* may be NULL */

    struct list grants;
    uv_timer_t grants_tick;
    struct buf reload_error;     /* of the last reload */
    struct policy *first_policy; /* of a run */
    struct file_watch watch;

    struct control_server *control; /* NULL until it listens */
    struct list callers;
    size_t caller_count;
    uint64_t next_refusal_ms; /* refusals are logged once a second */

    bool killed; /* every sandbox, later guests too */
    bool has_loop;
    uv_loop_t loop;
    uv_signal_t signals[3];

    /* Why the daemon's loop ended: a signal, or a client that waits for the answer to `down`. */
    int stop_signal, down_fd;
    struct ucred down_peer;
};

/* supervisor.c: the steps of supervisor_prepare(), between which the daemon installs its guard. */
int supervisor_new(struct supervisor **supervisor, const struct supervisor_config *config);
int supervisor_configure(struct supervisor *supervisor);
int supervisor_open_files(struct supervisor *supervisor);

/* Drops the capabilities that are not in the set, apart from those that its files need. */
int supervisor_keep_capabilities(const struct supervisor *supervisor, uint64_t capabilities);

/* Starts the worker with the sandboxes that have listeners. Takes `nflog_fd`. */
int supervisor_serve(struct supervisor *supervisor, int nflog_fd);
int supervisor_poll(struct supervisor *supervisor, uv_poll_t *poll, int fd, uv_poll_cb on_readable);

/* supervised.c. A new sandbox is at the end of the list, selects everything and is not served. */
struct supervised *supervised_add(struct supervisor *supervisor, const char *name);
struct supervised *supervised_named(struct supervisor *supervisor, const char *name);
void supervised_free(struct supervised *sandbox);

/* What its files say, and what is in force. */
const struct loaded_policy *supervised_files(const struct supervisor *supervisor,
                                             const struct supervised *sandbox);
const struct loaded_policy *supervised_policy(const struct supervisor *supervisor,
                                              const struct supervised *sandbox);

/*
 * swap.c, after a change to the files, the grants or the kills. `only` is NULL for every sandbox.
 * The caller logs between swap_begin(), which changes the kernel's rules, and swap_finish(), which
 * tells the worker. If the first fails, it takes its change back and calls swap_begin_or_stop().
 */
int swap_begin(struct supervisor *supervisor, const struct supervised *only, struct buf *cause);
int swap_begin_or_stop(struct supervisor *supervisor, const struct supervised *only);
void swap_finish(struct supervisor *supervisor, const struct supervised *only);

/* All that is needed for a sandbox that is not served yet. */
int swap_derive(struct supervisor *supervisor, const struct supervised *only, struct buf *cause);

/* If a policy is wide, these say and log that, and add it to `warnings`. Pointers may be NULL. */
void swap_announce(struct supervisor *supervisor, const struct supervised *sandbox,
                   const struct policy *policy, json_t *warnings);
void swap_announce_files(struct supervisor *supervisor, json_t *warnings);

/* kills.c. A NULL sandbox restores the kill for all. A guest's is forgotten with its interface. */
bool kills_apply(const struct supervisor *supervisor, const struct supervised *sandbox);
void kills_restore(struct supervisor *supervisor, struct supervised *sandbox);
void kills_forget(struct supervisor *supervisor, const struct supervised *guest);

/* grants.c. Appends those that the sandbox's files admit, and returns its `grants_applied`. */
uint64_t grants_write(const struct supervisor *supervisor, const struct supervised *sandbox,
                      struct buf *source);
json_t *grants_describe(const struct supervisor *supervisor);
void grants_drop(struct supervisor *supervisor, const struct supervised *only);

/* fixed.c: what a run cannot change. `cause` is set for a refusal. */
int fixed_admit_policy(const struct supervisor *supervisor, const struct policy *policy,
                       struct buf *cause);
int fixed_admit_grant(const struct supervisor *supervisor, const struct policy *policy,
                      struct buf *cause);

/* selectors.c adds the daemon's sandboxes, all but the guests. -EINVAL is a usage error. */
int selectors_parse(struct supervisor *supervisor);

/* guests.c adds and removes the guests, once the rules are in place. */
void guests_start(struct supervisor *supervisor);
void guests_refresh(struct supervisor *supervisor);

/* rules.c. Those that return nothing stop the loop if the rules cannot be kept right. */
int rules_guard(struct supervisor *supervisor, struct buf *cause);
int rules_start(struct supervisor *supervisor);
int rules_put_guest(struct supervisor *supervisor, struct supervised *guest, struct buf *cause);
int rules_follow_policy(struct supervisor *supervisor, const struct supervised *only,
                        struct buf *cause);
void rules_drop_guest(struct supervisor *supervisor, const struct supervised *guest);
void rules_follow_addresses(struct supervisor *supervisor);
void rules_check_guard(struct supervisor *supervisor);
void rules_close(struct rules *rules);

/* secrets.c. A daemon's own CA comes later, with its state directory. */
int secrets_configure(struct supervisor *supervisor);
void secrets_follow(struct supervisor *supervisor);
void secrets_free(struct secrets *secrets);

/* Reads what a policy needs before it is put to use. The worker gets that with the sandbox. */
int secrets_load(struct supervisor *supervisor, const struct policy *policy, struct buf *cause);

/* keeper.c keeps a worker running. The functions that log a record take its `extra`. */
int keeper_start(struct supervisor *supervisor, json_t *extra);
void keeper_stop(struct supervisor *supervisor, json_t *extra, struct buf *denials);
int keeper_record(struct supervisor *supervisor, enum audit_event event,
                  const struct supervised *sandbox, json_t *extra); /* `sandbox` may be NULL */

/*
 * Takes `body`. On success the caller frees `reply`, which may be NULL. An error that the worker
 * reports is returned; one that does not answer is replaced, and -ESRCH means that there is none.
 */
int keeper_call(struct supervisor *supervisor, json_t *body, struct message *reply);

/* For a kill, which cannot wait as long as other calls do. */
void keeper_replace_if_stalled(struct supervisor *supervisor);

/* The pid of an earlier worker that still lives, or zero. */
pid_t keeper_stray(struct supervisor *supervisor);

/* On success the caller frees `reply`. */
int keeper_ask_status(struct supervisor *supervisor, struct message *reply);

/* For briefing.c. An exchange takes the request's body and borrows the rest; `reply` may be NULL.
 */
struct message keeper_request(const char *op);
int keeper_exchange(struct keeper *keeper, struct message request, struct message *reply);
int keeper_restart_if_failed(struct keeper *keeper, int error);

/* briefing.c tells a new worker everything. One that fails to take in a later change is replaced.
 */
int briefing_replay(struct supervisor *supervisor);
void briefing_send_sandbox(struct supervisor *supervisor, const struct supervised *sandbox);
void briefing_send_policy(struct supervisor *supervisor, const struct supervised *sandbox);
void briefing_remove_sandbox(struct supervisor *supervisor, const struct supervised *sandbox);
void briefing_send_addresses(struct supervisor *supervisor);
void briefing_send_upstreams(struct supervisor *supervisor);
void briefing_send_credentials(struct supervisor *supervisor); /* if they have changed */
void briefing_send_log(struct supervisor *supervisor);
void briefing_send_metrics(struct supervisor *supervisor);
