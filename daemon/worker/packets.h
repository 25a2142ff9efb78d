/* Turns the kernel's reports of rejected packets and passed UDP flows into `packet` records. */
#pragma once

#include <stdint.h>

#include "worker/sandbox/sandbox.h"

/*
 * Takes the socket from nft_log_open(): that of `only`'s gate, or for NULL the one that all other
 * sandboxes share. `finder` returns NULL for a sandbox that is gone.
 */
int packets_open(struct sandbox *only, int nflog_fd, struct sandbox *(*finder)(uint32_t id));

/* Logs what is still queued, so call it before the sandboxes go. Does nothing if not open. */
void packets_close(struct sandbox *only);

/* Reads the reports that wait, ahead of their turn. */
void packets_read_now(const struct sandbox *sandbox);
