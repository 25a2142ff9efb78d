#include "worker/http/whole_body.h"

#include <sys/param.h>

#include "worker/http/exchange.h"
#include "worker/http/stream.h"

#define START_MAX_BYTES (256 * KIB)
#define SANDBOX_MAX_BYTES (16 * MIB)
#define ALL_MAX_BYTES (128 * MIB)

static size_t all_bytes; /* in memory */

static void refuse(struct exchange *exchange, unsigned status, const char *detail)
{
    struct verdict verdict = {false, REASON_LIMIT, exchange->decision.verdict.rule};
    exchange->retry_s = status == 429 ? EXCHANGE_BUSY_RETRY_S : 0;
    exchange_refuse(exchange, verdict, status, detail);
}

void whole_body_start(struct exchange *exchange, const struct body_reader *reader)
{
    const struct http_head *head = &exchange->request.head;
    if (exchange->state != EXCHANGE_BUFFERING)
        exchange_enter(exchange, EXCHANGE_BUFFERING);
    exchange->whole.reader = reader;
    exchange->session->moved = true;
    if (head->length > reader->max_bytes) {
        refuse(exchange, 413, reader->too_large);
        return;
    }
    /* No origin can be asked yet whether it wants the body, so postern invites it. */
    exchange_invite_body(exchange);
}

static bool keep(struct whole_body *whole, struct sandbox *sandbox, const struct buf *body)
{
    size_t room = START_MAX_BYTES - MIN(START_MAX_BYTES, buf_size(&whole->start));
    size_t size = whole->reader->enough_bytes ? buf_size(body) : MIN(buf_size(body), room);
    if (body->failed || sandbox->buffered_bytes + size > SANDBOX_MAX_BYTES ||
        all_bytes + size > ALL_MAX_BYTES || (size > 0 && !buf_reserve(&whole->start, size)))
        return false;
    buf_append(&whole->start, buf_data(body), size);
    sandbox->buffered_bytes += size;
    all_bytes += size;
    return spool_append(&whole->rest, sandbox, buf_data(body) + size, buf_size(body) - size) == 0;
}

static void take(struct exchange *exchange)
{
    struct whole_body *whole = &exchange->whole;
    struct buf *body = &exchange->request.body;
    if (exchange->request.body_total > whole->reader->max_bytes) {
        refuse(exchange, 413, whole->reader->too_large);
        return;
    }
    if (!keep(whole, exchange->session->conn->sandbox, body)) {
        refuse(exchange, 429, "there is no room for its body beside those that are waiting");
        return;
    }
    if (whole->reader->on_data)
        whole->reader->on_data(exchange, buf_data(body), buf_size(body));
    exchange->session->moved |= buf_size(body) > 0;
    buf_free(body);
    size_t enough = whole->reader->enough_bytes;
    if (exchange->request.received || (enough && buf_size(&whole->start) >= enough))
        whole->reader->on_whole(exchange);
}

bool whole_body_copy(const struct exchange *exchange, struct buf *copy, size_t most)
{
    const struct whole_body *whole = &exchange->whole;
    struct spooled rest = whole->rest;
    if (buf_size(copy) == 0) {
        buf_reserve(copy, buf_size(&whole->start) + rest.size);
        buf_append(copy, buf_data(&whole->start), buf_size(&whole->start));
    }
    rest.taken = buf_size(copy) - MIN(buf_size(copy), buf_size(&whole->start));
    if (!copy->failed && rest.taken < rest.size)
        spool_take(&rest, copy, most);
    return copy->failed || rest.taken == rest.size;
}

const struct buf *whole_body_get(const struct exchange *exchange, struct buf *copy)
{
    if (exchange->whole.rest.size == 0)
        return &exchange->whole.start;
    while (!whole_body_copy(exchange, copy, SIZE_MAX))
        continue;
    return copy;
}

static void give(struct exchange *exchange)
{
    struct spooled *rest = &exchange->whole.rest;
    spool_take(rest, &exchange->request.body, STREAM_FULL);
    exchange->session->moved = true;
    if (exchange->request.body.failed) {
        exchange_break(exchange, "the request's body could not be read back");
    } else if (rest->taken == rest->size) {
        exchange->request.is_spooled = false;
        spool_free(rest, exchange->session->conn->sandbox);
    }
}

void whole_body_advance(struct exchange *exchange)
{
    if (exchange->state == EXCHANGE_BUFFERING)
        take(exchange);
    else if (exchange->state == EXCHANGE_FORWARDING && exchange->request.is_spooled &&
             buf_size(&exchange->request.body) < STREAM_FULL)
        give(exchange);
}

void whole_body_end(struct exchange *exchange, bool sends)
{
    struct whole_body *whole = &exchange->whole;
    struct sandbox *sandbox = exchange->session->conn->sandbox;
    sandbox->buffered_bytes -= buf_size(&whole->start);
    all_bytes -= buf_size(&whole->start);
    if (!sends) {
        buf_free(&whole->start);
        spool_free(&whole->rest, sandbox);
    } else if (whole->reader) {
        assert((exchange->request.received || whole->rest.size == 0) &&
               buf_size(&exchange->request.body) == 0);
        exchange->request.body = whole->start;
        exchange->request.is_spooled = whole->rest.size > 0;
        whole->start = (struct buf){0};
    }
    whole->reader = NULL;
}
