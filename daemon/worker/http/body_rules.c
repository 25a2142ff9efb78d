#include "worker/http/body_rules.h"

#include "policy/body.h"
#include "wire/git_request.h"
#include "wire/json_body.h"
#include "wire/mcp.h"
#include "worker/http/approvals.h"
#include "worker/http/aws.h"
#include "worker/http/body_queue.h"
#include "worker/http/own_response.h"

#define QUICK_MAX_BYTES (16 * KIB)

static void refuse(struct exchange *exchange, enum reason reason, unsigned status,
                   const char *detail)
{
    exchange_refuse(exchange, (struct verdict){false, reason, exchange->decision.verdict.rule},
                    status, detail);
}

static enum body_kind kind_to_read(const struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    enum body_kind kind = rule_body_kind(verdict_request_rule(decision->verdict));
    return !kind && policy_describes_bodies(decision->policy, decision->verdict.rule)
               ? body_guess(&exchange->request.head)
               : kind;
}

/* Returns false if it has refused the request. As with `methods`, observe mode only says so. */
static bool judge(struct exchange *exchange, const char *fault)
{
    const struct rule *rule = exchange->decision.verdict.rule;
    struct buf cause = {0};
    enum body_verdict verdict =
        fault ? BODY_DENIED : rule_judge_body(rule, &exchange->body, &cause);
    exchange->body_asks = verdict == BODY_ASKS;
    exchange->body_observed =
        verdict == BODY_DENIED && policy_mode(exchange->decision.policy) == POLICY_OBSERVE;
    if (verdict == BODY_DENIED && !exchange->body_observed)
        refuse(exchange, fault ? REASON_MALFORMED : REASON_BODY_NOT_ALLOWED, 0,
               fault ? fault : buf_text(&cause));
    buf_free(&cause);
    return exchange->state != EXCHANGE_OVER;
}

/* A small compressed body may stand for a large one. */
static bool is_slow_to_read(const struct exchange *exchange)
{
    const struct http_message *request = &exchange->request;
    return exchange->session->conn->sandbox->has_neighbours && request->received &&
           exchange->state == EXCHANGE_BUFFERING &&
           (request->body_total > QUICK_MAX_BYTES ||
            http_fields_get(&request->head.fields, "content-encoding"));
}

static void on_body(struct exchange *exchange)
{
    const struct http_message *request = &exchange->request;
    enum body_kind kind = kind_to_read(exchange);
    struct buf copy = {0};
    const char *fault = NULL;
    bool is_queued = kind && is_slow_to_read(exchange);
    if (!is_queued)
        body_queue_leave(exchange);
    else if (!body_queue_read(exchange, kind, &copy, &fault))
        return;
    const struct buf *kept = is_queued ? &copy : whole_body_get(exchange, &copy);
    struct reader bytes = reader_make(buf_data(kept), buf_size(kept));
    if (kind && !is_queued)
        fault = body_read(&exchange->body, kind, &request->head, bytes, request->received);
    exchange->body_summary = body_summary(&exchange->body);
    exchange->body_is_read = true;
    if (kept->failed)
        refuse(exchange, REASON_LIMIT, 0, BODY_NO_MEMORY);
    else if (!rule_body_kind(verdict_request_rule(exchange->decision.verdict)) ||
             judge(exchange, fault))
        aws_hash_body(exchange, bytes);
    json_decref(exchange->body.document);
    exchange->body.document = NULL;

    if (exchange->state != EXCHANGE_OVER && exchange_asks(exchange))
        approvals_hold(exchange, bytes);
    else if (exchange->state != EXCHANGE_OVER)
        exchange_enter(exchange, EXCHANGE_CONNECTING);
    buf_free(&copy);
}

void body_rules_admit(struct exchange *exchange)
{
    static const struct body_reader start = {
        .max_bytes = SIZE_MAX, .enough_bytes = BODY_START_BYTES, .on_whole = on_body};
    static const struct body_reader whole = {
        .max_bytes = BODY_MAX_BYTES, .too_large = BODY_TOO_LARGE, .on_whole = on_body};
    enum body_extent extent = body_extent(kind_to_read(exchange), &exchange->request.head);
    if (extent == BODY_WHOLE || aws_needs_body(exchange))
        whole_body_start(exchange, &whole);
    else if (extent == BODY_START)
        whole_body_start(exchange, &start);
    else
        on_body(exchange);
}

bool body_rules_are_pending(const struct exchange *exchange)
{
    return exchange->state == EXCHANGE_BUFFERING && !exchange->body_is_read;
}

bool body_rules_write_refusal(struct exchange *exchange, unsigned status, const char *detail)
{
    const struct body *body = &exchange->body;
    enum reason reason = exchange->decision.verdict.reason;
    if (!body->kind || (reason != REASON_BODY_NOT_ALLOWED && reason != REASON_NOT_APPROVED) ||
        body->kind != rule_body_kind(exchange->decision.verdict.rule))
        return false;
    struct buf cause = {0}, out = {0};
    buf_printf(&cause, "denied by postern: %s", detail ? detail : reason_explain(reason));
    if (body->wants_report) {
        git_request_reject(&out, body, buf_text(&cause));
        own_response_write(exchange, 200, "application/x-git-receive-pack-result", &out);
    } else if (json_array_size(body->ids) > 0) {
        mcp_reject(&out, body, buf_text(&cause));
        buf_append_text(&out, "\n");
        own_response_write(exchange, 200, "application/json", &out);
    } else if (body->kind != BODY_JSON) {
        /* Git LFS shows the first, and GraphQL's clients the second. */
        json_t *error = json_pack("{ss s[{ss}]}", "message", buf_text(&cause), "errors", "message",
                                  buf_text(&cause));
        json_body_append(&out, error);
        buf_append_text(&out, "\n");
        json_decref(error);
        own_response_write(exchange, status, "application/json", &out);
    }
    buf_free(&cause);
    return body->kind != BODY_JSON;
}
