#include "worker/http/own_response.h"

#include <stdlib.h>

#include "worker/dns/reserved.h"
#include "worker/sandbox/recent.h"

static struct buf ca_certificate;

void own_response_set_ca(struct buf *pem)
{
    buf_free(&ca_certificate);
    ca_certificate = *pem;
    *pem = (struct buf){0};
}

void own_response_write(struct exchange *exchange, unsigned status, const char *type,
                        struct buf *body)
{
    struct http_message *response = &exchange->response;
    struct http_head *head = &response->head;
    http_message_free(response);
    response->body = *body;
    head->status = status;
    buf_append_text(&head->phrase, http_phrase(status));
    http_fields_add(&head->fields, "Content-Type", type);
    http_fields_add(&head->fields, "X-Content-Type-Options", "nosniff");
    http_fields_add(&head->fields, "Cache-Control", "no-store");
    head->has_length = true;
    head->length = buf_size(&response->body);
    head->has_body = strcmp(exchange->request.head.method, "HEAD") != 0;
    if (!head->has_body)
        buf_free(&response->body);
    response->head_received = response->received = true;
}

void own_response_give(struct exchange *exchange, unsigned status, const char *type,
                       struct buf *body, const char *detail)
{
    char *path;
    struct audit_record record = exchange_record(exchange, &path);
    record.verdict = AUDIT_NO_VERDICT;
    record.host = exchange->request.head.host;
    record.status = status;
    record.detail = detail;
    audit_fold(&record);
    free(path);
    exchange_enter(exchange, EXCHANGE_OVER);
    exchange->refused = true;
    own_response_write(exchange, status, type, body);
}

bool own_response_serve_internal(struct exchange *exchange)
{
    static const char detail[] = "answered by postern";
    const struct conn *conn = exchange->session->conn;
    const struct http_head *head = &exchange->request.head;
    if (conn->protocol != PROTOCOL_HTTP || strcmp(head->host, INTERNAL_HOST) != 0)
        return false;
    char *path = http_path(head);
    bool reads = strcmp(head->method, "GET") == 0 || strcmp(head->method, "HEAD") == 0;
    struct buf body = {0};
    if (reads && path && strcmp(path, "/denials") == 0) {
        struct audit_record reader = {0};
        owner_describe(conn->owner, &reader);
        recent_write(&body, conn->sandbox, &reader);
        own_response_give(exchange, 200, "application/json", &body, detail);
    } else if (reads && path && strcmp(path, INTERNAL_CA_PATH) == 0 && buf_size(&ca_certificate)) {
        buf_append(&body, buf_data(&ca_certificate), buf_size(&ca_certificate));
        own_response_give(exchange, 200, "application/x-pem-file", &body, detail);
    } else {
        buf_append_text(&body, INTERNAL_GREETING
                        " Nothing can be changed "
                        "here. GET /denials lists what it has denied, and why.\n");
        own_response_give(exchange, reads ? 404 : 405, "text/plain; charset=utf-8", &body, detail);
        if (!reads)
            http_fields_add(&exchange->response.head.fields, "Allow", "GET, HEAD");
    }
    free(path);
    return true;
}
