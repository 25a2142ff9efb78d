/* The kill switch. A NULL `only` stands for every sandbox, later guests too. */
#pragma once

#include "supervisor/supervisor.h"

bool kill_switch_covers(const struct sandbox_entry *sandbox);

/* Puts a kill that the state directory holds in force; and removes a gone sandbox's. */
void kill_switch_restore(struct supervisor *supervisor, struct sandbox_entry *only);
void kill_switch_forget(const struct supervisor *supervisor, const char *sandbox,
                        uint32_t instance);

/*
 * These take `actor`, for the record, and return a report. The kernel's rules have changed by then.
 * The worker has once it has ended, or replies to a later WORKER_STATUS (a kill) or WORKER_SYNC (a
 * resume). The second returns NULL if the rules could not change, and postern is stopping.
 */
json_t *kill_switch_kill(struct supervisor *supervisor, struct sandbox_entry *only, json_t *actor);
json_t *kill_switch_resume(struct supervisor *supervisor, struct sandbox_entry *only,
                           json_t *actor);
