#include "wire/mcp.h"

#include "base/text.h"
#include "wire/json_body.h"

enum {
    ID_MAX_BYTES = 256,
    REFUSED = -32003, /* in JSON-RPC's range for a server's own errors */
};

/* A server's own method could do whatever a tool does. */
static const char *const other_methods[] = {
    "initialize",           "ping",      "server/discover",     "notifications/*",  "tools/list",
    "resources/*",          "prompts/*", "completion/complete", "logging/setLevel", "tasks/*",
    "subscriptions/listen", NULL};

/* A gateway may go by these headers, where the server behind it goes by the body. */
static bool contradicts(const struct http_head *request, const char *header, const char *text)
{
    for (struct http_field field = {0}; http_fields_next(&request->fields, &field);)
        if (http_names_alike(field.name, header) && strcmp(field.value, text) != 0)
            return true;
    return false;
}

static const char *read_call(struct body *body, const struct http_head *request, json_t *message)
{
    const char *fault = NULL;
    json_t *parameters = json_body_member(message, "params", &fault);
    const char *tool = json_body_text(json_body_member(parameters, "name", &fault));
    json_t *arguments = json_body_member(parameters, "arguments", &fault);
    if (fault || !tool)
        return fault ? fault : "the call names no tool";
    if (contradicts(request, "mcp-name", tool))
        return "the Mcp-Name header differs from the body";
    body_add_detail(body, "tool", tool, strlen(tool));
    body_add_json_detail(body, "arguments", arguments);
    return body_add_action(body, "tools", tool, strlen(tool));
}

static const char *read_message(struct body *body, const struct http_head *request, json_t *message)
{
    const char *fault = NULL;
    json_t *member = json_body_member(message, "method", &fault);
    json_t *id = json_object_get(message, "id");
    const char *method = member ? json_body_text(member) : ""; /* a response has none */
    if (fault || !method || !json_object_get(message, "jsonrpc"))
        return fault ? fault : "the body is not JSON-RPC";
    if (contradicts(request, "mcp-method", method))
        return "the Mcp-Method header differs from the body";
    if (!member)
        return NULL;
    if (json_is_number(id) || (json_is_string(id) && json_string_length(id) <= ID_MAX_BYTES))
        json_array_append(body->ids, id);
    body->lists_tools |= strcmp(method, "tools/list") == 0;
    if (strcmp(method, "tools/call") == 0)
        return read_call(body, request, message);
    return text_matches_any(method, other_methods) ? NULL : "its method is not one of MCP's";
}

const char *mcp_read(struct body *body, const struct http_head *request, struct reader bytes)
{
    /* A GET opens a stream, on which the answer to an earlier request may come. */
    body->lists_tools = strcmp(request->method, "GET") == 0;
    if (bytes.size == 0 && (body->lists_tools || strcmp(request->method, "DELETE") == 0))
        return NULL;
    if (strcmp(request->method, "POST") != 0)
        return "MCP comes by POST, or by a GET or DELETE with no body";
    json_t *document = NULL, *message;
    const char *fault = json_body_read(&document, request, bytes, 0);
    if (!fault)
        fault = json_body_check_batch(document);
    body->is_batch = json_is_array(document);
    body->ids = json_array();
    for (size_t i = 0; !fault && (message = json_body_entry(document, i)); i++)
        fault = read_message(body, request, message);
    json_decref(document);
    return fault;
}

void mcp_reject(struct buf *out, const struct body *body, const char *cause)
{
    json_t *errors = json_array(), *id;
    size_t i;
    json_array_foreach (body->ids, i, id)
        json_array_append_new(errors, json_pack("{ss sO s{si ss}}", "jsonrpc", "2.0", "id", id,
                                                "error", "code", REFUSED, "message", cause));
    json_body_append(out, body->is_batch ? errors : json_array_get(errors, 0));
    json_decref(errors);
}

void mcp_filter(struct buf *out, struct reader reply, mcp_lister *is_listed, const void *context)
{
    struct reader text = reply;
    size_t label_size = reader_starts_with(reply, "data:") ? strlen("data:") : 0;
    reader_take(&text, label_size);
    json_t *document = NULL, *message;
    if (memmem(text.data, text.size, "\"tools\"", 7))
        json_body_parse(&document, text, 0);
    bool changed = false;
    for (size_t i = 0; (message = json_body_entry(document, i)); i++) {
        json_t *tools = json_object_get(json_object_get(message, "result"), "tools");
        for (size_t at = json_array_size(tools); at-- > 0;) {
            const char *name = json_body_text(json_object_get(json_array_get(tools, at), "name"));
            if (!name || !is_listed(name, context))
                changed |= json_array_remove(tools, at) == 0;
        }
    }
    if (changed) {
        buf_append_text(out, label_size ? "data: " : "");
        json_body_append(out, document);
    } else {
        buf_append(out, reply.data, reply.size);
    }
    json_decref(document);
}
