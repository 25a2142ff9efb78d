#include "worker/http/exchange.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "policy/body.h"
#include "worker/dns/service.h"
#include "worker/http/approvals.h"
#include "worker/http/aws.h"
#include "worker/http/body_queue.h"
#include "worker/http/body_rules.h"
#include "worker/http/credential_inject.h"
#include "worker/http/echo.h"
#include "worker/http/origins.h"
#include "worker/http/own_response.h"
#include "worker/http/peer.h"
#include "worker/http/request_quota.h"
#include "worker/http/tool_list.h"
#include "worker/sandbox/denials.h"

enum {
    RETRIES_MAX = 3,
    CREDENTIAL_POLL_MS = 20,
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

bool exchange_asks(const struct exchange *exchange)
{
    return exchange->body_asks || rule_asks(verdict_request_rule(exchange->decision.verdict));
}

void exchange_enter(struct exchange *exchange, enum exchange_state state)
{
    static const bool leads_to[EXCHANGE_OVER + 1][EXCHANGE_OVER] = {
        [EXCHANGE_READING] = {[EXCHANGE_BUFFERING] = true, [EXCHANGE_CONNECTING] = true},
        [EXCHANGE_BUFFERING] = {[EXCHANGE_HELD] = true, [EXCHANGE_CONNECTING] = true},
        [EXCHANGE_HELD] = {[EXCHANGE_CONNECTING] = true},
        [EXCHANGE_CONNECTING] = {[EXCHANGE_LOGGING] = true},
        [EXCHANGE_LOGGING] = {[EXCHANGE_FORWARDING] = true, [EXCHANGE_CONNECTING] = true},
        [EXCHANGE_FORWARDING] = {[EXCHANGE_CONNECTING] = true},
    };
    assert(state == EXCHANGE_OVER ||
           (leads_to[exchange->state][state] && exchange->decision.verdict.allow));
    if (state == EXCHANGE_CONNECTING || state == EXCHANGE_OVER) {
        body_queue_leave(exchange);
        whole_body_end(exchange, state == EXCHANGE_CONNECTING);
        approvals_forget(exchange);
        audit_cancel(&exchange->logged);
        timeout_stop(&exchange->credential_wait);
        if (exchange->origin)
            exchange->origin->codec->detach(exchange->origin, exchange);
        exchange->origin = NULL;
        exchange->session->moved = true;
    }
    exchange->state = state;
}

void exchange_free(struct exchange *exchange)
{
    if (exchange->hold)
        approvals_lapse(exchange, "the client left");
    exchange_enter(exchange, EXCHANGE_OVER);
    quota_release(&exchange->usage);
    tool_list_free(exchange);
    echo_free(exchange);
    aws_free(exchange);
    body_free(&exchange->body);
    json_decref(exchange->body_summary);
    http_message_free(&exchange->request);
    http_message_free(&exchange->response);
    http_head_free(&exchange->interim);
    decision_clear(&exchange->decision);
    list_remove(&exchange->link);
    free(exchange);
}

static size_t head_memory(const struct http_head *head)
{
    return head->target.capacity + head->phrase.capacity + head->fields.capacity;
}

/* A head counts twice, since nghttp2 has a copy until it is sent. */
static size_t message_memory(const struct http_message *message)
{
    return 2 * head_memory(&message->head) + message->body.capacity + message->trailers.capacity +
           message->lines.capacity;
}

size_t exchange_memory(const struct exchange *exchange)
{
    return sizeof *exchange + message_memory(&exchange->request) +
           message_memory(&exchange->response) + head_memory(&exchange->interim) +
           tool_list_memory(exchange->tool_list) + aws_memory(exchange->aws) +
           body_memory(&exchange->body) +
           (exchange->echo ? message_memory(exchange->reply) + echo_memory(exchange->echo) : 0);
}

struct audit_record exchange_record(const struct exchange *exchange, char **path)
{
    const struct http_head *head = &exchange->request.head;
    struct audit_record record =
        conn_record(exchange->session->conn, AUDIT_REQUEST, &exchange->decision);
    if (!exchange->decision.policy) /* refused before it was judged */
        record.host = session_sni(exchange->session);
    record.method = head->method;
    record.path = *path = exchange->request.head_received ? http_path(head) : NULL;
    record.irregular = record.path && policy_request_is_irregular(head);
    if (exchange->approval[0])
        record.approval = exchange->approval;
    if (exchange->body_observed && exchange->decision.verdict.allow)
        record.reason = REASON_OBSERVED;
    record.extra = exchange->body_summary;
    return record;
}

static int log_request(struct exchange *exchange, unsigned status, const char *detail)
{
    struct conn *conn = exchange->session->conn;
    char *path;
    struct audit_record record = exchange_record(exchange, &path);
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
    exchange_enter(exchange, EXCHANGE_OVER);
    if (exchange->reply->head_sent) {
        exchange->broken = detail ? detail : reason_explain(exchange->decision.verdict.reason);
        return;
    }
    tool_list_free(exchange);
    if (exchange->echo) /* which would have blanked it */
        http_head_free(&exchange->interim);
    echo_free(exchange);
    refusal_write(exchange, status, detail);
    /* git reads no report until it has sent its pack. */
    exchange->drains = exchange->body.wants_report && exchange->response.head.status == 200;
    exchange->refused = exchange->response.head_received = !exchange->drains;
}

void exchange_refuse(struct exchange *exchange, struct verdict verdict, unsigned status,
                     const char *detail)
{
    decision_store(&exchange->decision, decision_denied(&exchange->decision, verdict, NULL));
    if (status == 0)
        status = refusal_status(verdict.reason);
    log_request(exchange, status, detail);
    answer(exchange, status, detail);
}

void exchange_break(struct exchange *exchange, const char *detail)
{
    exchange_enter(exchange, EXCHANGE_OVER);
    exchange->broken = detail;
}

void exchange_invite_body(struct exchange *exchange)
{
    const char *expectation = http_fields_get(&exchange->request.head.fields, "expect");
    if (exchange->invited || !expectation || strcasecmp(expectation, "100-continue") != 0)
        return;
    exchange->invited = exchange->session->moved = true;
    http_head_free(&exchange->interim);
    exchange->interim.status = 100;
    buf_append_text(&exchange->interim.phrase, http_phrase(100));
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
    exchange_enter(exchange, EXCHANGE_CONNECTING);
    http_message_free(&exchange->response);
    exchange->request.head_sent = exchange->request.sent = false;
    return true;
}

void exchange_fail(struct exchange *exchange, const char *detail)
{
    if (exchange->response.head_received) {
        exchange_break(exchange, detail);
        return;
    }
    struct verdict failure = {.reason = REASON_CONNECT_FAILED};
    if (exchange->origin && stream_lacks_certificate(&exchange->origin->stream)) {
        exchange_refuse(exchange, failure, 0, STREAM_NO_CERTIFICATE);
        return;
    }
    decision_store(&exchange->decision, decision_denied(&exchange->decision, failure, NULL));
    struct conn *conn = exchange->session->conn;
    struct audit_record record = conn_record(conn, AUDIT_REQUEST, &exchange->decision);
    record.detail = detail;
    denials_note(conn->sandbox, &record);
    answer(exchange, refusal_status(REASON_CONNECT_FAILED), detail);
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct exchange *exchange = CONTAINER_OF(wait, struct exchange, logged);
    if (error < 0)
        exchange_refuse(exchange, (struct verdict){.reason = REASON_AUDIT_UNAVAILABLE}, 0, NULL);
    else
        exchange_enter(exchange, EXCHANGE_FORWARDING);
    /* An origin that would have sent a 100 to this client need not in HTTP/2, and nginx does not.
     */
    if (exchange->origin && exchange->origin->codec->multiplexes &&
        !exchange->session->client->codec->multiplexes && !exchange->request.received)
        exchange_invite_body(exchange);
    session_wake(exchange->session);
}

/* Returns false if it has refused the request, with `detail` unless the policy gives its own. */
static bool judge(struct exchange *exchange, const char *detail)
{
    const struct session *session = exchange->session;
    const struct decision *decision = &exchange->decision;
    decision_store(&exchange->decision,
                   conn_judge(session->conn, session->resolved, exchange_host(exchange),
                              &exchange->request.head));
    if (decision->verdict.allow)
        return true;
    exchange_refuse(exchange, decision->verdict, 0, decision->detail ? decision->detail : detail);
    return false;
}

static void take_head(struct exchange *exchange)
{
    struct conn *conn = exchange->session->conn;
    struct http_head *head = &exchange->request.head;
    exchange->session->moved = true;
    exchange->session->awaiting_head = false;
    if (own_response_serve_internal(exchange))
        return;
    /* The authority goes on as the client wrote it. */
    dns_service_expand(conn->sandbox, head->host, &conn->destination, conn->protocol);
    if (!judge(exchange, NULL))
        return;
    /* HTTP/1.0 may leave out the Host, which HTTP/1.1 needs. */
    if (!head->authority[0] && session_sni(exchange->session)[0])
        memcpy(head->authority, exchange->session->name, sizeof exchange->session->name);
    else if (!head->authority[0])
        endpoint_format(&conn->destination, head->authority);
    decision_store(&conn->decision, exchange->decision);
    if (aws_admit(exchange) && request_quota_admit(exchange))
        body_rules_admit(exchange);
}

/* An origin with TLS takes no exchange until it has proved that it is the session's host. */
static int add_credentials(struct exchange *exchange, struct buf *removed)
{
    const struct policy *policy = exchange->decision.policy;
    const char *host = exchange_host(exchange);
    struct buf *fields = &exchange->request.head.fields;
    bool has_credential = policy_has_credential(policy, host);
    policy_strip_client_auth(policy, host, fields, removed);
    tool_list_free(exchange);
    int error = has_credential ? echo_prepare(exchange) : 0;
    if (error < 0 || (error = tool_list_prepare(exchange)) < 0 || !has_credential ||
        !exchange->origin->stream.tls)
        return error;
    exchange->origin->stream.out.secret = exchange->origin->stream.in.secret = true;
    int count = exchange->aws ? aws_sign(exchange) : credential_inject(policy, host, fields);
    exchange->credential_count = count < 0 ? 0 : (size_t)count;
    return count;
}

static void on_credential_wait(struct timeout *timeout)
{
    session_wake(CONTAINER_OF(timeout, struct exchange, credential_wait)->session);
}

/* The supervisor ends the wait, with a value or without. */
static bool awaits_credential(struct exchange *exchange)
{
    bool waits = credential_is_pending(exchange->decision.policy, exchange_host(exchange));
    if (waits)
        timeout_start(&exchange->credential_wait, CREDENTIAL_POLL_MS, on_credential_wait);
    return waits;
}

static void prepare_to_send(struct exchange *exchange)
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
    exchange_enter(exchange, EXCHANGE_LOGGING);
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
        take_head(exchange);
    if (exchange->hold)
        approvals_advance(exchange);
    whole_body_advance(exchange);
    if (exchange->state == EXCHANGE_CONNECTING && !awaits_credential(exchange) &&
        origins_assign(exchange))
        prepare_to_send(exchange);
    aws_advance(exchange);
    if (exchange->origin)
        request_quota_body(exchange);
    if (exchange->origin && request->received && !exchange->trailers_screened)
        screen_trailers(exchange);

    if (exchange->state == EXCHANGE_OVER && buf_size(&exchange->request.body) > 0) {
        buf_free(&exchange->request.body);
        exchange->session->moved = true;
    }
    if (exchange->drains && request->received && !exchange->refused)
        exchange->refused = exchange->response.head_received = exchange->session->moved = true;
}

/* What was not put up for approval sends no more. What was waits only while its rule asks. */
static bool lacks_approval(const struct exchange *exchange)
{
    bool asks = exchange_asks(exchange) && !body_rules_are_pending(exchange);
    return exchange->hold ? !asks : asks && !exchange->approval[0] && !exchange->request.sent;
}

/* A head that is yet to be sent gets the new policy's credentials instead, and a new record. */
static void remove_credentials(struct exchange *exchange)
{
    if (exchange->credential_count == 0)
        return;
    credential_remove(exchange->decision.policy, exchange_host(exchange),
                      &exchange->request.head.fields);
    exchange->credential_count = 0;
    if (exchange->origin && !exchange->request.head_sent)
        exchange_enter(exchange, EXCHANGE_CONNECTING);
}

/* A body is judged once, so what is left of it is not sent under other terms. */
static bool rejudge(struct exchange *exchange)
{
    const struct decision *now = &exchange->decision;
    struct decision before = {0};
    decision_store(&before, *now);
    bool allowed = judge(exchange, CONN_POLICY_CHANGED);
    bool is_stale = allowed && !exchange->request.sent && rule_body_kind(now->verdict.rule) &&
                    (!rule_same_body_terms(before.verdict.rule, now->verdict.rule) ||
                     policy_mode(before.policy) != policy_mode(now->policy));
    decision_clear(&before);
    exchange->body_asks &= rule_body_kind(now->verdict.rule) != BODY_NONE;
    if (is_stale)
        exchange_refuse(exchange,
                        (struct verdict){false, REASON_BODY_NOT_ALLOWED, now->verdict.rule}, 0,
                        CONN_POLICY_CHANGED);
    return allowed && !is_stale;
}

void exchange_recheck(struct exchange *exchange, bool reloaded)
{
    if (exchange->state == EXCHANGE_READING || exchange->state == EXCHANGE_OVER)
        return;
    if (reloaded) {
        remove_credentials(exchange);
        if (!rejudge(exchange))
            return;
        if (lacks_approval(exchange)) {
            approvals_lapse(exchange, CONN_POLICY_CHANGED);
            return;
        }
    }
    request_quota_renew(exchange);
}
