#include "wire/http1.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "wire/http1_tidy.h"

static bool starts_method(const uint8_t *data, size_t size, bool whole)
{
#define METHOD_TEXT(number, name, text) #text,
    static const char *const methods[] = {HTTP_METHOD_MAP(METHOD_TEXT)};
#undef METHOD_TEXT
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strncmp(methods[i], (const char *)data, size) == 0 &&
            (!whole || methods[i][size] == '\0'))
            return true;
    }
    return false;
}

/* Methods are in capitals by custom. Other text may be all that another protocol's client sends. */
static bool looks_like_method(const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (!isupper(data[i]) && (i == 0 || islower(data[i])))
            return false;
    }
    return size < HTTP_METHOD_SIZE;
}

static enum wire_status recognize_target(const uint8_t *data, size_t size)
{
    if (data[0] == '/' || data[0] == '*')
        return WIRE_DONE;
    size_t compared = size < 4 ? size : 4;
    if (strncasecmp((const char *)data, "http", compared) != 0)
        return WIRE_INVALID;
    return compared == 4 ? WIRE_DONE : WIRE_MORE;
}

enum wire_status http1_recognize(const uint8_t *data, size_t size, bool needs_target)
{
    /* Servers skip blank lines and extra spaces, so these must not hide a request. */
    enum {
        PADDING_MAX = 64
    };
    size_t start = 0;
    while (start < size && (data[start] == '\r' || data[start] == '\n'))
        start++;
    size_t end = start;
    while (end < size && http_is_token_char(data[end]))
        end++;
    size_t target = end;
    while (target < size && (data[target] == ' ' || data[target] == '\t'))
        target++;

    if (start + target - end > PADDING_MAX)
        return WIRE_DONE;
    bool may_wait = !needs_target && looks_like_method(data + start, end - start);
    if (end == size)
        return may_wait || starts_method(data + start, end - start, false) ? WIRE_MORE
                                                                           : WIRE_INVALID;
    if (end == start || target == end)
        return WIRE_INVALID;
    bool known = starts_method(data + start, end - start, true);
    if (known && !needs_target)
        return WIRE_DONE;
    if (target == size)
        return known || may_wait ? WIRE_MORE : WIRE_INVALID;
    return recognize_target(data + target, size - target);
}

static struct http1_parser *parser_of(llhttp_t *llhttp)
{
    return CONTAINER_OF(llhttp, struct http1_parser, llhttp);
}

/* Records `fault`, if there is one, and returns what an llhttp callback must. */
static int fail_if(struct http1_parser *parser, const char *fault)
{
    if (fault)
        parser->fault = fault;
    return fault ? -1 : 0;
}

static struct buf *fields_of(const struct http1_parser *parser)
{
    struct http_message *message = parser->message;
    return message->head_received ? &message->trailers : &message->head.fields;
}

static int on_phrase(llhttp_t *llhttp, const char *data, size_t size)
{
    buf_append(&parser_of(llhttp)->message->head.phrase, data, size);
    return 0;
}

static int on_field_text(llhttp_t *llhttp, const char *data, size_t size)
{
    buf_append(fields_of(parser_of(llhttp)), data, size);
    return 0;
}

static int on_name_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = parser_of(llhttp);
    buf_append(fields_of(parser), "", 1);
    parser->value_start = buf_size(fields_of(parser));
    parser->in_value = true;
    return 0;
}

static int on_value_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = parser_of(llhttp);
    struct buf *fields = fields_of(parser);
    if (!parser->in_value)
        return 0;
    while (buf_size(fields) > parser->value_start &&
           isblank(buf_data(fields)[buf_size(fields) - 1]))
        fields->end--;
    buf_append(fields, "", 1);
    parser->in_value = false;
    return 0;
}

/* Only one plain "chunked" is understood the same way by everyone (RFC 9112, 6.1 and 6.3). */
static const char *check_framing(const struct http1_parser *parser)
{
    size_t codings = 0;
    for (struct http_field field = {0}; http_fields_next(&parser->message->head.fields, &field);) {
        if (strcasecmp(field.name, "transfer-encoding") != 0)
            continue;
        if (++codings > 1 || strcasecmp(field.value, "chunked") != 0 ||
            !(parser->llhttp.flags & F_CHUNKED))
            return "the transfer coding is not plain chunked";
    }
    if (codings == 0 && (parser->llhttp.flags & (F_CHUNKED | F_TRANSFER_ENCODING)))
        return "the transfer coding is not plain chunked";
    bool is_1_0_request = parser->is_1_0 && parser->llhttp.type == HTTP_REQUEST;
    if (codings > 0 && (is_1_0_request || parser->message->head.has_length))
        return "the body's framing is ambiguous";
    return NULL;
}

static int on_head_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = parser_of(llhttp);
    struct http_head *head = &parser->message->head;
    bool is_request = llhttp->type == HTTP_REQUEST;
    bool chunked = llhttp->flags & F_CHUNKED;
    on_value_complete(llhttp);
    parser->is_1_0 = llhttp->http_minor == 0;
    head->has_length = llhttp->flags & F_CONTENT_LENGTH;
    head->length = head->has_length ? llhttp->content_length : 0;
    if (fail_if(parser, check_framing(parser)) < 0)
        return -1;

    if (is_request) {
        head->has_body = head->length > 0 || chunked;
    } else {
        head->status = llhttp->status_code;
        head->has_body = http_response_has_body(head, parser->answers_head);
    }
    if (fail_if(parser, is_request ? http_finish_request(head) : http_finish_response(head)) < 0)
        return -1;
    head->ends_at_close = !is_request && head->has_body && !head->has_length && !chunked;
    bool asks_to_keep = parser->is_1_0 ? llhttp->flags & F_CONNECTION_KEEP_ALIVE
                                       : !(llhttp->flags & F_CONNECTION_CLOSE);
    parser->doubtful |= parser->is_1_0 && chunked; /* RFC 9112, 6.1 */
    parser->keeps_alive = asks_to_keep && !head->ends_at_close && !parser->doubtful;
    parser->part = chunked ? HTTP1_CHUNK_SIZE : HTTP1_DATA;
    parser->data_left = head->length;
    parser->message->head_received = true;

    /* The caller decides whether to switch protocols, so llhttp must not act on an Upgrade. */
    llhttp->upgrade = 0;
    return head->has_body ? 0 : 1;
}

static int on_chunk_size(llhttp_t *llhttp)
{
    struct http1_parser *parser = parser_of(llhttp);
    parser->data_left = llhttp->content_length;
    parser->part = parser->data_left > 0 ? HTTP1_DATA : HTTP1_FIELDS;
    return 0;
}

static int on_body(llhttp_t *llhttp, const char *data, size_t size)
{
    struct http1_parser *parser = parser_of(llhttp);
    http_body_append(parser->message, data, size);
    return fail_if(parser, parser->message->body.failed ? "out of memory" : NULL);
}

static int on_complete(llhttp_t *llhttp)
{
    struct http1_parser *parser = parser_of(llhttp);
    on_value_complete(llhttp);
    if (fail_if(parser, http_finish_trailers(&parser->message->trailers)) < 0)
        return -1;
    parser->message->received = true;
    return HPE_PAUSED;
}

void http1_parser_start(struct http1_parser *parser, llhttp_type_t type,
                        struct http_message *message)
{
    static const llhttp_settings_t settings = {
        .on_status = on_phrase,
        .on_header_field = on_field_text,
        .on_header_field_complete = on_name_complete,
        .on_header_value = on_field_text,
        .on_header_value_complete = on_value_complete,
        .on_headers_complete = on_head_complete,
        .on_chunk_header = on_chunk_size,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    *parser = (struct http1_parser){.message = message};
    llhttp_init(&parser->llhttp, type, &settings);
}

static void feed(struct http1_parser *parser, const uint8_t *data, size_t size)
{
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, (const char *)data, size);
    if (result != HPE_OK && !parser->message->received && !parser->fault)
        parser->fault = llhttp_get_error_reason(&parser->llhttp);
}

/* This and take_line() return how many bytes they took. */
static size_t take_data(struct http1_parser *parser, const uint8_t *data, size_t size)
{
    if (!parser->message->head.ends_at_close) {
        size = (size_t)MIN(size, parser->data_left);
        parser->data_left -= size;
        if (parser->data_left == 0)
            parser->part = HTTP1_CHUNK_END; /* unless this completes the message */
    }
    feed(parser, data, size);
    return size;
}

/* Writes the part that is whole in `lines` as llhttp is to see it. */
static const char *tidy_part(struct http1_parser *parser, struct buf *out)
{
    struct http_message *message = parser->message;
    const char *line = buf_text(&message->lines);
    bool is_request = parser->llhttp.type == HTTP_REQUEST;
    switch (parser->part) {
    case HTTP1_START_LINE:
        if (!line[0])
            return NULL; /* RFC 9112, 2.2 */
        parser->part = HTTP1_FIELDS;
        return is_request ? http1_tidy_request_line(out, line, &message->head)
                          : http1_tidy_status_line(out, line);
    case HTTP1_FIELDS:
        if (is_request)
            return http1_tidy_request_fields(out, &message->lines);
        if (message->head_received)
            return http1_tidy_response_trailers(out, &message->lines);
        return http1_tidy_response_fields(out, &message->lines, &parser->doubtful);
    case HTTP1_CHUNK_SIZE:
        return http1_tidy_chunk_size(out, line);
    default:
        assert(parser->part == HTTP1_CHUNK_END);
        parser->part = HTTP1_CHUNK_SIZE;
        buf_append_text(out, "\r\n");
        return line[0] ? "a chunk is longer than its size" : NULL;
    }
}

static void feed_part(struct http1_parser *parser)
{
    struct buf out = {0};
    parser->fault = tidy_part(parser, &out);
    if (out.failed || parser->message->lines.failed || parser->message->head.target.failed)
        parser->fault = "out of memory";
    if (!parser->fault)
        feed(parser, buf_data(&out), buf_size(&out));
    buf_free(&out);
    buf_free(&parser->message->lines);
    parser->line_start = 0;
}

/* Takes the line ending off the line that has just been completed. */
static const char *strip_line_end(struct http1_parser *parser)
{
    struct buf *lines = &parser->message->lines;
    const uint8_t *line = buf_data(lines) + parser->line_start;
    size_t whole_size = buf_size(lines) - parser->line_start, size = whole_size - 1;
    while (size > 0 && line[size - 1] == '\r')
        size--;
    lines->end -= whole_size - size;
    if (memchr(line, '\0', size))
        return "a line holds a NUL";
    if (parser->llhttp.type != HTTP_REQUEST || whole_size - size == strlen("\r\n"))
        return NULL;
    /* Servers differ on whether a bare LF ends a field or a chunk's line (RFC 9112, 2.2). */
    bool bounds_head =
        parser->part == HTTP1_START_LINE || (size == 0 && !parser->message->head_received);
    return bounds_head && whole_size - size == 1 ? NULL : "a line does not end in CR LF";
}

/* A line that starts with a blank continues the one before it (RFC 9112, 5.2). */
static void keep_field_line(struct http1_parser *parser)
{
    struct buf *lines = &parser->message->lines;
    uint8_t *line = lines->memory + lines->start + parser->line_start;
    if (parser->line_start > 0 && isblank(line[0]))
        line[-1] = ' ';
    buf_append(lines, "", 1);
    parser->line_start = buf_size(lines);
}

/* Field lines are gathered up to the blank line, since a later one can change an earlier one. */
static size_t take_line(struct http1_parser *parser, const uint8_t *data, size_t size)
{
    struct buf *lines = &parser->message->lines;
    const uint8_t *end = memchr(data, '\n', size);
    if (end)
        size = (size_t)(end - data) + 1;
    if (!parser->message->head_received)
        parser->head_size += size;
    parser->too_large = parser->head_size > HTTP_HEAD_MAX_BYTES;
    if (parser->too_large || buf_size(lines) + size > HTTP_HEAD_MAX_BYTES) {
        parser->fault = parser->too_large ? "the head is over 64 KiB"
                                          : "the trailers or a chunk's line are over 64 KiB";
        return size;
    }
    buf_append(lines, data, size);
    if (lines->failed)
        parser->fault = "out of memory";
    else if (end)
        parser->fault = strip_line_end(parser);
    if (!end || parser->fault)
        return size;

    if (parser->part == HTTP1_FIELDS && buf_size(lines) > parser->line_start)
        keep_field_line(parser);
    else
        feed_part(parser);
    return size;
}

enum wire_status http1_parse(struct http1_parser *parser, const uint8_t *data, size_t size,
                             size_t *used)
{
    for (*used = 0; *used < size && !parser->message->received && !parser->fault;) {
        if (parser->part == HTTP1_DATA)
            *used += take_data(parser, data + *used, size - *used);
        else
            *used += take_line(parser, data + *used, size - *used);
    }
    if (parser->fault) {
        *used = size;
        return WIRE_INVALID;
    }
    return parser->message->received ? WIRE_DONE : WIRE_MORE;
}

enum wire_status http1_parse_end(struct http1_parser *parser)
{
    if (!parser->fault && parser->message->head.ends_at_close)
        llhttp_finish(&parser->llhttp);
    if (parser->message->received)
        return WIRE_DONE;
    parser->fault = "the connection ended in the middle of a message";
    return WIRE_INVALID;
}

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
