#include "base/buf.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MIN_CAPACITY = 256
};

/* realloc() could leave a copy of a secret in freed memory. */
static uint8_t *reallocate(const struct buf *buf, size_t capacity)
{
    if (!buf->secret || !buf->memory)
        return realloc(buf->memory, capacity);
    uint8_t *memory = malloc(capacity);
    if (memory) {
        memcpy(memory, buf->memory, buf->end);
        explicit_bzero(buf->memory, buf->capacity);
        free(buf->memory);
    }
    return memory;
}

uint8_t *buf_grow(struct buf *buf, size_t size)
{
    if (buf->failed)
        return NULL;

    /* Compacting only once the gap is over half the contents keeps appends amortized O(1). */
    size_t used = buf_size(buf);
    if (buf->memory && buf->start > used / 2) {
        memmove(buf->memory, buf->memory + buf->start, used);
        buf->start = 0;
        buf->end = used;
    }
    if (!buf->memory || buf->capacity - buf->end < size) {
        size_t capacity = buf->end + (size > used / 2 ? size : used / 2) + MIN_CAPACITY;
        uint8_t *memory = size < SIZE_MAX / 4 ? reallocate(buf, capacity) : NULL;
        if (!memory) {
            buf->failed = true;
            return NULL;
        }
        buf->memory = memory;
        buf->capacity = capacity;
    }
    return buf->memory + buf->end;
}

void buf_append_number(struct buf *buf, uint64_t number)
{
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    buf_append(buf, digits + first, sizeof digits - first);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buf->failed = true;
        return;
    }
    buf_append(buf, text, (size_t)length);
    if (buf->secret)
        explicit_bzero(text, (size_t)length);
    free(text);
}

const char *buf_text(struct buf *buf)
{
    uint8_t *room = buf_reserve(buf, 1);
    if (!room)
        return "";
    *room = '\0';
    return (const char *)buf_data(buf);
}

void buf_consume(struct buf *buf, size_t size)
{
    buf->start += size;
    if (buf->start == buf->end && !buf->failed)
        buf_free(buf);
}

void buf_clear(struct buf *buf)
{
    buf->start = buf->end = 0;
    buf->failed = false;
}

void buf_free(struct buf *buf)
{
    if (buf->secret && buf->memory)
        explicit_bzero(buf->memory, buf->capacity);
    free(buf->memory);
    *buf = (struct buf){.secret = buf->secret};
}

int buf_replace(struct buf *buf, struct buf *fresh)
{
    int result = fresh->failed ? -ENOMEM : !buf_equal(buf, fresh);
    if (result == 1) {
        buf_free(buf);
        *buf = *fresh;
        *fresh = (struct buf){0};
    } else {
        buf_free(fresh);
    }
    return result;
}
