/*
 * What a daemon passes to the program that replaces it (attach/restart.c). That has the same
 * process ID, so the workers stay its children. The state is JSON in a file with no name, whose
 * descriptor is in the variable POSTERN_HANDOVER, and it names other descriptors by their numbers.
 */
#pragma once

#include "supervisor/supervisor.h"

#define HANDOVER_VARIABLE "POSTERN_HANDOVER"

/* Raise it when this state, or ipc/worker_protocol.h, changes in a way that matters to the other.
 */
#define HANDOVER_VERSION "1"

/* The old side. A new state, with the sandboxes, workers and grants. The workers must be quiet. */
json_t *handover_describe(struct supervisor *supervisor, uint64_t drain_ms);
void handover_put(json_t *state, const char *name, int fd);

/* Lets the descriptors outlive execve(), or no longer. */
void handover_keep_open(const json_t *state, bool keep);

/* The new side, in order. After a plain start they find nothing. The first says why it failed. */
int handover_open(struct supervisor *supervisor, int fd);

/* One that handover_put() was given, or -ENOENT. */
int handover_take(const char *name);

/* Gives a sandbox that was there before its number and its slot. */
bool handover_recall(struct sandbox_entry *sandbox);

/* Gives it its listeners, and a pod its NFLOG socket. */
bool handover_claim(struct sandbox_entry *sandbox, int *nflog);

/* Takes the grants, and the workers, which it waits for to stop taking traffic. */
void handover_start_draining(struct supervisor *supervisor, struct identity identity);

/* Ends the sandboxes that did not come back, after `on_lost`, and brings those workers up to date.
 */
void handover_finish(struct supervisor *supervisor,
                     void (*on_lost)(const struct sandbox_entry *sandbox));
