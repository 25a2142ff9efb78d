/*
 * Bytes that wait on disk. The worker can open no file, so it is given one that has no name, and
 * shares that out in blocks. It cannot shorten the file: a block that is freed is used again.
 */
#pragma once

#include "worker/sandbox/sandbox.h"

/* A queue that is filled, and then emptied. Zeroed, it is empty. */
struct spooled {
    struct buf blocks; /* their numbers, as uint16_t */
    uint64_t size, taken;
};

/* Takes `fd`. At most half of the disk's `free_bytes` are used. */
void spool_open(int fd, uint64_t free_bytes);
void spool_close(void);

/* -ENOSPC past the sandbox's share, or the whole. */
int spool_append(struct spooled *spooled, struct sandbox *sandbox, const uint8_t *data,
                 size_t size);

/* Moves the next bytes, `most` or fewer, to `out`, which fails if they cannot be read. */
void spool_take(struct spooled *spooled, struct buf *out, size_t most);
void spool_free(struct spooled *spooled, struct sandbox *sandbox);
