#include "wire/redact.h"

#include <ctype.h>
#include <sys/param.h>

/* A match is its length, or one of these. */
#define NO_MATCH ((size_t)0)
#define UNDECIDED SIZE_MAX /* the input ended inside a possible match */

enum {
    ESCAPE_MAX = sizeof "&#x002f;" - 1
};

struct text {
    const uint8_t *data;
    size_t size;
    bool more; /* more bytes may follow */
};

/* An escape is `start`, then the byte's number, then `end`. With no base, it stands for `byte`. */
static const struct escape {
    const char *start, *end;
    uint8_t base, digits, byte;
} escapes[] = {
    {"%25", "", 16, 2, 0},      {"%", "", 16, 2, 0},       {"\\u", "", 16, 4, 0},
    {"\\\\u", "", 16, 4, 0},    {"\\x", "", 16, 2, 0},     {"&#x", ";", 16, 4, 0},
    {"&#", ";", 10, 4, 0},      {"\\/", "", 0, 0, '/'},    {"\\\\/", "", 0, 0, '/'},
    {"\\\\\\/", "", 0, 0, '/'}, {"\\\"", "", 0, 0, '"'},   {"\\\\", "", 0, 0, '\\'},
    {"&amp;", "", 0, 0, '&'},   {"&quot;", "", 0, 0, '"'}, {"&lt;", "", 0, 0, '<'},
    {"&gt;", "", 0, 0, '>'},    {"+", "", 0, 0, ' '},
};

static bool is_found(size_t match)
{
    return match != NO_MATCH && match != UNDECIDED;
}

static size_t match_exactly(struct text text, const char *wanted)
{
    size_t at = 0;
    for (; wanted[at]; at++) {
        if (at == text.size)
            return text.more ? UNDECIDED : NO_MATCH;
        if (text.data[at] != (uint8_t)wanted[at])
            return NO_MATCH;
    }
    return at;
}

static struct text after(struct text text, size_t size)
{
    return (struct text){text.data + size, text.size - size, text.more};
}

static unsigned digit_value(uint8_t c)
{
    if (!isxdigit(c))
        return UINT8_MAX;
    return isdigit(c) ? c - (unsigned)'0' : (c | 0x20U) - 'a' + 10;
}

static size_t match_escape(struct text text, const struct escape *escape, uint8_t byte)
{
    if (!escape->base)
        return escape->byte == byte ? match_exactly(text, escape->start) : NO_MATCH;
    size_t at = match_exactly(text, escape->start);
    if (!is_found(at))
        return at;
    unsigned number = 0;
    size_t last = at + escape->digits;
    for (; at < MIN(last, text.size) && digit_value(text.data[at]) < escape->base; at++)
        number = number * escape->base + digit_value(text.data[at]);
    if (at == text.size && (at < last || escape->end[0]))
        return text.more ? UNDECIDED : NO_MATCH;
    if (number != byte)
        return NO_MATCH;
    if (escape->end[0])
        return text.data[at] == (uint8_t)escape->end[0] ? at + 1 : NO_MATCH;
    return at == last ? at : NO_MATCH;
}

static size_t match_byte(struct text text, uint8_t byte)
{
    if (text.size == 0)
        return text.more ? UNDECIDED : NO_MATCH;
    for (size_t i = 0; !isalnum(text.data[0]) && i < COUNT_OF(escapes); i++) {
        bool starts = text.data[0] == (uint8_t)escapes[i].start[0];
        size_t match = starts ? match_escape(text, &escapes[i], byte) : NO_MATCH;
        if (match != NO_MATCH)
            return match;
    }
    return text.data[0] == byte ? 1 : NO_MATCH;
}

static size_t match_escaped(struct text text, const char *secret)
{
    size_t at = 0;
    for (; *secret; secret++) {
        size_t match = match_byte(after(text, at), (uint8_t)*secret);
        if (!is_found(match))
            return match;
        at += match;
    }
    return at;
}

static const char *next_secret(const struct redactor *redactor, const char *secret)
{
    const char *first = (const char *)buf_data(&redactor->secrets);
    const char *next = secret ? secret + strlen(secret) + 1 : first;
    return next < first + buf_size(&redactor->secrets) ? next : NULL;
}

/* The longest match. A secret may contain what looks like an escape, so try it literally too. */
static size_t match_any(const struct redactor *redactor, struct text text)
{
    size_t longest = NO_MATCH;
    for (const char *secret = NULL; (secret = next_secret(redactor, secret));) {
        size_t literal = match_exactly(text, secret), escaped = match_escaped(text, secret);
        longest = MAX(longest, MAX(literal, escaped));
    }
    return longest;
}

/* Returns how many leading bytes are settled: no match that is still undecided includes them. */
static size_t blank(const struct redactor *redactor, uint8_t *data, size_t size, bool more)
{
    for (size_t at = 0; at < size; at++) {
        if (!redactor->first_bytes[data[at]])
            continue;
        size_t match = match_any(redactor, (struct text){data + at, size - at, more});
        if (match == UNDECIDED)
            return at;
        memset(data + at, '*', match);
        at += match - (match > 0);
    }
    return size;
}

void redactor_add(struct redactor *redactor, const char *secret)
{
    size_t size = strlen(secret);
    if (size < REDACT_SECRET_MIN)
        return;
    for (const char *known = NULL; (known = next_secret(redactor, known));) {
        if (strcmp(known, secret) == 0)
            return;
    }
    redactor->secrets.secret = true;
    buf_append(&redactor->secrets, secret, size + 1);
    redactor->match_max_bytes = MAX(redactor->match_max_bytes, size * ESCAPE_MAX);
    redactor->settled = 0;
    redactor->first_bytes[(uint8_t)secret[0]] = true;
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        redactor->first_bytes[(uint8_t)escapes[i].start[0]] = true;
}

void redactor_blank(const struct redactor *redactor, void *data, size_t size)
{
    blank(redactor, data, size, false);
}

void redactor_feed(struct redactor *redactor, const void *data, size_t size)
{
    buf_append(&redactor->pending, data, size);
}

/* The bytes of the usual kinds of token, and of their escapes. */
static bool is_word_byte(uint8_t c)
{
    return isalnum(c) || (c && strchr("-_.~+/=:%\\&#;", c));
}

void redactor_release(struct redactor *redactor, enum release how, struct buf *out)
{
    struct buf *pending = &redactor->pending;
    size_t size = buf_size(pending), word = 0;
    out->failed |= pending->failed || redactor->secrets.failed;
    if (size == 0)
        return;
    uint8_t *data = pending->memory + pending->start;
    redactor->settled +=
        blank(redactor, data + redactor->settled, size - redactor->settled, how != RELEASE_ALL);
    while (how == RELEASE_WORDS && word < MIN(size, redactor->match_max_bytes) &&
           is_word_byte(data[size - word - 1]))
        word++;

    size_t released = MIN(redactor->settled, size - word);
    buf_append(out, data, released);
    buf_consume(pending, released);
    redactor->settled -= released;
}

void redactor_free(struct redactor *redactor)
{
    buf_free(&redactor->secrets);
    buf_free(&redactor->pending);
    *redactor = (struct redactor){0};
}

/* RFC 6455, 5.2. */
enum {
    WS_FIN = 0x80,
    WS_RESERVED = 0x70,
    WS_CONTROL = 0x08,
    WS_OPCODE = 0x0f,
    WS_MASKED = 0x80,
    WS_LENGTH_16 = 126,
    WS_LENGTH_64 = 127,
};

/* A gRPC message starts with a byte of flags and a four-byte length. */
enum {
    GRPC_HEADER_SIZE = 5,
    GRPC_COMPRESSED = 0x01,
};

static const char unreadable[] =
    "the origin sent a compressed or invalid message, which could hide the credential";

static uint64_t read_number(const uint8_t *data, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | data[i];
    return number;
}

static void write_websocket_header(struct frames *frames, uint64_t length, struct buf *out)
{
    uint8_t header[10] = {frames->opcode | (frames->last ? WS_FIN : 0), (uint8_t)length};
    size_t width = 0;
    if (length >= WS_LENGTH_16) {
        width = length > UINT16_MAX ? 8 : 2;
        header[1] = length > UINT16_MAX ? WS_LENGTH_64 : WS_LENGTH_16;
    }
    for (size_t i = 0; i < width; i++)
        header[2 + i] = (uint8_t)(length >> 8 * (width - 1 - i));
    buf_append(out, header, 2 + width);
    frames->opcode = 0;
}

/* Both start_*_frame() return the bytes consumed, zero to wait for more, or -1 for a fault. */
static int start_websocket_frame(struct frames *frames, struct redactor *redactor,
                                 const uint8_t *data, size_t size, struct buf *out)
{
    if (size < 2)
        return 0;
    if ((data[0] & WS_RESERVED) || (data[1] & WS_MASKED) ||
        ((data[0] & WS_CONTROL) && data[1] >= WS_LENGTH_16))
        return -1;
    if (data[0] & WS_CONTROL) {
        uint8_t frame[2 + WS_LENGTH_16];
        if (size < 2U + data[1])
            return 0;
        memcpy(frame, data, 2U + data[1]);
        redactor_blank(redactor, frame + 2, data[1]);
        buf_append(out, frame, 2U + data[1]);
        return 2 + data[1];
    }
    size_t width = data[1] == WS_LENGTH_64 ? 8 : 2 * (size_t)(data[1] == WS_LENGTH_16);
    if (size < 2 + width)
        return 0;
    frames->left = width ? read_number(data + 2, width) : data[1];
    if (frames->left > INT64_MAX)
        return -1;
    frames->last = data[0] & WS_FIN;
    frames->opcode |= data[0] & WS_OPCODE;
    /* What was held back from earlier fragments joins the last one (RFC 6455, 5.4). */
    if (frames->last)
        write_websocket_header(frames, buf_size(&redactor->pending) + frames->left, out);
    return 2 + (int)width;
}

static int start_grpc_frame(struct frames *frames, const uint8_t *data, size_t size,
                            struct buf *out)
{
    if (size < GRPC_HEADER_SIZE)
        return 0;
    if (data[0] & GRPC_COMPRESSED)
        return -1;
    frames->left = read_number(data + 1, GRPC_HEADER_SIZE - 1);
    frames->last = true;
    buf_append(out, data, GRPC_HEADER_SIZE);
    return GRPC_HEADER_SIZE;
}

static void release_payload(struct frames *frames, struct redactor *redactor, struct buf *out)
{
    if (frames->last) {
        redactor_release(redactor, frames->left == 0 ? RELEASE_ALL : RELEASE_WORDS, out);
        return;
    }
    struct buf fragment = {0};
    redactor_release(redactor, RELEASE_WORDS, &fragment);
    if (buf_size(&fragment) > 0)
        write_websocket_header(frames, buf_size(&fragment), out);
    buf_append(out, buf_data(&fragment), buf_size(&fragment));
    out->failed |= fragment.failed;
    buf_free(&fragment);
}

const char *redact_frames(struct frames *frames, struct redactor *redactor, struct buf *in,
                          struct buf *out)
{
    while (buf_size(in) > 0) {
        if (frames->left == 0) {
            int used =
                frames->framing == FRAMING_GRPC
                    ? start_grpc_frame(frames, buf_data(in), buf_size(in), out)
                    : start_websocket_frame(frames, redactor, buf_data(in), buf_size(in), out);
            if (used <= 0)
                return used < 0 ? unreadable : NULL;
            buf_consume(in, (size_t)used);
        }
        size_t size = (size_t)MIN(frames->left, buf_size(in));
        redactor_feed(redactor, buf_data(in), size);
        buf_consume(in, size);
        frames->left -= size;
        release_payload(frames, redactor, out);
    }
    return NULL;
}
