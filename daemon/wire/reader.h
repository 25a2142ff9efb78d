/*
 * A bounded reader of big-endian bytes that it does not own. A read past the end yields zeros and
 * sets `failed`, which stays set, so a parser reads a whole structure and checks once.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A parser's result for the bytes so far. Only WIRE_MORE can change as more bytes arrive. */
enum wire_status {
    WIRE_INVALID,
    WIRE_MORE,
    WIRE_DONE,
};

struct reader {
    const uint8_t *data;
    size_t size;
    bool failed;
};

static inline struct reader reader_make(const void *data, size_t size)
{
    return (struct reader){.data = data, .size = size};
}

/* Splits off the next `size` bytes as a reader of their own. */
static inline struct reader reader_take(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->size) {
        *reader = (struct reader){.data = reader->data, .failed = true};
        return *reader;
    }
    struct reader part = reader_make(reader->data, size);
    reader->data += size;
    reader->size -= size;
    return part;
}

/* Splits off what precedes `mark`, and skips that. With no such byte, it splits off all. */
static inline struct reader reader_until(struct reader *reader, uint8_t mark)
{
    const uint8_t *found = memchr(reader->data, mark, reader->size);
    struct reader part = reader_take(reader, found ? (size_t)(found - reader->data) : reader->size);
    reader_take(reader, found != NULL);
    return part;
}

static inline bool reader_starts_with(struct reader reader, const char *text)
{
    return reader.size >= strlen(text) && memcmp(reader.data, text, strlen(text)) == 0;
}

/* An integer of one to four bytes. */
static inline uint32_t reader_uint(struct reader *reader, size_t size)
{
    struct reader part = reader_take(reader, size);
    uint32_t value = 0;
    for (size_t i = 0; i < part.size; i++)
        value = value << 8 | part.data[i];
    return value;
}

/* A TLS vector (RFC 8446, 3.4): a length of `length_size` bytes, and then that many bytes. */
static inline struct reader reader_vector(struct reader *reader, size_t length_size)
{
    return reader_take(reader, reader_uint(reader, length_size));
}

/* Whether every read succeeded and used the bytes up exactly. */
static inline bool reader_finished(const struct reader *reader)
{
    return !reader->failed && reader->size == 0;
}
