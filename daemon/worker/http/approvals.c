#include "worker/http/approvals.h"

#include <errno.h>
#include <stdlib.h>

/* Unlike its successor, this interface cannot fail. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "policy/body.h"
#include "wire/git_request.h"
#include "wire/query.h"
#include "worker/http/own_response.h"
#include "worker/http/peer.h"

#define TARGET_MAX (16 * KIB)
#define PREVIEW_MAX (2 * KIB)
#define FIELDS_SHOWN_MAX (4 * KIB)

enum {
    SANDBOX_HOLDS_MAX = 32,
    REFS_SHOWN_MAX = 50,
};

struct hold {
    struct held held;
    struct exchange *exchange;
    SHA256_CTX hashing;
    char body_sha256[SHA256_HEX_SIZE]; /* once the exchange is HELD */
};

static const struct held_kind request_kind;

static const struct hold *hold_of(const struct held *held)
{
    return CONTAINER_OF(held, const struct hold, held);
}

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
    held_end(&hold->held);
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

static void on_data(struct exchange *exchange, const uint8_t *data, size_t size)
{
    SHA256_Update(&exchange->hold->hashing, data, size);
}

/* Before a large push, git sends an empty one to learn whether it must log in. It changes nothing.
 */
static bool answer_git_probe(struct exchange *exchange)
{
    const struct buf *body = &exchange->whole.start;
    if (git_request_step(&exchange->request.head) != GIT_PUSH || buf_size(body) != 4 ||
        memcmp(buf_data(body), "0000", 4) != 0)
        return false;
    own_response_give(exchange, 200, "application/x-git-receive-pack-result", &(struct buf){0},
                      "git's empty push, answered by postern");
    return true;
}

static void on_whole(struct exchange *exchange)
{
    if (answer_git_probe(exchange))
        return;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256_Final(digest, &exchange->hold->hashing);
    text_hex(exchange->hold->body_sha256, digest, sizeof digest);
    held_show(&exchange->hold->held);
    memcpy(exchange->approval, exchange->hold->held.id, sizeof exchange->approval);
    exchange_enter(exchange, EXCHANGE_HELD);
    char *path;
    struct audit_record record = exchange_record(exchange, &path);
    held_log(&record);
    free(path);
}

void approvals_hold(struct exchange *exchange, struct reader body_so_far)
{
    static const struct body_reader reader = {
        .max_bytes = 256 * MIB,
        .too_large = "a request that needs approval may have a body of 256 MiB",
        .on_data = on_data,
        .on_whole = on_whole};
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
    held_start(&hold->held, &request_kind, sandbox);
    SHA256_Init(&hold->hashing);
    on_data(exchange, body_so_far.data, body_so_far.size);
    whole_body_start(exchange, &reader);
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
    json_t *string = url.failed ? NULL : body_escape(buf_data(&url), buf_size(&url));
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
        json_array_append_new(list, json_pack("[oo]", body_escape(field.name, name_size),
                                              body_escape(field.value, value_size)));
    }
    return list;
}

static json_t *add_findings(json_t *description, const struct exchange *exchange)
{
    const struct body *body = &exchange->body;
    if (git_request_step(&exchange->request.head) == GIT_PUSH) {
        json_t *refs = json_array();
        for (size_t i = 0; i < REFS_SHOWN_MAX; i++)
            json_array_append(refs, json_array_get(body->updates, i));
        bool cut = !body->updates || json_array_size(refs) < json_array_size(body->updates);
        json_object_update_new(description, json_pack("{so sb}", "refs", refs, "refs_cut", cut));
    }
    /* Without a body key in the rule, the workload alone says what kind of request this is. */
    bool is_guess = body->kind != BODY_GIT && !rule_body_kind(exchange->decision.verdict.rule);
    if (exchange->body_summary)
        json_object_update_new(description,
                               json_pack("{sO sO sb sb}", "found", exchange->body_summary,
                                         "details", body->details, "details_cut", body->details_cut,
                                         "details_guessed", is_guess));
    return description;
}

static json_t *describe(const struct held *held)
{
    const struct hold *hold = hold_of(held);
    const struct exchange *exchange = hold->exchange;
    const struct buf *body = &exchange->whole.start;
    const struct conn *conn = exchange->session->conn;
    const struct http_message *request = &exchange->request;
    const struct http_head *head = &request->head;
    struct reader path = path_of(head), query = query_of(head);
    size_t preview_size = buf_size(body) < PREVIEW_MAX ? buf_size(body) : PREVIEW_MAX;
    bool fields_cut = buf_size(&head->fields) > FIELDS_SHOWN_MAX ||
                      buf_size(&request->trailers) > FIELDS_SHOWN_MAX;

    // clang-format off
    json_t *description = json_pack("{ss so ss si so so so so sb so sI ss so sb ss}",
        "method", head->method,
        "url", describe_url(exchange),
        "host", exchange->decision.host,
        "port", conn->destination.port,
        "path", body_escape(path.data, path.size),
        "query", body_escape(query.data, query.size),
        "headers", describe_fields(&head->fields),
        "trailers", describe_fields(&request->trailers),
        "headers_cut", fields_cut,
        "upgrade", body_escape(head->upgrade, strlen(head->upgrade)),
        "body_size", (json_int_t)request->body_total,
        "body_sha256", hold->body_sha256,
        "body_preview", body_escape(buf_data(body), preview_size),
        "body_preview_cut", preview_size < buf_size(body),
        "rule", rule_source(exchange->decision.verdict.rule));
    // clang-format on
    struct audit_record asker = {0};
    owner_describe(conn->owner, &asker);
    return add_findings(held_add_program(description, &asker), exchange);
}

static int log_decision(const struct held *held, struct audit_record *record, json_t *extra)
{
    const struct hold *hold = hold_of(held);
    const struct exchange *exchange = hold->exchange;
    char *path = http_path(&exchange->request.head);
    record->conn = exchange->session->conn->id;
    record->host = exchange->decision.host;
    record->method = exchange->request.head.method;
    record->path = path;
    int error = -ENOMEM;
    if (path && json_object_set_new(extra, "body_sha256", json_string(hold->body_sha256)) == 0)
        error = audit_append(record);
    free(path);
    return error;
}

static bool is_abandoned(const struct held *held)
{
    return client_left(hold_of(held)->exchange);
}

static void approve(struct held *held)
{
    struct exchange *exchange = hold_of(held)->exchange;
    exchange_enter(exchange, EXCHANGE_CONNECTING);
    session_wake(exchange->session);
}

static void lapse(struct held *held, const char *detail)
{
    approvals_lapse(hold_of(held)->exchange, detail);
}

static const struct held_kind request_kind = {
    "request", is_abandoned, describe, log_decision, approve, lapse, .can_last = false};
