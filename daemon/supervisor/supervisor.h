/*
 * The process that keeps postern's state and its privilege, and never parses a workload's byte.
 * This struct only gathers its parts, each of which has its own header. attach/namespace.c (`run`)
 * and attach/daemon.c call these functions, in this order, and add the sandboxes and the control
 * socket. Events come from sys/loop.h, on libuv's default loop.
 *
 * A function that fails has already said why. -EINVAL is a usage or policy error.
 */
#pragma once

#include "audit/audit.h"
#include "ipc/instances.h"
#include "policy/file.h"
#include "supervisor/audit_file.h"
#include "supervisor/config.h"
#include "supervisor/grants.h"
#include "supervisor/machine.h"
#include "supervisor/policies.h"
#include "supervisor/sandbox_table.h"
#include "supervisor/secrets.h"
#include "supervisor/worker_pool.h"

struct supervisor {
    struct supervisor_config config;
    uint64_t approval_ms;
    struct state_dir state_dir;
    struct instance_entry instance;
    struct audit_file log;
    struct machine machine;
    struct secrets secrets;

    struct policy *policy;   /* of the sandboxes that have none of their own */
    struct buf reload_error; /* of the last reload */
    json_t *policy_faults;   /* in --policy-dir, as policies_load_default() gives them */
    struct grants grants;
    bool killed; /* every sandbox, later guests too */

    struct list sandboxes; /* of struct sandbox_entry */
    uint32_t next_sandbox_id;
    struct worker_pool workers;
    int finder; /* under `run`, the worker's end of the channel to it; or zero */
    bool stopping;
};

/* A process has one, which lasts until it exits. Returns NULL on failure. */
struct supervisor *supervisor_open(const struct supervisor_config *config);

/* Reads the policies, those of the sandboxes that are already there too, and their secrets. */
int supervisor_configure(struct supervisor *supervisor);

/* Locks the state directory, a temporary one for NULL, and opens the log. */
int supervisor_open_files(struct supervisor *supervisor, const char *state_dir,
                          audit_file_opener *open_log);

/*
 * Starts the first worker and sends it what there is to know, without waiting. From here on SIGPIPE
 * is ignored, and the caller must wait for its own children by pid.
 */
int supervisor_start(struct supervisor *supervisor, struct identity identity, bool with_marker);

/* Drops the capabilities that are not in the set, apart from those that its files need. */
int supervisor_keep_capabilities(const struct supervisor *supervisor, uint64_t capabilities);

/* Takes `extra`, and `sandbox` may be NULL. The first logs the record, and the second returns it.
 */
void supervisor_record(struct supervisor *supervisor, enum audit_event event,
                       const struct sandbox_entry *sandbox, json_t *extra);
json_t *supervisor_make_record(const struct supervisor *supervisor, enum audit_event event,
                               const struct sandbox_entry *sandbox, json_t *extra);

/* Sets `stopping`, and makes uv_run() return. */
void supervisor_halt(struct supervisor *supervisor);

/*
 * At any stage. Stops the workers, wipes the secrets, and gives up what another instance may need:
 * the state directory, the log and the sockets. The loop must not run afterwards.
 */
void supervisor_close(struct supervisor *supervisor);

/* This machine's, valid until control returns to the loop. */
struct own_network supervisor_own_addresses(const struct supervisor *supervisor);
