/* Turns the kernel's reports of rejected packets and passed UDP flows into `packet` records. */
#pragma once

#include <stdint.h>

#include "worker/sandbox/sandbox.h"

/* Takes the socket from nft_log_open(). `find` returns NULL for a sandbox that is gone. */
int packets_open(int nflog_fd, struct sandbox *(*find)(uint32_t id));

/* Logs what is still queued, so call it before the sandboxes go. Does nothing if not open. */
void packets_close(void);

/* Reads the reports that wait, ahead of their turn. */
void packets_read_now(void);
