#include "worker/http/approvals.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "base/random.h"
#include "worker/http/exchange.h"
#include "worker/http/peer.h"

#define TARGET_MAX (16 * KIB)
#define PREVIEW_MAX (2 * KIB)
#define FIELDS_SHOWN_MAX (4 * KIB)

enum {
    SANDBOX_HOLDS_MAX = 32,
    LISTED_MAX = 128, /* one takes under 256 KiB, and the list must fit in a message */
};

struct hold {
    struct list link;
    struct exchange *exchange;
    char body_sha256[SHA256_HEX_SIZE]; /* once the exchange is HELD */
    struct timeout timeout;
};

static struct list holds = {&holds, &holds};

static struct sandbox *sandbox_of(const struct exchange *exchange)
{
    return exchange->session->conn->sandbox;
}

void approvals_forget(struct exchange *exchange)
{
    struct hold *hold = exchange->hold;
    if (!hold)
        return;
    sandbox_of(exchange)->held_count--;
    timeout_stop(&hold->timeout);
    list_remove(&hold->link);
    free(hold);
    exchange->hold = NULL;
}

static void deny(struct exchange *exchange, enum reason reason, unsigned status, const char *detail)
{
    struct verdict verdict = {.reason = reason, .rule = exchange->decision.verdict.rule};
    exchange->retry_s = status == 429 ? EXCHANGE_BUSY_RETRY_S : 0;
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

static void on_whole(struct exchange *exchange)
{
    const struct buf *body = &exchange->whole_body;
    if (text_sha256(exchange->hold->body_sha256, buf_data(body), buf_size(body)) < 0) {
        deny(exchange, REASON_LIMIT, 429, strerror(ENOMEM));
        return;
    }
    /* Random, so that an ID from before a restart, or a typing error, approves nothing else. */
    uint8_t random[(APPROVAL_ID_SIZE - 1) / 2];
    random_fill(random, sizeof random);
    text_hex(exchange->approval, random, sizeof random);
    exchange_enter(exchange, EXCHANGE_HELD);
    exchange_log_held(exchange);
}

void approvals_hold(struct exchange *exchange)
{
    static const struct body_reader reader = {
        8 * MIB, "a request that needs approval may have a body of 8 MiB", on_whole};
    struct sandbox *sandbox = sandbox_of(exchange);
    struct hold *hold = NULL;
    if (buf_size(&exchange->request.head.target) > TARGET_MAX)
        deny(exchange, REASON_LIMIT, 414, "a request that needs approval may have a URL of 16 KiB");
    else if (sandbox->held_count == SANDBOX_HOLDS_MAX || !(hold = calloc(1, sizeof *hold)))
        deny(exchange, REASON_LIMIT, 429, "32 requests already wait for approval");
    if (!hold)
        return;
    hold->exchange = exchange;
    exchange->hold = hold;
    sandbox->held_count++;
    list_append(&holds, &hold->link);
    timeout_start(&hold->timeout, sandbox->approval_ms, on_timeout);
    exchange_buffer_body(exchange, &reader);
}

/* A client that has only half-closed looks the same, and is taken to have left. */
static bool client_left(const struct exchange *exchange)
{
    return exchange->client_ended || exchange->session->client->stream.watch.hung_up;
}

void approvals_advance(struct exchange *exchange)
{
    if (client_left(exchange))
        approvals_lapse(exchange, "the client left");
}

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
    bool tls = exchange->session->conn->protocol == PROTOCOL_TLS;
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

/* The request as its approver sees it, with all of the workload's text escaped; or NULL. */
static json_t *describe(const struct hold *hold)
{
    const struct exchange *exchange = hold->exchange;
    const struct buf *body = &exchange->whole_body;
    uint64_t now_ms = loop_now_ms(), due_ms = hold->timeout.due_ms;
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
        "body_sha256", hold->body_sha256,
        "body_preview", escaped(buf_data(body), preview_size),
        "body_preview_cut", preview_size < buf_size(body),
        "rule", rule_source(exchange->decision.verdict.rule),
        "expires_in_ms", (json_int_t)(due_ms > now_ms ? due_ms - now_ms : 0));
    // clang-format on
}

json_t *approvals_list(const char *sandbox)
{
    json_t *list = json_array();
    list_each (node, &holds) {
        const struct hold *hold = CONTAINER_OF(node, struct hold, link);
        bool wanted = !*sandbox || strcmp(sandbox_of(hold->exchange)->name, sandbox) == 0;
        if (wanted && hold->exchange->state == EXCHANGE_HELD && json_array_size(list) < LISTED_MAX)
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
        if (hold->exchange->state == EXCHANGE_HELD && strcasecmp(hold->exchange->approval, id) == 0)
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
    exchange_enter(exchange, EXCHANGE_CONNECTING);
    session_wake(exchange->session);
    return 0;
}
