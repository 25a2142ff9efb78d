/* A request costs what it takes in HTTP/1.1, whatever carries it. Credentials and TLS are free. */
#include "worker/http/charge.h"

#include <string.h>

#include "wire/http1.h"
#include "worker/http/session.h"
#include "worker/tcp/conn.h"

/* A body is sent in pieces no larger than this, and the workload chooses where they end. */
#define PIECE_MAX (64 * KIB)

enum {
    CHUNK_COST = sizeof "10000\r\n\r\n" - 1,
    LAST_CHUNK_COST = sizeof "0\r\n\r\n" - 1,
};

static struct payer payer_of(const struct exchange *exchange)
{
    return conn_payer(exchange->session->conn, &exchange->route);
}

static bool refuse(struct exchange *exchange, const struct excess *excess)
{
    exchange->retry_s = excess->retry_s;
    exchange_refuse(exchange, route_over_limit(&exchange->route, excess), 0, excess->detail);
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

bool charge_admit(struct exchange *exchange)
{
    const struct http_head *head = &exchange->request.head;
    struct payer payer = payer_of(exchange);
    if (!meter_applies(&payer))
        return true;
    exchange->head_cost = head_cost(head);
    struct demand demand = {
        .url_bytes = buf_size(&head->target),
        .upload_bytes =
            head->length < UINT64_MAX / 2 ? exchange->head_cost + head->length : UINT64_MAX,
    };
    struct excess excess;
    return meter_admit(&exchange->meter, &payer, demand, &excess) || refuse(exchange, &excess);
}

static bool pay(struct exchange *exchange, uint64_t cost)
{
    struct excess excess;
    return meter_spend(&exchange->meter, cost, &excess) == cost || refuse(exchange, &excess);
}

bool charge_head(struct exchange *exchange)
{
    if (!meter_limits_upload(&exchange->meter))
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

bool charge_body(struct exchange *exchange)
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

bool charge_chunks(struct exchange *exchange)
{
    uint64_t chunks = exchange->body_paid / PIECE_MAX + 1;
    return pay(exchange,
               strlen("Transfer-Encoding: chunked") + chunks * CHUNK_COST + LAST_CHUNK_COST);
}

bool charge_renew(struct exchange *exchange)
{
    struct payer payer = payer_of(exchange);
    struct excess excess;
    return meter_renew(&exchange->meter, &payer, &excess) || refuse(exchange, &excess);
}
