#include "worker/http/tool_list.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "policy/body.h"
#include "wire/mcp.h"
#include "worker/http/stream.h"

#define MESSAGE_MAX_BYTES (8 * MIB)

struct tool_list {
    struct http_message *source, reply;
    struct buf message; /* the whole of a JSON body, or one line of an event stream */
    bool filters, is_stream;
};

static bool is_named(const char *name, const void *wanted)
{
    return strcasecmp(name, wanted) == 0;
}

int tool_list_prepare(struct exchange *exchange)
{
    if (!exchange->body.lists_tools ||
        rule_body_kind(exchange->decision.verdict.rule) != BODY_MCP ||
        policy_mode(exchange->decision.policy) == POLICY_OBSERVE)
        return 0;
    struct tool_list *list = exchange->tool_list = calloc(1, sizeof *list);
    if (!list)
        return -ENOMEM;
    list->source = exchange->reply;
    exchange->reply = &list->reply;
    http_fields_drop(&exchange->request.head.fields, is_named, "accept-encoding");
    http_fields_add(&exchange->request.head.fields, "Accept-Encoding", "identity");
    return 0;
}

static void pass_head(struct tool_list *list)
{
    struct http_head *head = &list->reply.head;
    *head = list->source->head;
    list->source->head.phrase = list->source->head.fields = (struct buf){0};
    const char *type = http_fields_get(&head->fields, "content-type");
    list->is_stream = type && strcasestr(type, "text/event-stream") == type;
    list->filters = head->status == 200 && !http_fields_get(&head->fields, "content-encoding") &&
                    (list->is_stream || (type && strcasestr(type, "application/json") == type));
    head->has_length &= !list->filters;
    list->reply.head_received = true;
}

static bool is_listed(const char *tool, const void *rule)
{
    return rule_lists_tool(rule, tool);
}

static void pass_message(struct tool_list *list, const struct rule *rule)
{
    struct buf *message = &list->message;
    mcp_filter(&list->reply.body, reader_make(buf_data(message), buf_size(message)), is_listed,
               rule);
    list->reply.body.failed |= message->failed;
    buf_free(message);
}

static void pass_body(struct tool_list *list, const struct rule *rule)
{
    struct buf *in = &list->source->body;
    const uint8_t *start = buf_data(in), *end = start + buf_size(in);
    for (const uint8_t *at = start; list->filters && list->is_stream && at < end; at++) {
        if (*at != '\n' && *at != '\r')
            continue;
        buf_append(&list->message, start, (size_t)(at - start));
        pass_message(list, rule);
        buf_append(&list->reply.body, at, 1);
        start = at + 1;
    }
    buf_append(list->filters ? &list->message : &list->reply.body, start, (size_t)(end - start));
    list->reply.body.failed |= in->failed;
    buf_consume(in, buf_size(in));
    if (list->source->received || buf_size(&list->message) > MESSAGE_MAX_BYTES) {
        pass_message(list, rule);
        list->filters &= list->is_stream;
    }
}

void tool_list_advance(struct exchange *exchange)
{
    struct tool_list *list = exchange->tool_list;
    if (!list || !list->source->head_received || list->reply.received ||
        buf_size(&list->reply.body) >= STREAM_FULL)
        return;
    struct http_message *source = list->source, *reply = &list->reply;
    exchange->session->moved |=
        !reply->head_received || buf_size(&source->body) > 0 || source->received;
    if (!reply->head_received)
        pass_head(list);
    size_t old_size = buf_size(&reply->body);
    pass_body(list, exchange->decision.verdict.rule);
    reply->body_total += buf_size(&reply->body) - old_size;
    reply->received = source->received;
    reply->truncated = source->truncated;
    if (reply->received) {
        reply->trailers = source->trailers;
        source->trailers = (struct buf){0};
    }
}

size_t tool_list_memory(const struct tool_list *list)
{
    return list ? sizeof *list + list->message.capacity + list->reply.body.capacity +
                      list->reply.head.fields.capacity + list->source->body.capacity
                : 0;
}

void tool_list_free(struct exchange *exchange)
{
    struct tool_list *list = exchange->tool_list;
    if (!list)
        return;
    exchange->reply = list->source;
    exchange->tool_list = NULL;
    http_message_free(&list->reply);
    buf_free(&list->message);
    free(list);
}
