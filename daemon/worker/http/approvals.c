#include "worker/http/approvals.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "worker/http/exchange.h"
#include "worker/http/held.h"
#include "worker/http/peer.h"
#include "worker/http/session.h"
#include "worker/tcp/conn.h"

#define TARGET_MAX (16 * KIB)
#define BODY_MAX (8 * MIB)
#define SANDBOX_BODIES_MAX (16 * MIB)
#define ALL_BODIES_MAX (128 * MIB)

enum {
    SANDBOX_HOLDS_MAX = 32,
    LISTED_MAX = 128, /* one takes under 256 KiB, and the list must fit in a message */
    RETRY_S = 10
};

struct hold {
    struct list link;
    struct exchange *exchange;
    struct buf body;                   /* moved here, so that the client's codec goes on reading */
    char body_sha256[SHA256_HEX_SIZE]; /* empty until the request is whole */
    struct timeout timeout;
};

static struct list holds = {&holds, &holds};
static size_t all_bodies;

static struct sandbox *sandbox_of(const struct exchange *exchange)
{
    return exchange->session->conn->sandbox;
}

/* Ends the hold, and returns its body. */
static struct buf end_hold(struct exchange *exchange)
{
    struct hold *hold = exchange->hold;
    struct buf body = hold->body;
    sandbox_of(exchange)->held_count--;
    sandbox_of(exchange)->held_bytes -= buf_size(&body);
    all_bodies -= buf_size(&body);
    timeout_stop(&hold->timeout);
    list_remove(&hold->link);
    free(hold);
    exchange->hold = NULL;
    return body;
}

void approvals_forget(struct exchange *exchange)
{
    if (!exchange->hold)
        return;
    struct buf body = end_hold(exchange);
    buf_free(&body);
}

static void deny(struct exchange *exchange, enum reason reason, unsigned status, const char *detail)
{
    struct verdict verdict = {.reason = reason, .rule = exchange->decision.verdict.rule};
    exchange->retry_s = status == 429 ? RETRY_S : 0;
    exchange_refuse(exchange, verdict, status, detail);
    session_wake(exchange->session);
}

void approvals_lapse(struct exchange *exchange, const char *detail)
{
    deny(exchange, REASON_NOT_APPROVED, 0, detail);
}

static void on_timeout(struct timeout *timeout)
{
    approvals_lapse(CONTAINER_OF(timeout, struct hold, timeout)->exchange,
                    "no one decided on it in time");
}

static void refuse_large_body(struct exchange *exchange)
{
    deny(exchange, REASON_LIMIT, 413, "a request that needs approval may have a body of 8 MiB");
}

/* The origin cannot be asked whether it wants the body, and the approver must see it. */
static void invite_body(struct exchange *exchange)
{
    const char *expectation = http_fields_get(&exchange->request.head.fields, "expect");
    if (!expectation || strcasecmp(expectation, "100-continue") != 0)
        return;
    exchange->interim.status = 100;
    buf_append_text(&exchange->interim.phrase, http_phrase(100));
}

void approvals_hold(struct exchange *exchange)
{
    struct sandbox *sandbox = sandbox_of(exchange);
    const struct http_head *head = &exchange->request.head;
    struct hold *hold = NULL;
    if (buf_size(&head->target) > TARGET_MAX)
        deny(exchange, REASON_LIMIT, 414, "a request that needs approval may have a URL of 16 KiB");
    else if (head->length > BODY_MAX)
        refuse_large_body(exchange);
    else if (sandbox->held_count == SANDBOX_HOLDS_MAX || !(hold = calloc(1, sizeof *hold)))
        deny(exchange, REASON_LIMIT, 429, "32 requests already wait for approval");
    if (!hold)
        return;
    hold->exchange = exchange;
    exchange->hold = hold;
    exchange->state = EXCHANGE_HELD;
    sandbox->held_count++;
    list_append(&holds, &hold->link);
    timeout_start(&hold->timeout, sandbox->approval_ms, on_timeout);
    invite_body(exchange);
}

static bool collect_body(struct hold *hold)
{
    struct exchange *exchange = hold->exchange;
    struct sandbox *sandbox = sandbox_of(exchange);
    struct buf *body = &exchange->request.body;
    size_t size = buf_size(body);
    if (size == 0)
        return true;
    if (buf_size(&hold->body) + size > BODY_MAX) {
        refuse_large_body(exchange);
        return false;
    }
    if (sandbox->held_bytes + size > SANDBOX_BODIES_MAX || all_bodies + size > ALL_BODIES_MAX ||
        !buf_reserve(&hold->body, size)) {
        deny(exchange, REASON_LIMIT, 429, "too many bytes already wait for approval");
        return false;
    }
    buf_append(&hold->body, buf_data(body), size);
    buf_free(body);
    sandbox->held_bytes += size;
    all_bodies += size;
    exchange->session->moved = true;
    return true;
}

/* Random, so that an ID from before a restart, or a slip of the hand, approves nothing else. */
static void announce(struct hold *hold)
{
    struct exchange *exchange = hold->exchange;
    if (text_sha256(hold->body_sha256, buf_data(&hold->body), buf_size(&hold->body)) < 0) {
        deny(exchange, REASON_LIMIT, 429, strerror(ENOMEM));
        return;
    }
    uint8_t random[(APPROVAL_ID_SIZE - 1) / 2];
    arc4random_buf(random, sizeof random);
    text_hex(exchange->approval, random, sizeof random);
    exchange_log_held(exchange);
}

/* A client that has only half-closed looks the same, and is taken to have left. */
static bool client_left(const struct exchange *exchange)
{
    return exchange->client_ended || exchange->session->client->stream.watch.hung_up;
}

void approvals_advance(struct exchange *exchange)
{
    struct hold *hold = exchange->hold;
    if (client_left(exchange))
        approvals_lapse(exchange, "the client left");
    else if (collect_body(hold) && exchange->request.received && !hold->body_sha256[0])
        announce(hold);
}

static json_t *describe(const struct hold *hold)
{
    uint64_t now_ms = loop_now_ms(), due_ms = hold->timeout.due_ms;
    return held_describe(hold->exchange, &hold->body, hold->body_sha256,
                         due_ms > now_ms ? due_ms - now_ms : 0);
}

json_t *approvals_list(const char *sandbox)
{
    json_t *list = json_array();
    list_each (node, &holds) {
        const struct hold *hold = CONTAINER_OF(node, struct hold, link);
        bool wanted = !*sandbox || strcmp(sandbox_of(hold->exchange)->name, sandbox) == 0;
        if (wanted && hold->body_sha256[0] && json_array_size(list) < LISTED_MAX)
            json_array_append_new(list, describe(hold));
    }
    return list;
}

static int log_decision(const struct hold *hold, bool approve, const json_t *actor)
{
    const struct exchange *exchange = hold->exchange;
    json_t *extra = json_pack("{ss ss}", "action", approve ? "approve" : "reject", "body_sha256",
                              hold->body_sha256);
    char *path = http_path(&exchange->request.head);
    int error = -ENOMEM;
    if (path && json_object_update(extra, (json_t *)actor) == 0) {
        struct audit_record record = {
            .event = AUDIT_CONTROL,
            .policy = policy_hash(exchange->decision.policy),
            .sandbox = sandbox_of(exchange)->name,
            .conn = exchange->session->conn->id,
            .host = exchange->decision.host,
            .method = exchange->request.head.method,
            .path = path,
            .approval = exchange->approval,
            .extra = extra,
        };
        error = audit_append(&record);
    }
    free(path);
    json_decref(extra);
    return error;
}

static struct hold *find(const char *id)
{
    list_each (node, &holds) {
        struct hold *hold = CONTAINER_OF(node, struct hold, link);
        if (hold->body_sha256[0] && strcasecmp(hold->exchange->approval, id) == 0)
            return hold;
    }
    return NULL;
}

int approvals_decide(const char *id, bool approve, const json_t *actor, json_t **described)
{
    struct hold *hold = find(id);
    /* After a suspend, a time-out may be due and not yet have run. */
    if (!hold || client_left(hold->exchange) || hold->timeout.due_ms <= loop_now_ms())
        return -ENOENT;
    int error = log_decision(hold, approve, actor);
    if (error < 0 && approve)
        return error;
    *described = describe(hold);

    struct exchange *exchange = hold->exchange;
    if (!approve) {
        approvals_lapse(exchange, "the operator rejected it");
        return 0;
    }
    exchange->request.body = end_hold(exchange);
    exchange->state = EXCHANGE_ROUTING;
    session_wake(exchange->session);
    return 0;
}
