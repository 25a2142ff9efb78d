/*
 * The input is an HTTP/1 request or response. It reads the same however it is cut, and what is
 * written anew from it is the same message, and exactly one. It is also read as a proxy's reply
 * to CONNECT, and as a request for a proxy.
 */
#include <stdio.h>
#include <sys/param.h>

#include "tests/fuzz/fuzz.h"
#include "wire/http1.h"
#include "wire/proxy.h"

enum kind {
    REQUEST,
    RESPONSE,
    RESPONSE_TO_HEAD,
};

struct parsed {
    struct http_message message;
    enum wire_status status;
    size_t used;
};

static struct parsed parse(enum kind kind, const uint8_t *data, size_t size, size_t step)
{
    struct parsed parsed = {.status = WIRE_MORE};
    struct http1_parser parser;
    http1_parser_start(&parser, kind == REQUEST ? HTTP_REQUEST : HTTP_RESPONSE, &parsed.message);
    parser.answers_head = kind == RESPONSE_TO_HEAD;
    for (size_t used; parsed.status == WIRE_MORE && parsed.used < size; parsed.used += used) {
        size_t given = MIN(step, size - parsed.used);
        parsed.status = http1_parse(&parser, data + parsed.used, given, &used);
        assert(used <= given);
    }
    if (parsed.status == WIRE_MORE)
        parsed.status = http1_parse_end(&parser);
    assert(parsed.status == WIRE_DONE ? parsed.message.head_received : parser.fault != NULL);
    return parsed;
}

static void check_same(const struct http_message *one, const struct http_message *other)
{
    const struct http_head *a = &one->head, *b = &other->head;
    assert(strcmp(a->method, b->method) == 0 && same_bytes(&a->target, &b->target));
    assert(strcmp(a->authority, b->authority) == 0 && strcmp(a->host, b->host) == 0);
    assert(a->status == b->status && same_bytes(&a->phrase, &b->phrase));
    assert(same_bytes(&a->fields, &b->fields) && strcmp(a->upgrade, b->upgrade) == 0);
    assert(a->has_body == b->has_body && a->has_length == b->has_length && a->length == b->length);
    assert(same_bytes(&one->body, &other->body) && same_bytes(&one->trailers, &other->trailers));
}

/* Parsers disagree about a CR or LF that stands alone, and about a line that is folded. */
static void check_lines(const struct buf *head)
{
    const uint8_t *text = buf_data(head);
    size_t size = buf_size(head);
    assert(memmem(text, size, "\r\n\r\n", 4) == text + size - 4 && !memchr(text, '\0', size));
    for (size_t i = 1; i < size; i++) {
        assert((text[i - 1] == '\r') == (text[i] == '\n'));
        assert(text[i - 1] != '\n' || (text[i] != ' ' && text[i] != '\t'));
    }
}

static void check_written_anew(enum kind kind, const struct http_message *message)
{
    struct buf out = {0};
    bool chunked = message->head.has_body && !message->head.has_length;
    http1_write_head(&out, &message->head, chunked, false);
    check_lines(&out);
    http1_write_body(&out, buf_data(&message->body), buf_size(&message->body), chunked);
    if (chunked)
        http1_write_last_chunk(&out, &message->trailers);
    size_t size = buf_size(&out);
    buf_append_text(&out, "GET /next HTTP/1.1\r\n\r\n");

    struct parsed again = parse(kind, buf_data(&out), buf_size(&out), SIZE_MAX);
    assert(again.status == WIRE_DONE && again.used == size);
    check_same(message, &again.message);
    http_message_free(&again.message);
    buf_free(&out);
}

/*
 * A request that is taken for another protocol could pass unread, so no cut may disguise one whose
 * method llhttp knows. Any other is recognised once its target has begun.
 */
static void check_recognition(const char *method, const uint8_t *data, size_t size)
{
    char start[HTTP_METHOD_SIZE + 1];
    int start_size = snprintf(start, sizeof start, "%s ", method);
    bool known = http1_recognize((const uint8_t *)start, (size_t)start_size, true) == WIRE_MORE;
    enum wire_status status = WIRE_MORE;
    for (size_t given = known ? 1 : size; given <= size && status == WIRE_MORE; given++)
        status = http1_recognize(data, given, true);
    assert(status == WIRE_DONE && http1_recognize(data, size, false) == WIRE_DONE);
}

/* What the tidying of a response lets in must never get into a request. */
static void check_request_was_plain(const uint8_t *data, size_t size, const struct parsed *parsed)
{
    const struct http_head *head = &parsed->message.head;
    assert(memmem(data, size, head->method, strlen(head->method)) && !head->ends_at_close);
    for (size_t i = 0; !head->has_body && i < parsed->used; i++)
        assert(data[i] != '\0' && (data[i] != '\r' || data[i + 1] == '\n'));
}

static void check_message(enum kind kind, const uint8_t *data, size_t size)
{
    struct parsed whole = parse(kind, data, size, SIZE_MAX);
    struct parsed split = parse(kind, data, size, 1 + size % 4);
    assert(whole.status == split.status);
    if (whole.status == WIRE_DONE) {
        const struct http_head *head = &whole.message.head;
        assert(whole.used == split.used && (!head->host[0] || is_canonical(head->host)));
        check_same(&whole.message, &split.message);
        bool forwardable = strcmp(head->method, "CONNECT") != 0;
        if (forwardable)
            check_written_anew(kind, &whole.message);
        if (forwardable && kind == REQUEST)
            check_recognition(head->method, data, size);
        if (kind == REQUEST)
            check_request_was_plain(data, size, &whole);
    }
    http_message_free(&whole.message);
    http_message_free(&split.message);
}

/* What follows a reply's head is the origin's, and must have no say in how the head is read. */
static void check_proxy_reply(const uint8_t *data, size_t size)
{
    size_t head_size = proxy_head_size(data, size);
    unsigned status = proxy_read_status(data, size);
    assert(head_size <= size && status < 1000);
    if (head_size == 0)
        return;
    assert(proxy_head_size(data, head_size) == head_size && !proxy_head_size(data, head_size - 1));
    assert(!proxy_read_status(data, head_size) || proxy_read_status(data, head_size) == status);
}

/* The proxy is asked for the target that was read, in one request. */
static void check_proxy_request(const uint8_t *data, size_t size)
{
    static const struct proxy_server server;
    struct authority target, again;
    size_t connect_size;
    if (proxy_read_request(&target, &connect_size, data, size) != WIRE_DONE)
        return;
    assert(connect_size <= size && (!target.name[0] || is_canonical(target.name)));
    struct buf out = {0};
    proxy_write_connect(&out, &server, &target);
    check_lines(&out);
    assert(proxy_read_request(&again, &connect_size, buf_data(&out), buf_size(&out)) == WIRE_DONE);
    assert(connect_size == buf_size(&out) && strcmp(again.name, target.name) == 0);
    assert(addr_equal(&again.address, &target.address) && again.port == target.port);
    buf_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum kind kind = REQUEST; kind <= RESPONSE_TO_HEAD; kind++)
        check_message(kind, data, size);
    check_proxy_reply(data, size);
    check_proxy_request(data, size);
    return 0;
}
