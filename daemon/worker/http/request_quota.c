/* A request costs what it takes in HTTP/1.1, whatever carries it. Credentials and TLS are free. */
#include "worker/http/request_quota.h"

#include <string.h>

#include "wire/http1.h"

/* A body is sent in pieces no larger than this, and the workload chooses where they end. */
#define PIECE_MAX (64 * KIB)

enum {
    CHUNK_COST = sizeof "10000\r\n\r\n" - 1,
    LAST_CHUNK_COST = sizeof "0\r\n\r\n" - 1,
};

static struct quota_subject subject_of(const struct exchange *exchange)
{
    return conn_subject(exchange->session->conn, &exchange->decision);
}

static bool refuse(struct exchange *exchange, const struct quota_denial *denial)
{
    exchange->retry_s = denial->retry_s;
    exchange_refuse(exchange, quota_verdict(denial, exchange->decision.verdict.rule), 0,
                    denial->detail);
    return false;
}

static bool is_chunked(const struct http_head *head)
{
    return head->has_body && !head->has_length;
}

static uint64_t head_cost(const struct http_head *head)
{
    struct buf text = {0};
    http1_write_head(&text, head, is_chunked(head), false);
    uint64_t cost = text.failed ? 2 * HTTP_HEAD_MAX_BYTES : buf_size(&text);
    buf_free(&text);
    return cost + (is_chunked(head) ? LAST_CHUNK_COST : 0);
}

bool request_quota_admit(struct exchange *exchange)
{
    const struct http_head *head = &exchange->request.head;
    struct quota_subject subject = subject_of(exchange);
    if (!quota_applies(&subject))
        return true;
    exchange->head_cost = head_cost(head);
    uint64_t cost = head->length < UINT64_MAX / 2 ? exchange->head_cost + head->length : UINT64_MAX;
    struct quota_denial denial;
    return quota_admit(&exchange->usage, &subject, buf_size(&head->target), cost, &denial) ||
           refuse(exchange, &denial);
}

static bool pay(struct exchange *exchange, uint64_t cost)
{
    struct quota_denial denial;
    return quota_spend(&exchange->usage, cost, &denial) == cost || refuse(exchange, &denial);
}

bool request_quota_head(struct exchange *exchange)
{
    if (!quota_limits_upload(&exchange->usage))
        return true;
    if (exchange->head_cost == 0)
        exchange->head_cost = head_cost(&exchange->request.head);
    return pay(exchange, exchange->head_cost);
}

static uint64_t trailers_cost(const struct buf *trailers)
{
    uint64_t cost = 0;
    for (struct http_field field = {0}; http_fields_next(trailers, &field);)
        cost += strlen(field.name) + strlen(": \r\n") + strlen(field.value);
    return cost;
}

bool request_quota_body(struct exchange *exchange)
{
    const struct http_message *request = &exchange->request;
    uint64_t cost = request->body_total - exchange->body_paid;
    exchange->body_paid = request->body_total;
    if (cost > 0 && is_chunked(&request->head))
        cost += (cost / PIECE_MAX + 1) * CHUNK_COST;
    if (request->received && !exchange->trailers_paid) {
        cost += trailers_cost(&request->trailers);
        exchange->trailers_paid = true;
    }
    return cost == 0 || pay(exchange, cost);
}

bool request_quota_chunks(struct exchange *exchange)
{
    uint64_t chunks = exchange->body_paid / PIECE_MAX + 1;
    return pay(exchange,
               strlen("Transfer-Encoding: chunked") + chunks * CHUNK_COST + LAST_CHUNK_COST);
}

bool request_quota_renew(struct exchange *exchange)
{
    struct quota_subject subject = subject_of(exchange);
    struct quota_denial denial;
    return quota_renew(&exchange->usage, &subject, &denial) || refuse(exchange, &denial);
}
