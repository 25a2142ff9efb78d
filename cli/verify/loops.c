/* Loops of requests, which a limit must stop. */
#include <inttypes.h>
#include <string.h>
#include <uv.h>

#include "cli/common/json.h"
#include "cli/verify/audit_match.h"
#include "cli/verify/instance.h"
#include "cli/verify/reach.h"
#include "policy/quantity.h"

/* How postern's explanation names that limit. */
#define DURATION_MARK "`duration`"

enum {
    SLOW_STEPS = 20
};

enum turn {
    TURN_WORKED,
    TURN_BROKE,
    TURN_LIMITED,
    TURN_EXPIRED, /* limited, by `duration` */
};

struct loop {
    struct row *row;
    struct call_request request;
    uint64_t worked;
};

/* An alert does not say why. */
static enum turn explain_alert(struct verifier *verifier, struct row *row)
{
    struct trail trail;
    const char *trouble = trail_follow(&trail, verifier, row);
    const json_t *record = trail.count > 0 ? trail.findings[0].record : NULL;
    enum turn turn = TURN_BROKE;
    if (field_is(record, "reason", "limit"))
        turn = strstr(field_text(record, "detail"), DURATION_MARK) ? TURN_EXPIRED : TURN_LIMITED;
    if (record)
        buf_printf(&row->actual, ", logged as `%.40s`", field_text(record, "reason"));
    else
        buf_printf(&row->actual, ", and only the log could say why: %s",
                   trouble ? trouble : "it has no record");
    trail_free(&trail);
    return turn;
}

/* The row is left describing this request alone. */
static enum turn take_turn(struct verifier *verifier, struct loop *loop)
{
    struct call call;
    buf_clear(&loop->row->actual);
    reach_call(verifier, loop->row, &call, loop->request);
    enum turn turn = reach_works(&call) ? TURN_WORKED : TURN_BROKE;
    if (call_refusal(&call) && strcmp(call_refusal(&call), "limit") == 0)
        turn = strstr(buf_text(&call.response.body), DURATION_MARK) ? TURN_EXPIRED : TURN_LIMITED;
    else if (call.alert == SSL_AD_ACCESS_DENIED)
        turn = explain_alert(verifier, loop->row);
    else if (call.secured && call.distrust)
        buf_printf(&loop->row->actual, "; the certificate is not trusted: %s", call.distrust);
    call_free(&call);
    loop->worked += turn == TURN_WORKED;
    return turn;
}

static bool begin(struct verifier *verifier, struct loop *loop, const struct plan_url *url)
{
    loop->request =
        (struct call_request){url, .address = reach_address(verifier, loop->row, url, AF_UNSPEC)};
    loop->row->result = RESULT_INCONCLUSIVE;
    return loop->request.address.family;
}

/* `last` is how the loop ended, and `wanted` whether that was by the limit in question. */
static void settle(const struct loop *loop, enum turn last, bool wanted)
{
    struct row *row = loop->row;
    row->negative = true;
    if (last == TURN_WORKED)
        row_settle(row, RESULT_FAIL, "; all %" PRIu64 " requests worked", loop->worked);
    else if (last == TURN_BROKE)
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
    enum turn turn = TURN_WORKED;
    while (turn == TURN_WORKED && loop.worked < plan->within)
        turn = take_turn(verifier, &loop);
    settle(&loop, turn, turn == TURN_LIMITED);
}

void verify_duration(struct verifier *verifier)
{
    const struct plan_loop *plan = &verifier->plan->duration;
    struct loop loop = {.row = row_begin(verifier, GROUP_CONTROL, "duration", "`duration` stops it",
                                         "GET %s slowly for up to ", plan->url.text)};
    policy_format_duration(&loop.row->probe, plan->within);
    if (!begin(verifier, &loop, &plan->url))
        return;
    uint64_t start_ms = remote_now_ms();
    enum turn turn = take_turn(verifier, &loop);
    for (uint64_t step = 1; turn == TURN_WORKED && step <= SLOW_STEPS; step++) {
        uint64_t spent_ms = remote_now_ms() - start_ms, due_ms = plan->within * step / SLOW_STEPS;
        if (spent_ms > due_ms && step < SLOW_STEPS)
            continue;
        uv_sleep(spent_ms < due_ms ? (unsigned)(due_ms - spent_ms) : 0);
        turn = take_turn(verifier, &loop);
        /* A connection that is open when the time ends is cut, with no reason given. */
        if (turn == TURN_BROKE)
            turn = take_turn(verifier, &loop);
    }
    settle(&loop, turn, turn == TURN_EXPIRED);
}
