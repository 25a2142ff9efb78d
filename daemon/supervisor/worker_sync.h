/* What a worker is told: everything when it starts, and then each change. None of these waits. */
#pragma once

#include "supervisor/supervisor.h"

/* The second is for one that an earlier supervisor started: whatever may have changed since. */
void worker_sync_all(struct worker_process *worker);
void worker_sync_drainer(struct worker_process *worker);

/* These do nothing for a sandbox without listeners. One that the worker drops is sent again. */
void worker_sync_sandbox(struct sandbox_entry *sandbox);
void worker_sync_policy(struct sandbox_entry *sandbox);
void worker_sync_relay(struct sandbox_entry *sandbox); /* if it has one */

/* Lets the workers free the files that no policy has any more. */
void worker_sync_unused_files(struct supervisor *supervisor);

void worker_sync_kills(struct supervisor *supervisor, const struct sandbox_entry *only,
                       bool urgent);
void worker_sync_credentials(struct supervisor *supervisor); /* to those whose have changed */
void worker_sync_addresses(struct worker_process *worker);
void worker_sync_names(struct worker_process *worker);
void worker_sync_descriptor(struct worker_process *worker, enum worker_op op, int fd); /* if any */

/* Cuts a sandbox's connections. The second forgets what one that is gone for good has spent. */
void worker_sync_removal(const struct sandbox_entry *sandbox);
void worker_sync_retirement(struct supervisor *supervisor, const char *name, uint32_t instance);
