/*
 * A growable queue of bytes. A zeroed buf is empty and holds no memory.
 *
 * A failed allocation is remembered in `failed` and turns later appends into no-ops, so that a
 * message can be built in many steps and checked once.
 */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/macros.h"

struct buf {
    uint8_t *memory;
    size_t start, end, capacity;
    bool failed;
    bool secret; /* wipe the memory whenever it is freed or moved; buf_free() leaves this set */
};

#define BUF_SECRET ((struct buf){.secret = true})

static inline size_t buf_size(const struct buf *buf)
{
    return buf->end - buf->start;
}

/* Never NULL. Valid until the next change. */
static inline const uint8_t *buf_data(const struct buf *buf)
{
    return buf->memory ? buf->memory + buf->start : (const uint8_t *)"";
}

static inline bool buf_equal(const struct buf *one, const struct buf *other)
{
    return buf_size(one) == buf_size(other) &&
           memcmp(buf_data(one), buf_data(other), buf_size(one)) == 0;
}

/* The slow path of buf_reserve(). Call that instead. */
uint8_t *buf_grow(struct buf *buf, size_t size);

/* Returns room for `size` more bytes, or NULL. buf_commit() says how many were filled. */
static inline uint8_t *buf_reserve(struct buf *buf, size_t size)
{
    bool fits = !buf->failed && buf->memory && buf->capacity - buf->end >= size;
    return fits ? buf->memory + buf->end : buf_grow(buf, size);
}

static inline void buf_commit(struct buf *buf, size_t size)
{
    assert(size <= buf->capacity - buf->end);
    buf->end += size;
}

static inline void buf_append(struct buf *buf, const void *data, size_t size)
{
    uint8_t *room = size ? buf_reserve(buf, size) : NULL;
    if (!room)
        return;
    memcpy(room, data, size);
    buf_commit(buf, size);
}

static inline void buf_append_text(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text));
}

void buf_append_number(struct buf *buf, uint64_t number);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* The contents as a C string, valid until the next change; "" if an allocation failed. */
const char *buf_text(struct buf *buf);

/* Drops `size` bytes from the front. A buf that becomes empty frees its memory. */
void buf_consume(struct buf *buf, size_t size);

/* Empties the buf and keeps its memory. */
void buf_clear(struct buf *buf);
void buf_free(struct buf *buf);

/* Takes `fresh`. Returns 1 if it differs from `buf`, 0 if not, or -ENOMEM with `buf` as it was. */
int buf_replace(struct buf *buf, struct buf *fresh);
