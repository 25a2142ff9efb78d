#include <stdio.h>

#include "wire/http1.h"

static void write_field(struct buf *out, const char *name, const char *value)
{
    buf_append_text(out, name);
    buf_append(out, ": ", 2);
    buf_append_text(out, value);
    buf_append(out, "\r\n", 2);
}

static void write_fields(struct buf *out, const struct buf *fields)
{
    out->failed |= fields->failed;
    out->secret |= fields->secret;
    for (struct http_field field = {0}; http_fields_next(fields, &field);)
        write_field(out, field.name, field.value);
}

void http1_write_head(struct buf *out, const struct http_head *head, bool chunked, bool close)
{
    if (head->status) {
        buf_append_text(out, "HTTP/1.1 ");
        buf_append_number(out, head->status);
        buf_append(out, " ", 1);
        buf_append(out, buf_data(&head->phrase), buf_size(&head->phrase));
        buf_append(out, "\r\n", 2);
    } else {
        buf_append_text(out, head->method);
        buf_append(out, " ", 1);
        buf_append(out, buf_data(&head->target), buf_size(&head->target));
        buf_append_text(out, " HTTP/1.1\r\n");
        write_field(out, "Host", head->authority);
    }
    write_fields(out, &head->fields);

    if (chunked) {
        write_field(out, "Transfer-Encoding", "chunked");
    } else if (head->has_length) {
        buf_append_text(out, "Content-Length: ");
        buf_append_number(out, head->length);
        buf_append(out, "\r\n", 2);
    }
    if (head->upgrade[0]) {
        write_field(out, "Connection", "Upgrade");
        write_field(out, "Upgrade", head->upgrade);
    } else if (close) {
        write_field(out, "Connection", "close");
    }
    buf_append(out, "\r\n", 2);
}

void http1_write_body(struct buf *out, const uint8_t *data, size_t size, bool chunked)
{
    if (size == 0)
        return;
    if (chunked) {
        char line[24];
        snprintf(line, sizeof line, "%zx\r\n", size);
        buf_append_text(out, line);
    }
    buf_append(out, data, size);
    buf_append(out, "\r\n", chunked ? 2 : 0);
}

void http1_write_last_chunk(struct buf *out, const struct buf *trailers)
{
    buf_append_text(out, "0\r\n");
    write_fields(out, trailers);
    buf_append(out, "\r\n", 2);
}
