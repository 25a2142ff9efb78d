#include "worker/http/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "worker/http/approvals.h"
#include "worker/http/credential_inject.h"
#include "worker/http/echo.h"
#include "worker/http/judge.h"
#include "worker/http/origins.h"
#include "worker/http/peer.h"
#include "worker/http/refusal.h"
#include "worker/http/request_quota.h"
#include "worker/http/session.h"
#include "worker/tcp/conn.h"

enum {
    RETRIES_MAX = 3
};

struct exchange *exchange_new(struct session *session)
{
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (!exchange)
        return NULL;
    exchange->session = session;
    exchange->reply = &exchange->response;
    list_append(&session->exchanges, &exchange->link);
    return exchange;
}

const char *exchange_host(const struct exchange *exchange)
{
    const struct session *session = exchange->session;
    return session->name[0] ? session_sni(session) : exchange->request.head.host;
}

void exchange_leave_origin(struct exchange *exchange)
{
    approvals_forget(exchange);
    audit_cancel(&exchange->logged);
    if (exchange->origin)
        exchange->origin->codec->detach(exchange->origin, exchange);
    exchange->origin = NULL;
    exchange->state = EXCHANGE_OVER;
    exchange->session->moved = true;
}

void exchange_free(struct exchange *exchange)
{
    if (exchange->hold)
        approvals_lapse(exchange, "the client left");
    exchange_leave_origin(exchange);
    quota_release(&exchange->usage);
    echo_free(exchange);
    http_message_free(&exchange->request);
    http_message_free(&exchange->response);
    http_head_free(&exchange->interim);
    decision_clear(&exchange->decision);
    list_remove(&exchange->link);
    free(exchange);
}

static size_t head_weight(const struct http_head *head)
{
    return head->target.capacity + head->phrase.capacity + head->fields.capacity;
}

/* A head counts twice, since nghttp2 has a copy until it is sent. */
static size_t message_weight(const struct http_message *message)
{
    return 2 * head_weight(&message->head) + message->body.capacity + message->trailers.capacity;
}

size_t exchange_weight(const struct exchange *exchange)
{
    return sizeof *exchange + message_weight(&exchange->request) +
           message_weight(&exchange->response) + head_weight(&exchange->interim) +
           (exchange->echo ? message_weight(exchange->reply) + echo_weight(exchange->echo) : 0);
}

/* The caller frees `*path`, which the record points to. */
static struct audit_record start_record(const struct exchange *exchange, char **path)
{
    const struct http_head *head = &exchange->request.head;
    struct audit_record record =
        conn_record(exchange->session->conn, AUDIT_REQUEST, &exchange->decision);
    record.method = head->method;
    record.path = *path = exchange->request.head_received ? http_path(head) : NULL;
    record.irregular = record.path && policy_request_is_irregular(head);
    record.approval = exchange->approval;
    return record;
}

void exchange_log_held(struct exchange *exchange)
{
    char *path;
    struct audit_record record = start_record(exchange, &path);
    json_t *extra = json_pack("{ss}", "action", "held");
    record.verdict = AUDIT_NO_VERDICT;
    record.extra = extra;
    audit_fold(&record);
    json_decref(extra);
    free(path);
}

static int log_request(struct exchange *exchange, unsigned status, const char *detail)
{
    struct conn *conn = exchange->session->conn;
    char *path;
    struct audit_record record = start_record(exchange, &path);
    record.status = status;
    record.detail = detail;
    record.credential = exchange->credential_count > 0 && exchange->decision.verdict.allow;
    if (exchange->origin)
        record.upstream = exchange->origin->upstream;

    int error = 0;
    if (exchange->decision.verdict.allow)
        error = path ? audit_append(&record) : -ENOMEM;
    else
        sandbox_log_denial(conn->sandbox, &record);
    free(path);
    return error;
}

static void answer(struct exchange *exchange, unsigned status, const char *detail)
{
    exchange_leave_origin(exchange);
    if (exchange->reply->head_sent) {
        exchange->broken = detail ? detail : reason_explain(exchange->decision.verdict.reason);
        return;
    }
    exchange->refused = true;
    echo_free(exchange);
    refusal_write(exchange, status, detail);
}

void exchange_refuse(struct exchange *exchange, struct verdict verdict, unsigned status,
                     const char *detail)
{
    exchange->decision.verdict = verdict;
    if (exchange->decision.protocol == PROTOCOL_NONE) {
        exchange->decision.protocol = session_protocol(exchange->session);
        const char *host = session_sni(exchange->session);
        memcpy(exchange->decision.host, host, strlen(host) + 1);
    }
    if (status == 0)
        status = refusal_status(verdict.reason);
    log_request(exchange, status, detail);
    answer(exchange, status, detail);
}

void exchange_break(struct exchange *exchange, const char *detail)
{
    exchange_leave_origin(exchange);
    exchange->broken = detail;
}

bool exchange_is_repeatable(const struct exchange *exchange)
{
    const struct http_head *head = &exchange->request.head;
    return !head->has_body && !exchange->response.head_received && !exchange->approval[0] &&
           (strcmp(head->method, "GET") == 0 || strcmp(head->method, "HEAD") == 0);
}

bool exchange_retry(struct exchange *exchange)
{
    if (exchange->retry_count++ >= RETRIES_MAX)
        return false;
    exchange_leave_origin(exchange);
    http_message_free(&exchange->response);
    exchange->request.head_sent = exchange->request.sent = false;
    exchange->state = EXCHANGE_ROUTING;
    return true;
}

void exchange_fail(struct exchange *exchange, const char *detail)
{
    if (exchange->response.head_received) {
        exchange_break(exchange, detail);
        return;
    }
    exchange->decision.verdict = (struct verdict){.reason = REASON_CONNECT_FAILED};
    answer(exchange, refusal_status(REASON_CONNECT_FAILED), detail);
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct exchange *exchange = CONTAINER_OF(wait, struct exchange, logged);
    if (error < 0)
        exchange_refuse(exchange, (struct verdict){.reason = REASON_AUDIT_UNAVAILABLE}, 0, NULL);
    else
        exchange->state = EXCHANGE_FORWARDING;
    session_wake(exchange->session);
}

static void judge(struct exchange *exchange)
{
    struct conn *conn = exchange->session->conn;
    struct http_head *head = &exchange->request.head;
    const char *detail = judge_request(exchange);
    exchange->session->moved = true;
    exchange->session->awaiting_head = false;
    if (!exchange->decision.verdict.allow) {
        exchange_refuse(exchange, exchange->decision.verdict, 0, detail);
        return;
    }
    /* HTTP/1.0 may leave out the Host, which HTTP/1.1 needs. */
    if (!head->authority[0] && session_sni(exchange->session)[0])
        memcpy(head->authority, exchange->session->name, sizeof exchange->session->name);
    else if (!head->authority[0])
        endpoint_format(&conn->destination, head->authority);
    decision_copy(&conn->decision, &exchange->decision);
    if (!request_quota_admit(exchange))
        return;
    if (rule_asks(exchange->decision.verdict.rule))
        approvals_hold(exchange);
    else
        exchange->state = EXCHANGE_ROUTING;
}

/* An origin with TLS takes no exchange until it has proved that it is the session's host. */
static int add_credentials(struct exchange *exchange, struct buf *removed)
{
    const char *host = exchange_host(exchange);
    struct buf *fields = &exchange->request.head.fields;
    if (!policy_has_credential(exchange->decision.policy, host))
        return 0;
    policy_strip_client_auth(exchange->decision.policy, host, fields, removed);
    int error = echo_prepare(exchange);
    if (error < 0 || !exchange->origin->stream.tls)
        return error;
    int count = credential_inject(exchange->decision.policy, host, fields);
    exchange->credential_count = count < 0 ? 0 : (size_t)count;
    return count;
}

static void let_out(struct exchange *exchange)
{
    if (!request_quota_head(exchange) || !request_quota_body(exchange))
        return;
    struct buf removed = {0};
    if (add_credentials(exchange, &removed) < 0) {
        buf_free(&removed);
        exchange_refuse(exchange, (struct verdict){.reason = REASON_CREDENTIAL_UNAVAILABLE}, 0,
                        NULL);
        return;
    }
    exchange->state = EXCHANGE_LOGGING;
    int error = log_request(exchange, 0, buf_size(&removed) > 0 ? buf_text(&removed) : NULL);
    buf_free(&removed);
    if (error < 0)
        on_logged(&exchange->logged, error);
    else
        audit_await(&exchange->logged, on_logged);
}

static bool is_override(const char *name, const void *unused)
{
    (void)unused;
    return policy_is_override(name);
}

/* They come after the verdict, and some servers merge them into the head. */
static void screen_trailers(struct exchange *exchange)
{
    struct buf *trailers = &exchange->request.trailers;
    exchange->trailers_screened = true;
    http_fields_drop(trailers, is_override, NULL);
    policy_strip_client_auth(exchange->decision.policy, exchange_host(exchange), trailers, NULL);
}

void exchange_advance(struct exchange *exchange)
{
    struct http_message *request = &exchange->request;
    if (exchange->state == EXCHANGE_READING && request->head_received)
        judge(exchange);
    if (exchange->state == EXCHANGE_HELD)
        approvals_advance(exchange);
    if (exchange->state == EXCHANGE_ROUTING && origins_assign(exchange))
        let_out(exchange);
    if (exchange->origin)
        request_quota_body(exchange);
    if (exchange->origin && request->received && !exchange->trailers_screened)
        screen_trailers(exchange);

    if (exchange->state == EXCHANGE_OVER && buf_size(&exchange->request.body) > 0) {
        buf_free(&exchange->request.body);
        exchange->session->moved = true;
    }
}
