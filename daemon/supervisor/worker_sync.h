/* What a worker is told: everything when it starts, and then each change. None of these waits. */
#pragma once

#include "supervisor/supervisor.h"

void worker_sync_all(struct supervisor *supervisor);

/* These do nothing for a sandbox without listeners. One that the worker drops is sent again. */
void worker_sync_sandbox(struct sandbox_entry *sandbox);
void worker_sync_policy(struct sandbox_entry *sandbox);
void worker_sync_relay(struct sandbox_entry *sandbox); /* if it has one */

/* Lets the worker free the files that no policy has any more. */
void worker_sync_unused_files(struct supervisor *supervisor);

void worker_sync_kills(struct supervisor *supervisor, bool urgent);
void worker_sync_credentials(struct supervisor *supervisor); /* if they have changed */
void worker_sync_addresses(struct supervisor *supervisor);
void worker_sync_names(struct supervisor *supervisor);
void worker_sync_payload(struct supervisor *supervisor, enum worker_op op,
                         const struct buf *payload);

/* Takes the descriptor of WORKER_DIAG, _FINDER, _PACKETS or _METRICS, for later workers too. */
void worker_sync_descriptor(struct supervisor *supervisor, enum worker_op op, int fd);

/* Cuts a sandbox's connections. The second forgets what one that is gone for good has spent. */
void worker_sync_removal(const struct sandbox_entry *sandbox);
void worker_sync_retirement(struct supervisor *supervisor, const char *name, uint32_t instance);
