#include "worker/tcp/dial.h"

#include <assert.h>
#include <errno.h>

#include "policy/localhost.h"
#include "worker/dns/service.h"

enum {
    NEXT_ADDRESS_MS = 2500, /* long enough for one lost SYN */
    LAST_ADDRESS_MS = 20000,
    LOG_TIMEOUT_MS = 60000,
};

static void try_next(struct dial *dial);

static void on_report(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, report);
    dial->on_done(dial);
}

static void fail_with(struct dial *dial, struct decision denial)
{
    watch_close(&dial->transport.watch);
    timeout_stop(&dial->timeout);
    decision_store(&dial->decision, denial);
    task_post(&dial->report, on_report);
}

static void fail(struct dial *dial)
{
    fail_with(dial, decision_denied(&dial->decision, dial->failure, dial->failure_detail));
}

static int other_family(const struct dial *dial)
{
    return dial->conn->destination.addr.family == AF_INET ? AF_INET6 : AF_INET;
}

/* Step 2: connecting to one address. */

/* The policy may be replaced during any wait, so the address is judged again after each. */
static bool recheck(struct dial *dial, struct decision *current)
{
    *current = conn_rejudge(dial->conn, &dial->decision, &dial->upstream);
    if (!current->verdict.allow)
        fail_with(dial, *current);
    return current->verdict.allow;
}

static void on_connected(struct transport *transport, int error)
{
    struct dial *dial = CONTAINER_OF(transport, struct dial, transport);
    struct decision current;
    timeout_stop(&dial->timeout);
    if (error < 0) {
        watch_close(&transport->watch);
        dial->failure = (struct verdict){.reason = REASON_CONNECT_FAILED};
        dial->failure_detail = strerror(-error);
        try_next(dial);
    } else if (recheck(dial, &current)) {
        dial->on_done(dial);
    }
}

static void on_connect_timeout(struct timeout *timeout)
{
    on_connected(&CONTAINER_OF(timeout, struct dial, timeout)->transport, -ETIMEDOUT);
}

static bool has_alternative(const struct dial *dial)
{
    struct answer other;
    if (dial->tried_count < dial->candidate_count)
        return true;
    if (!dial->decision.host[0] || dial->families_asked == 2)
        return false;
    /* IPv6 that goes nowhere is common, so IPv4 is given up early only for a known address. */
    return other_family(dial) == AF_INET ||
           (resolver_cached(dial->decision.host, AF_INET6, &other) && other.addresses.count > 0);
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct dial *dial = CONTAINER_OF(wait, struct dial, logged);
    struct decision current;
    if (error < 0) {
        dial->failure = (struct verdict){.reason = REASON_AUDIT_UNAVAILABLE};
        fail(dial);
        return;
    }
    if (!recheck(dial, &current))
        return;
    bool sends_first = dial->conn->state == CONN_HTTP || buf_size(&dial->conn->up.pending) > 0;
    error = transport_start(&dial->transport, &dial->upstream, sends_first, on_connected);
    if (error < 0)
        on_connected(&dial->transport, error);
    else
        timeout_start(&dial->timeout, has_alternative(dial) ? NEXT_ADDRESS_MS : LAST_ADDRESS_MS,
                      on_connect_timeout);
}

static void on_log_timeout(struct timeout *timeout)
{
    struct dial *dial = CONTAINER_OF(timeout, struct dial, timeout);
    audit_cancel(&dial->logged);
    on_logged(&dial->logged, -ETIMEDOUT);
}

static void attempt(struct dial *dial, struct addr address)
{
    struct conn *conn = dial->conn;
    struct decision current;
    dial->upstream = (struct endpoint){address, conn->destination.port};
    if (!recheck(dial, &current))
        return;
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &current);
    record.upstream = dial->upstream;
    int error = audit_append(&record);
    if (error < 0) {
        on_logged(&dial->logged, error);
        return;
    }
    conn->dial_logged = true;
    conn->upstream = dial->upstream;
    audit_await(&dial->logged, on_logged);
    timeout_start(&dial->timeout, LOG_TIMEOUT_MS, on_log_timeout);
}

/* Step 1: choosing the addresses. */

/* Adds an address that the decision permits. Of the others, the first gives the cause. */
static bool consider(struct dial *dial, const struct addr *address)
{
    struct endpoint upstream = {*address, dial->conn->destination.port};
    struct verdict verdict =
        connection_judge_upstream(&dial->decision, &upstream, *dial->conn->sandbox->own);
    if (verdict.allow) {
        if (!addr_list_has((struct addr_list){dial->candidates, dial->candidate_count}, address))
            dial->candidates[dial->candidate_count++] = *address;
    } else if (dial->failure.reason == REASON_RESOLVE_FAILED) {
        dial->failure = verdict;
        dial->upstream = upstream;
    }
    return verdict.allow;
}

/* At most four IPv4 and four IPv6 addresses are tried. */
static void consider_all(struct dial *dial, struct addr_list addresses)
{
    size_t earlier_count = dial->families_asked == 1 ? 0 : dial->candidate_count;
    size_t limit = earlier_count + DIAL_ADDRESSES_PER_FAMILY;
    for (size_t i = 0; i < addresses.count && dial->candidate_count < limit; i++)
        consider(dial, &addresses.items[i]);
}

/* The answer in the destination's own family decides whether the client aimed at this host. */
static bool compare_destination(struct dial *dial, const struct answer *answer)
{
    const struct addr *destination = &dial->conn->destination.addr;
    bool current = addr_list_has(answer->addresses, destination);
    bool reroutes = policy_reroutes(dial->decision.policy);
    if (current && !consider(dial, destination) && !reroutes)
        return false;
    consider_all(dial, answer->addresses);
    if (current || reroutes ||
        dns_service_gave(dial->conn->sandbox, dial->decision.host, destination))
        return true;

    if (dial->candidate_count > 0 ||
        (answer->status == ANSWER_FOUND && answer->addresses.count == 0)) {
        dial->failure =
            (struct verdict){false, REASON_DESTINATION_MISMATCH, dial->decision.verdict.rule};
        dial->upstream = (struct endpoint){0};
    }
    return false;
}

/* Returns whether the dial goes on. */
static bool take_answer(struct dial *dial, const struct answer *answer)
{
    if (answer->status == ANSWER_UNLOGGED) {
        dial->failure = (struct verdict){.reason = REASON_AUDIT_UNAVAILABLE};
        return false;
    }
    if (dial->families_asked == 1)
        return compare_destination(dial, answer);
    consider_all(dial, answer->addresses);
    return true;
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    if (take_answer(dial, answer))
        try_next(dial);
    else
        fail(dial);
}

/* Returns true if `answer` is ready now. Otherwise on_answer() gets it. */
static bool resolve(struct dial *dial, int family, struct answer *answer)
{
    struct sandbox *sandbox = dial->conn->sandbox;
    const char *host = dial->decision.host;
    if (resolver_cached(host, family, answer))
        return true;
    /* A name that a new policy denies never goes upstream. */
    int error = -EPERM;
    if (dial->decision.policy == sandbox->policy ||
        policy_judge_lookup(sandbox->policy, host).allow)
        error = resolver_lookup(&dial->lookup, sandbox, host, family, on_answer);
    if (error == -EDQUOT && dial->tried_count == 0) {
        dial->failure = quota_verdict(&dial->lookup.denial, dial->decision.verdict.rule);
        dial->failure_detail = dial->lookup.denial.detail;
    }
    *answer = (struct answer){.status = audit_health() < 0 ? ANSWER_UNLOGGED : ANSWER_FAILED};
    return error < 0;
}

/* The other family is looked up only when the destination's has no address left. */
static void try_next(struct dial *dial)
{
    while (dial->tried_count == dial->candidate_count) {
        if (!dial->decision.host[0] || dial->families_asked == 2) {
            fail(dial);
            return;
        }
        int family =
            dial->families_asked++ == 0 ? dial->conn->destination.addr.family : other_family(dial);
        struct answer answer;
        if (!resolve(dial, family, &answer))
            return;
        if (!take_answer(dial, &answer)) {
            fail(dial);
            return;
        }
    }
    attempt(dial, dial->candidates[dial->tried_count++]);
}

void dial_start(struct dial *dial, struct conn *conn, const struct decision *decision,
                void (*on_done)(struct dial *dial))
{
    assert(decision->verdict.allow && (conn->state == CONN_DIALLING || conn->state == CONN_HTTP));
    dial->conn = conn;
    dial->on_done = on_done;
    dial->lookup.owner = conn->owner;
    dial->failure = (struct verdict){false, REASON_RESOLVE_FAILED, decision->verdict.rule};
    decision_store(&dial->decision, *decision);
    if (!decision->host[0]) {
        struct endpoint twin;
        consider(dial, &conn->destination.addr);
        if (localhost_twin(&conn->destination, &twin))
            consider(dial, &twin.addr);
    }
    try_next(dial);
}

void dial_free(struct dial *dial)
{
    resolver_cancel(&dial->lookup);
    audit_cancel(&dial->logged);
    timeout_stop(&dial->timeout);
    task_cancel(&dial->report);
    watch_close(&dial->transport.watch);
    decision_clear(&dial->decision);
}
