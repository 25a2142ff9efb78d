/*
 * The policy files: --policy, and those in --policy-dir. Every load reads its files again, and
 * parses only those that no policy in use has. A failure's cause goes into `cause`.
 */
#pragma once

#include "ipc/message.h"
#include "policy/policy.h"
#include "supervisor/config.h"

/* As in struct policy_input. With a NULL reader, files are simply read. */
struct policy_reader {
    int (*read)(void *context, const char *path, struct buf *text);
    void *context;
};

/*
 * Loads --policy, or for pods a closed one, and checks every policy in --policy-dir. One of those
 * that is bad is no failure, but a member of the object `faults`: its name, and the cause.
 */
int policies_load_default(struct policy **policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, json_t *faults, struct buf *cause);

/* Frees `cause`. */
int policies_note_fault(json_t *faults, const char *name, struct buf *cause);

/* Gives NULL if the sandbox has no file of its own. */
int policies_load_named(struct policy **policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause);

/* One that allows nothing. */
int policies_load_closed(struct policy **policy, struct buf *cause);

/* Whether such an entry of --policy-dir is meant as a policy. */
bool policies_is_named(const char *file_name);

/* The counter by which files are numbered. A worker that drains still knows the earlier ones. */
uint64_t *policies_last_file_id(void);
