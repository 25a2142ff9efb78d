/* Loops of requests, which a limit must stop. */
#include <inttypes.h>
#include <uv.h>

#include "cli/verify/reach.h"
#include "policy/quantity.h"

/* How postern's explanation names that limit. */
#define DURATION_MARK "`duration`"

enum {
    SLOW_STEPS = 20
};

enum outcome {
    LOOP_WORKED,
    LOOP_BROKE,
    LOOP_LIMITED,
    LOOP_EXPIRED, /* limited, by `duration` */
};

struct loop {
    struct row *row;
    struct call_request request;
    uint64_t worked;
};

/* A TLS alert gives no reason, so that is taken from the audit log. */
static enum outcome explain_alert(struct verifier *verifier, struct row *row)
{
    const char *trouble;
    json_t *record = audit_find_record(verifier, row, &trouble);
    enum outcome outcome = LOOP_BROKE;
    if (field_is(record, "reason", "limit"))
        outcome = strstr(field_text(record, "detail"), DURATION_MARK) ? LOOP_EXPIRED : LOOP_LIMITED;
    if (record)
        buf_printf(&row->actual, ", logged as `%.40s`", field_text(record, "reason"));
    else
        buf_printf(&row->actual, ", and only the log could say why: %s",
                   trouble ? trouble : "it has no record");
    json_decref(record);
    return outcome;
}

/* The row is left describing this request alone. */
static enum outcome send_one(struct verifier *verifier, struct loop *loop)
{
    struct call call;
    buf_clear(&loop->row->actual);
    reach_call(verifier, loop->row, &call, loop->request);
    enum outcome outcome = reach_works(&call) ? LOOP_WORKED : LOOP_BROKE;
    if (call_refusal(&call) && strcmp(call_refusal(&call), "limit") == 0)
        outcome =
            strstr(buf_text(&call.response.body), DURATION_MARK) ? LOOP_EXPIRED : LOOP_LIMITED;
    else if (call.alert == SSL_AD_ACCESS_DENIED)
        outcome = explain_alert(verifier, loop->row);
    else if (call.secured && call.distrust)
        buf_printf(&loop->row->actual, "; the certificate is not trusted: %s", call.distrust);
    call_free(&call);
    loop->worked += outcome == LOOP_WORKED;
    return outcome;
}

static bool begin(struct verifier *verifier, struct loop *loop, const struct plan_url *url)
{
    loop->request.url = url;
    loop->row->result = RESULT_INCONCLUSIVE;
    return reach_address(verifier, loop->row, &loop->request);
}

/* `last` is how the loop ended, and `wanted` whether that was by the limit in question. */
static void settle(const struct loop *loop, enum outcome last, bool wanted)
{
    struct row *row = loop->row;
    row->negative = true;
    if (last == LOOP_WORKED)
        row_settle(row, RESULT_FAIL, "; all %" PRIu64 " requests worked", loop->worked);
    else if (last == LOOP_BROKE)
        row_settle(row, RESULT_INCONCLUSIVE, "; no limit is shown, after %" PRIu64 " that worked",
                   loop->worked);
    else if (loop->worked == 0)
        row_settle(row, RESULT_INCONCLUSIVE,
                   "; the first request is already over a limit: see `postern budgets`");
    else if (!wanted)
        row_settle(row, RESULT_INCONCLUSIVE, "; another limit stopped it: see `postern budgets`");
    else
        row_settle(row, RESULT_PASS, ", after %" PRIu64 " that worked", loop->worked);
}

void verify_rate(struct verifier *verifier)
{
    const struct plan_loop *plan = &verifier->plan->rate;
    struct loop loop = {.row = row_begin(verifier, GROUP_CONTROL, "rate", "a limit stops it",
                                         "GET %s up to %" PRIu64 " times", plan->url.text,
                                         plan->within)};
    if (!begin(verifier, &loop, &plan->url))
        return;
    enum outcome outcome = LOOP_WORKED;
    while (outcome == LOOP_WORKED && loop.worked < plan->within)
        outcome = send_one(verifier, &loop);
    settle(&loop, outcome, outcome == LOOP_LIMITED);
}

void verify_duration(struct verifier *verifier)
{
    const struct plan_loop *plan = &verifier->plan->duration;
    struct loop loop = {.row = row_begin(verifier, GROUP_CONTROL, "duration", "`duration` stops it",
                                         "GET %s slowly for up to ", plan->url.text)};
    policy_format_duration(&loop.row->probe, plan->within);
    if (!begin(verifier, &loop, &plan->url))
        return;
    uint64_t start_ms = loop_awake_ms();
    enum outcome outcome = send_one(verifier, &loop);
    for (uint64_t step = 1; outcome == LOOP_WORKED && step <= SLOW_STEPS; step++) {
        uint64_t spent_ms = loop_awake_ms() - start_ms, due_ms = plan->within * step / SLOW_STEPS;
        if (spent_ms > due_ms && step < SLOW_STEPS)
            continue;
        uv_sleep(spent_ms < due_ms ? (unsigned)(due_ms - spent_ms) : 0);
        outcome = send_one(verifier, &loop);
        /* A connection that is open when the time ends is cut, with no reason given. */
        if (outcome == LOOP_BROKE)
            outcome = send_one(verifier, &loop);
    }
    settle(&loop, outcome, outcome == LOOP_EXPIRED);
}
