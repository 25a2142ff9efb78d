#include "wire/http2.h"

#include <stdlib.h>
#include <string.h>

static bool equals(const char *text, const char *other)
{
    return text[0] == other[0] && strcmp(text, other) == 0;
}

/* HTTP/2 may send each cookie alone, and HTTP/1 takes only one line (RFC 9113, 8.2.3). */
static const char *copy_fields(struct http_head *head, const struct buf *fields)
{
    struct buf cookies = {0};
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        if (equals(field.name, "content-length")) {
            head->has_length = true;
            head->length = strtoull(field.value, NULL, 10);
        } else if (equals(field.name, "cookie")) {
            buf_append(&cookies, "; ", buf_size(&cookies) > 0 ? 2 : 0);
            buf_append_text(&cookies, field.value);
        } else if (field.name[0] != ':') {
            http_fields_add(&head->fields, field.name, field.value);
        }
    }
    if (buf_size(&cookies) > 0)
        http_fields_add(&head->fields, "cookie", buf_text(&cookies));
    bool failed = fields->failed || cookies.failed;
    buf_free(&cookies);
    return failed ? "out of memory" : NULL;
}

static bool copy_value(char *to, size_t capacity, const struct buf *fields, const char *name)
{
    const char *value = http_fields_get(fields, name);
    bool fits = memccpy(to, value ? value : "", '\0', capacity) != NULL;
    to[capacity - 1] = '\0';
    return fits;
}

const char *http2_read_request(struct http_head *head, const struct buf *fields, bool ended)
{
    if (!copy_value(head->authority, sizeof head->authority, fields, ":authority"))
        return "the host is too long";
    if (!copy_value(head->method, sizeof head->method, fields, ":method"))
        return "the method is too long";
    const char *path = http_fields_get(fields, ":path");
    buf_append_text(&head->target, path ? path : "");
    const char *fault = copy_fields(head, fields);

    head->has_body = !ended && (!head->has_length || head->length > 0);
    /* HTTP/1 servers expect a Content-Length with these methods, even 0 (RFC 9110, 8.6). */
    if (ended && (equals(head->method, "POST") || equals(head->method, "PUT") ||
                  equals(head->method, "PATCH")))
        head->has_length = true;
    return fault ? fault : http_finish_request(head);
}

const char *http2_read_response(struct http_head *head, const struct buf *fields, bool answers_head)
{
    const char *status = http_fields_get(fields, ":status");
    head->status = status ? (unsigned)strtoul(status, NULL, 10) : 0;
    if (head->status == 101)
        return "the origin switched protocols unasked";
    buf_append_text(&head->phrase, http_phrase(head->status));
    const char *fault = copy_fields(head, fields);
    head->has_body = http_response_has_body(head, answers_head);
    return fault ? fault : http_finish_response(head);
}
