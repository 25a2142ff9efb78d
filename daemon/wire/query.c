#include "wire/query.h"

#include <ctype.h>
#include <stdlib.h>

int percent_byte(const char *text, size_t size)
{
    if (size < 3 || text[0] != '%' || !isxdigit((unsigned char)text[1]) ||
        !isxdigit((unsigned char)text[2]))
        return -1;
    return (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

size_t percent_decode(char *text, size_t size)
{
    size_t kept = 0;
    for (size_t i = 0; i < size; kept++) {
        int byte = percent_byte(text + i, size - i);
        text[kept] = (char)(byte < 0 ? text[i] : byte);
        i += byte < 0 ? 1 : 3;
    }
    return kept;
}

struct reader path_of(const struct http_head *request)
{
    struct reader target = reader_make(buf_data(&request->target), buf_size(&request->target));
    return reader_until(&target, '?');
}

struct reader query_of(const struct http_head *request)
{
    struct reader target = reader_make(buf_data(&request->target), buf_size(&request->target));
    reader_until(&target, '?');
    return target;
}

static void decode(struct buf *out, struct reader text)
{
    buf_clear(out);
    uint8_t *room = buf_reserve(out, text.size + 1);
    if (!room)
        return;
    for (size_t i = 0; i < text.size; i++)
        room[i] = text.data[i] == '+' ? ' ' : text.data[i];
    buf_commit(out, percent_decode((char *)room, text.size));
}

bool query_next(struct reader *query, struct buf *name, struct buf *value)
{
    struct reader parameter = {0};
    while (parameter.size == 0 && query->size > 0)
        parameter = reader_until(query, '&');
    if (parameter.size == 0)
        return false;
    decode(name, reader_until(&parameter, '='));
    decode(value, parameter);
    return true;
}
