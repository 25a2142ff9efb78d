/* The worker's sandboxes, and the list of this machine's addresses that they share. */
#pragma once

#include "ipc/message.h"
#include "worker/sandbox/sandbox.h"

/*
 * These take the request's descriptors, and the reference to `policy`. If one fails, the caller
 * removes the sandbox.
 */
int sandboxes_add(struct message *request, struct policy *policy);
int sandboxes_open_relay(struct message *request);

/* By the time these return, all that the new policy or the kill forbids has ended. */
int sandboxes_set_policy(struct message *request, struct policy *policy);
int sandboxes_set_kills(const struct message *request);

/* Cuts its connections. What it has spent stays in the ledger. */
void sandboxes_remove(uint32_t id);

/* NULL if there is none. The first sandbox follows NULL. */
struct sandbox *sandboxes_next(const struct sandbox *sandbox);
struct sandbox *sandboxes_find(uint32_t id);

/* These take an array of struct addr, and one of struct cidr. */
void sandboxes_set_own(struct buf *addresses);
void sandboxes_set_links(struct buf *links);

/* A new object: the figures of tcp_count_uploads(), over all sandboxes. */
json_t *sandboxes_uploads(void);

/* Ends every TCP connection, ahead of a stop. */
void sandboxes_cut(void);

/* Appends what one sandbox has spent, or all if `id` is zero. `reset` first takes it back. */
int sandboxes_budgets(uint32_t id, bool reset, json_t *list);

/* Cuts every connection, and fills the reply to WORKER_STOP, unless `summary` is NULL. */
void sandboxes_close(struct message *summary);

/* Leaves new traffic to the next worker. */
void sandboxes_drain(void);
