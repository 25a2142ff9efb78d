/*
 * The BUFFERING state: a request's body is read whole before an origin is dialled. Its beginning is
 * kept in memory, and the rest on disk.
 */
#pragma once

#include "worker/http/spool.h"

struct exchange;

/* Something that must see a request whole. */
struct body_reader {
    size_t max_bytes;
    const char *too_large; /* the detail of the 413 */
    size_t enough_bytes;   /* unless zero, a beginning of this size will do, and the rest streams */

    /* May be NULL. */
    void (*on_data)(struct exchange *exchange, const uint8_t *data, size_t size);

    /* This ends the exchange, or has it enter a later state, or starts another reader. If not, it
     * is called again. */
    void (*on_whole)(struct exchange *exchange);
};

/* It is kept apart from the request, so that the client's codec reads on. */
struct whole_body {
    const struct body_reader *reader; /* NULL unless the exchange is BUFFERING or HELD */
    struct buf start;
    struct spooled rest;
};

/* Enters BUFFERING or goes on with it, or refuses a request that announces too large a body. */
void whole_body_start(struct exchange *exchange, const struct body_reader *reader);

/* What has been kept so far. If part of it is on disk, that is `copy`, which the caller frees. */
const struct buf *whole_body_get(const struct exchange *exchange, struct buf *copy);

/* Adds to such a copy, with up to `most` bytes from the disk. Returns whether that is all. */
bool whole_body_copy(const struct exchange *exchange, struct buf *copy, size_t most);

/* Takes what the client has sent, or later gives the origin's codec more of it. */
void whole_body_advance(struct exchange *exchange);

/* A body that is to be sent goes back to the request. Any other is dropped. */
void whole_body_end(struct exchange *exchange, bool sends);
