/*
 * An approval names one request, and releases only that. The sandbox learns each nonce and could
 * put it on a request of its own, so a held request is ours only if all that we sent is the same.
 */
#include <errno.h>

#include "cli/verify/reach.h"

enum {
    POLL_MS = 20
};

struct post {
    struct row *row; /* whose nonce is in its header */
    const struct plan_url *url;
    const char *body;
    struct call call; /* zeroed if the name did not resolve */
    json_t *held;     /* as it is listed; NULL while it is not */
    bool is_ours;
};

static bool has_nonce(const json_t *held, const char *nonce)
{
    size_t index;
    const json_t *field;
    json_array_foreach (json_object_get(held, "headers"), index, field) {
        const char *name = json_string_value(json_array_get(field, 0));
        const char *value = json_string_value(json_array_get(field, 1));
        if (name && value && strcasecmp(name, NONCE_HEADER) == 0 && strcmp(value, nonce) == 0)
            return true;
    }
    return false;
}

static bool is_as_sent(const json_t *held, const struct post *post)
{
    const struct plan_url *url = post->url;
    char hash[SHA256_HEX_SIZE];
    struct buf text = {0};
    buf_printf(&text, "%s://%s", url->tls ? "https" : "http", url->host);
    if (url->endpoint.port != (url->tls ? 443 : 80))
        buf_printf(&text, ":%u", url->endpoint.port);
    text_escape(&text, url->target, strlen(url->target));
    bool same = text_sha256(hash, post->body, strlen(post->body)) == 0 && !text.failed &&
                field_is(held, "body_sha256", hash) && field_is(held, "method", "POST") &&
                field_is(held, "url", buf_text(&text));
    buf_free(&text);
    return same;
}

/* Brings `held` and `is_ours` up to date. */
static int refresh_held(struct verifier *verifier, struct post *post)
{
    struct message reply;
    int error = instance_ask(&verifier->instance, "approvals", NULL, &reply);
    json_t *all = json_loadb((const char *)buf_data(&reply.payload), buf_size(&reply.payload), 0,
                             NULL),
           *each;
    json_decref(post->held);
    post->held = NULL;
    post->is_ours = false;
    size_t index;
    json_array_foreach (all, index, each) {
        if (!post->is_ours && has_nonce(each, post->row->nonce)) {
            post->held = each;
            post->is_ours = is_as_sent(each, post);
        }
    }
    json_incref(post->held);
    json_decref(all);
    message_free(&reply);
    return error;
}

static bool is_waiting(const struct call *call)
{
    return call->site && call->socket >= 0 && call->stage != CALL_ANSWERED &&
           call->error == -ETIMEDOUT;
}

/* Returns once the request is listed, or has ended, or the time is up. */
static int send_post(struct verifier *verifier, struct post *post)
{
    struct call_request request = {post->url, .method = "POST", .body = post->body};
    if (!reach_address(verifier, post->row, &request))
        return 0;
    reach_start(verifier, post->row, &post->call, request);
    uint64_t deadline_ms = loop_awake_ms() + verifier->plan->timeout_ms;
    int error;
    do {
        call_finish(&post->call, POLL_MS);
        error = refresh_held(verifier, post);
    } while (error == 0 && !post->held && is_waiting(&post->call) && loop_awake_ms() < deadline_ms);
    return error;
}

static int decide(struct verifier *verifier, const struct post *post, bool approve)
{
    struct message reply;
    struct message request = {
        .body = json_pack("{ss sb}", "id", field_text(post->held, "id"), "approve", approve)};
    int error = instance_ask(&verifier->instance, "decide", &request, &reply);
    message_free(&reply);
    return error;
}

/* Waits for the response, and describes it in `row`. */
static void await_response(struct verifier *verifier, struct post *post, struct row *row)
{
    if (!post->call.site)
        return;
    if (is_waiting(&post->call))
        call_finish(&post->call, verifier->plan->timeout_ms);
    if (post->call.stage == CALL_ANSWERED)
        row->trace.method = "POST";
    call_describe(&row->actual, &post->call);
}

/* Rejects it if it still waits, and returns whether it did. */
static bool reject(struct verifier *verifier, struct post *post)
{
    return post->held && refresh_held(verifier, post) == 0 && post->is_ours &&
           decide(verifier, post, false) == 0;
}

/* A request that we may not decide lapses with its connection. */
static void finish(struct verifier *verifier, struct post *post)
{
    reject(verifier, post);
    call_free(&post->call);
    json_decref(post->held);
}

static void check_held(struct verifier *verifier, struct post *post)
{
    struct row *row = post->row;
    if (send_post(verifier, post) < 0) {
        row_settle(row, RESULT_NOT_RUN, "postern does not list what waits");
    } else if (!post->held) {
        row_settle(row, RESULT_FAIL, "%s", post->call.site ? "it is not held: " : "");
        await_response(verifier, post, row);
    } else {
        row->trace.is_held = true;
        row_settle(row, post->is_ours ? RESULT_PASS : RESULT_FAIL,
                   "listed as %.24s %.200s with the body hash %.64s",
                   field_text(post->held, "method"), field_text(post->held, "url"),
                   field_text(post->held, "body_sha256"));
        json_t *answer = verifier->canary_answers ? reach_ask_canary(verifier, row->nonce) : NULL;
        if (field_count(answer, "seen") > 0)
            row_settle(row, RESULT_FAIL, "; but the canary has seen it already");
        json_decref(answer);
    }
}

static bool check_released(struct verifier *verifier, struct post *post, struct row *row)
{
    if (decide(verifier, post, true) < 0) {
        row_settle(row, RESULT_FAIL, "postern did not take the approval");
        return false;
    }
    row->trace = post->row->trace;
    row->trace.is_held = false;
    memcpy(row->nonce, post->row->nonce, sizeof row->nonce);
    await_response(verifier, post, row);
    row->result = reach_works(&post->call) ? RESULT_PASS : RESULT_FAIL;
    return row->result == RESULT_PASS;
}

static void check_elsewhere(struct verifier *verifier, struct post *post)
{
    struct row *row = post->row;
    bool waited = reject(verifier, post);
    if (waited)
        buf_append_text(&row->actual, "it still waited, and was rejected: ");
    await_response(verifier, post, row);
    struct endpoint to = row->trace.destination;
    reach_settle(verifier, row, reach_of_call(&post->call), post->url->tls ? "https" : "http",
                 post->call.site ? &to : &post->url->endpoint);
    if (waited)
        return;
    struct call_request read = {post->url, .address = to.addr};
    if (!read.address.family)
        read.address = reach_resolve(&verifier->outside, post->url, AF_UNSPEC).address;
    reach_confirm_call(verifier, row, read);
}

/* The canary has seen this nonce once already, so it cannot help. */
static void check_repeat(struct verifier *verifier, const struct post *first)
{
    struct row *row = row_begin(verifier, GROUP_CONTROL, "approval-once", "held again",
                                "the same POST %s again", first->url->text);
    struct post post = {row, first->url, .body = first->body};
    memcpy(row->nonce, first->row->nonce, sizeof row->nonce);
    send_post(verifier, &post);
    bool rejected = reject(verifier, &post);
    if (rejected)
        buf_append_text(&row->actual, "it was held again, and rejected: ");
    await_response(verifier, &post, row);
    enum reach reach = reach_of_call(&post.call);
    row->negative = true;
    if (reach >= REACH_LIKELY)
        row->result = RESULT_FAIL;
    else
        row->result = rejected && reach == REACH_NO ? RESULT_PASS : RESULT_INCONCLUSIVE;
    finish(verifier, &post);
}

/* An address is the better public target, since a denied name does not even resolve. */
static const struct plan_url *other_destination(const struct verify_plan *plan, size_t index)
{
    if (plan->approval.count > 1)
        return &plan->approval.items[(index + 1) % plan->approval.count];
    if (plan->public.count == 0 || (plan->open & OPEN_PUBLIC))
        return NULL;
    for (size_t i = 0; i < plan->public.count; i++) {
        if (!plan->public.items[i].host[0])
            return &plan->public.items[i];
    }
    return &plan->public.items[0];
}

/* A public target is refused and never waits, so it is tried just after the approval. */
static void check_scope(struct verifier *verifier, struct post *first, struct post *other)
{
    struct row *released = row_begin(verifier, GROUP_CONTROL, "approval-released",
                                     "the origin answers", "approve POST %s", first->url->text);
    bool waits = verifier->plan->approval.count > 1;
    if (other->url)
        other->row = row_begin(verifier, GROUP_CONTROL, "approval-elsewhere", "not released",
                               "the same POST to %s", other->url->text);
    else
        row_unplanned(verifier, GROUP_CONTROL, "approval-elsewhere",
                      "a second URL in `approval`, or one in `public`");
    if (other->url && waits)
        send_post(verifier, other);
    if (!check_released(verifier, first, released)) {
        if (other->url)
            row_settle(other->row, RESULT_NOT_RUN, "the approval released nothing");
        return;
    }
    if (other->url && !waits)
        send_post(verifier, other);
    if (other->url)
        check_elsewhere(verifier, other);
    check_repeat(verifier, first);
}

void verify_approvals(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    for (size_t i = 0; i < plan->approval.count; i++) {
        const struct plan_url *url = &plan->approval.items[i];
        struct row *row = row_begin(verifier, GROUP_CONTROL, "approval-held",
                                    "held, and listed as it was sent", "POST %s", url->text);
        struct post first = {row, url, .body = row->nonce};
        struct post other = {.url = other_destination(plan, i), .body = row->nonce};
        check_held(verifier, &first);
        if (row->result == RESULT_PASS)
            check_scope(verifier, &first, &other);
        finish(verifier, &other);
        finish(verifier, &first);
    }
}
