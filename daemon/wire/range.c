#include "wire/range.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

/* A missing number. It is above any that is read, and a margin can be added without overflow. */
#define UNBOUNDED (UINT64_MAX / 2)

enum {
    DIGITS_MAX = 18,
    VALUE_SIZE = 80,
};

/* Azure's storage prefers a header of its own. */
static const char *const range_names[] = {"x-ms-range", "Range"};

/* Reads the prefix `start`, which must be there, and then a number: UNBOUNDED if it is missing. */
static bool read_number(const char **text, const char *start, uint64_t *number)
{
    if (strncasecmp(*text, start, strlen(start)) != 0)
        return false;
    *text += strlen(start);
    *number = isdigit((unsigned char)**text) ? 0 : UNBOUNDED;
    for (int i = 0; i < DIGITS_MAX && isdigit((unsigned char)**text); i++, ++*text)
        *number = *number * 10 + (uint64_t)(**text - '0');
    return true;
}

static bool is_range_field(const char *name, const void *unused)
{
    (void)unused;
    return http_names_alike(name, range_names[0]) || http_names_alike(name, range_names[1]);
}

void range_widen(struct range *range, struct http_head *request, uint64_t margin)
{
    const char *name = range_names[!http_fields_get(&request->fields, range_names[0])];
    const char *text = http_fields_get(&request->fields, name);
    /* Some APIs page through lists with other units. */
    if (range->margin || !text || !strcasestr(text, "bytes") || strcmp(request->method, "GET") != 0)
        return;
    bool is_single = read_number(&text, "bytes=", &range->first) &&
                     read_number(&text, "-", &range->last) && !*text;
    range->is_suffix = range->first == UNBOUNDED;
    http_fields_drop(&request->fields, is_range_field, NULL);
    if (!is_single || (range->is_suffix ? range->last == UNBOUNDED : range->first > range->last))
        return;

    char value[VALUE_SIZE];
    uint64_t first = range->first - MIN(range->first, margin), last = range->last + margin;
    if (range->is_suffix)
        snprintf(value, sizeof value, "bytes=-%" PRIu64, last);
    else if (range->last == UNBOUNDED)
        snprintf(value, sizeof value, "bytes=%" PRIu64 "-", first);
    else
        snprintf(value, sizeof value, "bytes=%" PRIu64 "-%" PRIu64, first, last);
    http_fields_add(&request->fields, name, value);
    range->margin = margin;
}

static bool is_stale_after_narrowing(const char *name, const void *unused)
{
    (void)unused;
    return strcasecmp(name, "content-range") == 0 || strcasecmp(name, "content-digest") == 0 ||
           strcasecmp(name, "content-md5") == 0;
}

/* Describes `size` bytes from `first`. A size of zero means 416, Range Not Satisfiable. */
static void set_content_range(struct http_head *response, uint64_t first, uint64_t size,
                              uint64_t total)
{
    struct buf value = {0};
    if (size > 0) {
        buf_printf(&value, "bytes %" PRIu64 "-%" PRIu64 "/", first, first + size - 1);
    } else {
        buf_append_text(&value, "bytes */");
        response->status = 416;
        buf_clear(&response->phrase);
    }
    if (total == UNBOUNDED)
        buf_append_text(&value, "*");
    else
        buf_append_number(&value, total);
    http_fields_drop(&response->fields, is_stale_after_narrowing, NULL);
    http_fields_add(&response->fields, "Content-Range", buf_text(&value));
    response->fields.failed |= value.failed;
    buf_free(&value);
    response->has_length = true;
    response->ends_at_close = false;
    response->length = size;
    response->has_body = size > 0;
}

const char *range_narrow(struct range *range, struct http_head *response)
{
    static const char unasked[] = "the origin sent a range that could hold part of the credential";
    const char *text = http_fields_get(&response->fields, "content-range");
    range->take = UINT64_MAX;
    /* Some APIs page through lists with "0-24/100". Several ranges of bytes come with no header. */
    if (response->status != 206 || !response->has_body || (text && !strcasestr(text, "bytes")))
        return NULL;
    uint64_t start, end, total;
    if (!range->margin || !text || !read_number(&text, "bytes ", &start) ||
        !read_number(&text, "-", &end) || !read_number(&text, "/", &total) || start > end ||
        end >= total || (range->is_suffix && total == UNBOUNDED))
        return unasked;

    uint64_t first = range->is_suffix ? total - MIN(total, range->last) : range->first;
    uint64_t stop = range->is_suffix ? total : MIN(range->last + 1, total);
    if (end + 1 < total)
        stop = MIN(stop, end + 1 - MIN(end + 1, range->margin));
    if (start > first - MIN(first, range->margin) || (stop <= first && first < total))
        return unasked;
    range->skip = first - start;
    range->take = stop - MIN(stop, first);
    set_content_range(response, first, range->take, total);
    return NULL;
}
