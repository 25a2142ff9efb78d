#include "wire/git_push.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    LENGTH_DIGITS = 4,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

static bool ends_with(const uint8_t *text, size_t size, const char *end)
{
    return size >= strlen(end) && memcmp(text + size - strlen(end), end, strlen(end)) == 0;
}

bool git_push_is(const struct http_head *request)
{
    return strcmp(request->method, "POST") == 0 &&
           !http_fields_get(&request->fields, "content-encoding") &&
           ends_with(buf_data(&request->target), buf_size(&request->target), "/git-receive-pack");
}

static size_t count_hex_digits(struct reader text)
{
    size_t count = 0;
    while (count < text.size && isxdigit(text.data[count]))
        count++;
    return count;
}

/* False at the flush packet, or on failure. The line comes without its capabilities and newline. */
static bool next_line(struct reader *body, struct reader *line)
{
    char digits[LENGTH_DIGITS + 1] = "";
    struct reader length = reader_take(body, LENGTH_DIGITS);
    body->failed |= count_hex_digits(length) != LENGTH_DIGITS;
    if (body->failed)
        return false;
    memcpy(digits, length.data, LENGTH_DIGITS);
    size_t size = strtoul(digits, NULL, 16);
    body->failed |= size > 0 && size <= LENGTH_DIGITS;
    if (size <= LENGTH_DIGITS)
        return false;
    *line = reader_take(body, size - LENGTH_DIGITS);
    if (body->failed)
        return false;
    line->size -= ends_with(line->data, line->size, "\n");
    line->size = strnlen((const char *)line->data, line->size);
    return true;
}

static struct reader take_id(struct reader *line)
{
    size_t size = count_hex_digits(*line);
    struct reader id = reader_take(line, size);
    line->failed |= reader_uint(line, 1) != ' ' || (size != SHA1_DIGITS && size != SHA256_DIGITS);
    return id;
}

bool git_push_next(struct reader *body, struct git_update *update)
{
    struct reader line;
    do {
        if (!next_line(body, &line))
            return false;
    } while (line.size > 8 && memcmp(line.data, "shallow ", 8) == 0);
    update->old_id = take_id(&line);
    update->new_id = take_id(&line);
    update->ref = line;
    body->failed |= line.failed || line.size == 0;
    return !body->failed;
}
