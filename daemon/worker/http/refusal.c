/* The response that postern itself gives, written so that an agent can act on it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/advice.h"
#include "worker/dns/reserved.h"
#include "worker/http/body_rules.h"
#include "worker/http/own_response.h"

#define NO_RETRY "\nTrying again will not help. "
#define OPERATOR_ONLY NO_RETRY "Only the sandbox's operator can change this.\n"

/* Some clients sleep for as long as they are told, so "never" is not said as a long time. */
enum {
    NEVER_RETRY_S = 60
};

unsigned refusal_status(enum reason reason)
{
    switch (reason) {
    case REASON_MALFORMED:
        return 400;
    case REASON_HOST_MISMATCH:
        return 421;
    case REASON_LIMIT:
        return 429;
    case REASON_RESOLVE_FAILED:
    case REASON_CONNECT_FAILED:
    case REASON_UPSTREAM_CERTIFICATE:
    case REASON_CREDENTIAL_UNAVAILABLE:
    case REASON_RESPONSE_UNREADABLE:
        return 502;
    default:
        return 403;
    }
}

static void write_line(struct buf *body, const char *label, const char *text)
{
    if (!text || !text[0])
        return;
    buf_printf(body, "%-8s", label);
    text_escape(body, text, strlen(text));
    buf_append(body, "\n", 1);
}

static void write_permitted(struct buf *body, const struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    struct buf permitted = {0};
    policy_describe_requests(&permitted, decision->policy, decision->host,
                             exchange->session->conn->destination.port,
                             exchange->session->conn->protocol);
    write_line(body, "allows:", buf_text(&permitted));
    buf_free(&permitted);
}

static void write_key_advice(struct buf *body, const struct exchange *exchange)
{
    struct buf name = {0};
    policy_find_client_key(exchange->decision.policy, exchange_host(exchange),
                           &exchange->request.head, &name);
    buf_append_text(body, "\nSend it without the parameter `");
    text_escape(body, buf_data(&name), buf_size(&name));
    buf_append_text(body, "`: postern adds the host's credential. If the parameter is needed, the "
                          "sandbox's operator can list it under the credential's `keep`.\n");
    buf_free(&name);
}

static void write_flags(struct buf *body, const struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    const struct conn *conn = exchange->session->conn;
    struct attempt attempt = {.host = decision->host[0] ? decision->host : NULL,
                              .destination = conn->destination,
                              .protocol = conn->protocol};
    if (attempt.host && reserved_contains(&attempt.destination.addr))
        attempt.destination.addr = (struct addr){0};
    struct buf flags = {0};
    if (advice_write(&flags, decision->policy, &attempt, *conn->sandbox->own))
        buf_printf(body, NO_RETRY "The sandbox's operator can permit it with: %s\n",
                   buf_text(&flags));
    else
        buf_append_text(body, OPERATOR_ONLY);
    buf_free(&flags);
}

static void write_advice(struct buf *body, const struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    enum reason reason = decision->verdict.reason;
    bool by_request = reason == REASON_METHOD_NOT_ALLOWED || reason == REASON_PATH_NOT_ALLOWED;
    bool unlisted = (reason == REASON_NOT_ALLOWED || reason == REASON_NO_NAME ||
                     reason == REASON_ADDRESS_NOT_ALLOWED ||
                     (reason == REASON_NOT_APPROVED && !decision->verdict.rule)) &&
                    exchange->request.head_received;
    if (by_request && decision->verdict.rule)
        write_permitted(body, exchange);

    if (reason == REASON_KEY_IN_QUERY) {
        write_key_advice(body, exchange);
    } else if (exchange->retry_s) {
        buf_printf(body, "\nTry again in %u s.\n", exchange->retry_s);
    } else if (unlisted) {
        write_flags(body, exchange);
    } else if (by_request || reason == REASON_LIMIT || reason == REASON_BODY_NOT_ALLOWED ||
               reason == REASON_SERVICE_NOT_ALLOWED) {
        buf_append_text(body, OPERATOR_ONLY);
    }
}

static void write_body(struct buf *body, const struct exchange *exchange, const char *detail)
{
    const struct http_head *request = &exchange->request.head;
    const struct decision *decision = &exchange->decision;
    enum reason reason = decision->verdict.reason;
    bool failed = reason == REASON_CONNECT_FAILED;
    buf_printf(body, "postern, this sandbox's firewall, %s this request: %s.\n\n",
               failed || reason == REASON_RESPONSE_UNREADABLE ? "could not complete" : "denied",
               failed ? "the origin did not answer it" : reason_explain(reason));
    if (exchange->request.head_received) {
        char *path = http_path(request);
        write_line(body, "method:", request->method);
        write_line(body, "host:", request->authority);
        write_line(body, "path:", path);
        free(path);
    }
    write_line(body, "reason:", reason_name(reason));
    write_line(body, "detail:", detail);
    write_line(body, "rule:", rule_source(decision->verdict.rule));
    write_advice(body, exchange);
}

void refusal_write(struct exchange *exchange, unsigned status, const char *detail)
{
    struct http_head *head = &exchange->response.head;
    struct buf body = {0};
    if (!body_rules_write_refusal(exchange, status, detail)) {
        write_body(&body, exchange, detail);
        own_response_write(exchange, status, "text/plain; charset=utf-8", &body);
    }
    http_fields_add(&head->fields, "Postern-Reason",
                    reason_name(exchange->decision.verdict.reason));
    if (status == 429) {
        char seconds[12];
        snprintf(seconds, sizeof seconds, "%u",
                 exchange->retry_s ? exchange->retry_s : NEVER_RETRY_S);
        http_fields_add(&head->fields, "Retry-After", seconds);
    }
}
