#include "worker/http/held.h"

#include <string.h>

#include "worker/http/session.h"
#include "worker/tcp/conn.h"

#define PREVIEW_MAX (2 * KIB)
#define FIELDS_SHOWN_MAX (4 * KIB)

static json_t *escaped(const void *data, size_t size)
{
    struct buf text = {0};
    text_escape(&text, data, size);
    json_t *string = json_string(buf_text(&text));
    if (text.failed) {
        json_decref(string);
        string = NULL;
    }
    buf_free(&text);
    return string;
}

static json_t *describe_url(const struct exchange *exchange)
{
    const struct http_head *head = &exchange->request.head;
    bool tls = exchange->decision.protocol == PROTOCOL_TLS;
    unsigned port = exchange->session->conn->destination.port;
    struct buf url = {0};
    buf_printf(&url, "%s://%s", tls ? "https" : "http", exchange->decision.host);
    if (port != (tls ? 443 : 80))
        buf_printf(&url, ":%u", port);
    buf_append(&url, buf_data(&head->target), buf_size(&head->target));
    json_t *string = url.failed ? NULL : escaped(buf_data(&url), buf_size(&url));
    buf_free(&url);
    return string;
}

/* As many as fit. The sizes beside them tell whether that is all. */
static json_t *describe_fields(const struct buf *fields)
{
    json_t *list = json_array();
    size_t shown = 0;
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        size_t name_size = strlen(field.name), value_size = strlen(field.value);
        if ((shown += name_size + value_size + 2) > FIELDS_SHOWN_MAX)
            break;
        json_array_append_new(list, json_pack("[oo]", escaped(field.name, name_size),
                                              escaped(field.value, value_size)));
    }
    return list;
}

json_t *held_describe(const struct exchange *exchange, const struct buf *body,
                      const char *body_sha256, uint64_t left_ms)
{
    const struct conn *conn = exchange->session->conn;
    const struct http_message *request = &exchange->request;
    const struct http_head *head = &request->head;
    const uint8_t *target = buf_data(&head->target), *end = target + buf_size(&head->target);
    const uint8_t *mark = memchr(target, '?', buf_size(&head->target));
    const uint8_t *path_end = mark ? mark : end, *query = mark ? mark + 1 : end;
    size_t preview_size = buf_size(body) < PREVIEW_MAX ? buf_size(body) : PREVIEW_MAX;
    bool fields_cut = buf_size(&head->fields) > FIELDS_SHOWN_MAX ||
                      buf_size(&request->trailers) > FIELDS_SHOWN_MAX;

    // clang-format off
    return json_pack("{ss ss ss so ss si so so so so sb so sI ss so sb ss sI}",
        "id", exchange->approval,
        "sandbox", conn->sandbox->name,
        "method", head->method,
        "url", describe_url(exchange),
        "host", exchange->decision.host,
        "port", conn->destination.port,
        "path", escaped(target, (size_t)(path_end - target)),
        "query", escaped(query, (size_t)(end - query)),
        "headers", describe_fields(&head->fields),
        "trailers", describe_fields(&request->trailers),
        "headers_cut", fields_cut,
        "upgrade", escaped(head->upgrade, strlen(head->upgrade)),
        "body_size", (json_int_t)buf_size(body),
        "body_sha256", body_sha256,
        "body_preview", escaped(buf_data(body), preview_size),
        "body_preview_cut", preview_size < buf_size(body),
        "rule", rule_source(exchange->decision.verdict.rule),
        "expires_in_ms", (json_int_t)left_ms);
    // clang-format on
}
