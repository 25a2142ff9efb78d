#include "wire/redact.h"

#include <ctype.h>
#include <sys/param.h>

/* A match is its length, or one of these. */
#define NO_MATCH ((size_t)0)
#define UNDECIDED SIZE_MAX /* the bytes ran out first */

enum {
    ESCAPE_MAX = sizeof "&#x002f;" - 1
};

struct text {
    const uint8_t *data;
    size_t size;
    bool open; /* more may follow */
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
            return text.open ? UNDECIDED : NO_MATCH;
        if (text.data[at] != (uint8_t)wanted[at])
            return NO_MATCH;
    }
    return at;
}

static struct text after(struct text text, size_t size)
{
    return (struct text){text.data + size, text.size - size, text.open};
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
        return text.open ? UNDECIDED : NO_MATCH;
    if (number != byte)
        return NO_MATCH;
    if (escape->end[0])
        return text.data[at] == (uint8_t)escape->end[0] ? at + 1 : NO_MATCH;
    return at == last ? at : NO_MATCH;
}

static size_t match_byte(struct text text, uint8_t byte)
{
    if (text.size == 0)
        return text.open ? UNDECIDED : NO_MATCH;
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

/* The longest match. A secret may itself hold what looks like an escape, so it is tried bare too.
 */
static size_t match_any(const struct redactor *redactor, struct text text)
{
    size_t longest = NO_MATCH;
    for (const char *secret = NULL; (secret = next_secret(redactor, secret));) {
        size_t bare = match_exactly(text, secret), escaped = match_escaped(text, secret);
        longest = MAX(longest, MAX(bare, escaped));
    }
    return longest;
}

/* Returns how many bytes are settled. */
static size_t blank(const struct redactor *redactor, uint8_t *data, size_t size, bool open)
{
    for (size_t at = 0; at < size; at++) {
        if (!redactor->begins[data[at]])
            continue;
        size_t match = match_any(redactor, (struct text){data + at, size - at, open});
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
    redactor->reach = MAX(redactor->reach, size * ESCAPE_MAX);
    redactor->settled = 0;
    redactor->begins[(uint8_t)secret[0]] = true;
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        redactor->begins[(uint8_t)escapes[i].start[0]] = true;
}

void redactor_blank(const struct redactor *redactor, void *data, size_t size)
{
    blank(redactor, data, size, false);
}

void redactor_take(struct redactor *redactor, const void *data, size_t size)
{
    buf_append(&redactor->held, data, size);
}

/* The bytes of the usual kinds of token, and of their escapes. */
static bool is_word_byte(uint8_t c)
{
    return isalnum(c) || (c && strchr("-_.~+/=:%\\&#;", c));
}

void redactor_release(struct redactor *redactor, enum release how, struct buf *out)
{
    struct buf *held = &redactor->held;
    size_t size = buf_size(held), word = 0;
    out->failed |= held->failed || redactor->secrets.failed;
    if (size == 0)
        return;
    uint8_t *data = held->memory + held->start;
    redactor->settled +=
        blank(redactor, data + redactor->settled, size - redactor->settled, how != RELEASE_ALL);
    while (how == RELEASE_WORDS && word < MIN(size, redactor->reach) &&
           is_word_byte(data[size - word - 1]))
        word++;

    size_t released = MIN(redactor->settled, size - word);
    buf_append(out, data, released);
    buf_consume(held, released);
    redactor->settled -= released;
}

void redactor_free(struct redactor *redactor)
{
    buf_free(&redactor->secrets);
    buf_free(&redactor->held);
    *redactor = (struct redactor){0};
}
