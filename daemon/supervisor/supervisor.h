/*
 * The process that keeps postern's state and its privilege, and never parses a workload's byte. It
 * loads the policy, follows resolv.conf and this machine's addresses, answers the control socket,
 * and keeps a worker running: a new worker is told everything again.
 *
 * A function that fails has already said why on standard error.
 *
 *     supervisor_prepare(); supervisor_start(); uv_run(supervisor_loop(), ...);
 *     supervisor_stop(); supervisor_free();
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <uv.h>

#include "base/buf.h"
#include "base/text.h"
#include "policy/policy.h"
#include "sys/listeners.h"

struct supervisor;

/* The strings must outlive the supervisor. Zero and NULL choose the defaults. */
struct supervisor_config {
    bool daemon; /* or else `run` */
    const char *policy;
    const char *const *allow;
    size_t allow_count;
    bool observe;
    const char *const *resolvers;
    size_t resolver_count;
    const char *audit, *state_dir, *approval_timeout;

    /* `run` only. */
    const char *name;  /* of its sandbox */
    char *const *argv; /* its command, up to a NULL */

    /* `daemon` only. */
    bool all, watch;
    struct text_list users, except_users, cgroups, interfaces;
    const char *policy_dir, *run_as, *metrics, *trust_dir;
    const char *ca_cert, *ca_key; /* both or neither */
};

/*
 * Loads the policy, locks the state directory and opens the audit log. It starts no process, thread
 * or loop and changes no signal, so the caller may still fork. Every descriptor is close-on-exec.
 * -EINVAL is a usage or policy error.
 */
int supervisor_prepare(struct supervisor **supervisor, const struct supervisor_config *config);

/* These belong to the supervisor. */
const struct policy *supervisor_policy(const struct supervisor *supervisor);
struct addr_list supervisor_own_addresses(const struct supervisor *supervisor);

/*
 * PEM: the CA's certificate with any chain, and the system's roots. A run has neither unless its
 * policy inspects. A daemon has a CA once its files are open, and roots also for --trust-dir.
 */
const struct buf *supervisor_ca_certificate(const struct supervisor *supervisor);
const struct buf *supervisor_roots(const struct supervisor *supervisor);

/* As ipc/policy_source.h has it. */
const struct buf *supervisor_policy_source(const struct supervisor *supervisor);

/* The policy file and its includes, by the paths that were opened; NULL past the last. */
const char *supervisor_policy_file(const struct supervisor *supervisor, size_t index);

/* Absolute paths that exist. The audit path is NULL for standard output. */
const char *supervisor_state_dir(const struct supervisor *supervisor);
const char *supervisor_audit_path(const struct supervisor *supervisor);

/*
 * For `run`: the directory that holds the default state directory of each of this user's runs, and
 * the one that holds their default audit logs. Either is NULL if this user has none.
 */
const char *supervisor_runs_dir(const struct supervisor *supervisor);
const char *supervisor_logs_dir(const struct supervisor *supervisor);

/* Appends the state directories and logs that other live instances were given, each with a NUL. */
void supervisor_list_others(const struct supervisor *supervisor, struct buf *paths);

/*
 * Starts the worker with one sandbox, and returns once that is served. Takes the listeners and
 * `nflog_fd`, even on failure. From here on SIGPIPE is ignored, and the caller must wait for its
 * own children by pid.
 */
int supervisor_start(struct supervisor *supervisor, struct listeners *listeners, int nflog_fd,
                     pid_t init);

/* The id that the ruleset must report for the sandbox of supervisor_start(). */
enum {
    SUPERVISOR_FIRST_SANDBOX = 1
};

/*
 * Made at the first call; NULL if that fails. It runs until uv_stop(). The caller calls uv_close()
 * on its own handles before supervisor_free(), which finishes closing them.
 */
uv_loop_t *supervisor_loop(struct supervisor *supervisor);

/*
 * For `run`. Nothing passes while the worker is paused, and the loop must not run meanwhile. A kill
 * that arrives during the pause takes effect before anything passes again.
 */
void supervisor_pause_worker(struct supervisor *supervisor, bool paused);

/* Logs the stop and ends the worker. Appends the summary of denials to `denials`, unless NULL. */
void supervisor_stop(struct supervisor *supervisor, struct buf *denials);

/* At any stage, and on NULL. Removes a run's default state directory; never touches the rules. */
void supervisor_free(struct supervisor *supervisor);
