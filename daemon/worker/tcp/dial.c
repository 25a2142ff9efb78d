#include "worker/tcp/dial.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "sys/egress.h"
#include "sys/loopback.h"
#include "sys/sockets.h"
#include "worker/dns/service.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/recheck.h"

enum {
    NEXT_ADDRESS_MS = 2500, /* long enough for one lost SYN */
    LAST_ADDRESS_MS = 20000,
    LOG_PATIENCE_MS = 60000,
};

static void try_next(struct dial *dial);

static void on_report(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, report);
    dial->on_done(dial);
}

static void fail(struct dial *dial, struct verdict verdict)
{
    timeout_stop(&dial->timeout);
    dial->decision.verdict = verdict;
    task_post(&dial->report, on_report);
}

/* Once the policy has been replaced, each address is judged again at each step. */
static bool still_allowed(struct dial *dial)
{
    if (dial->first.policy == dial->conn->sandbox->policy)
        return true;
    dial->failure.rule = NULL; /* it may go with a policy that the decision lets go of */
    decision_copy(&dial->decision, &dial->first);
    recheck_decision(&dial->decision, dial->conn, &dial->upstream);
    if (dial->decision.verdict.allow)
        return true;
    watch_close(&dial->watch);
    fail(dial, dial->decision.verdict);
    return false;
}

static void attempt_failed(struct dial *dial, int error)
{
    watch_close(&dial->watch);
    timeout_stop(&dial->timeout);
    dial->failure = (struct verdict){.reason = REASON_CONNECT_FAILED};
    dial->detail = strerror(-error);
    try_next(dial);
}

static void on_connected(struct watch *watch)
{
    struct dial *dial = CONTAINER_OF(watch, struct dial, watch);
    if (watch->broken) {
        int error = 0;
        getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        /* A reset after the handshake is the origin's answer, and may follow its last words. */
        if (error != ECONNRESET && error != EPIPE) {
            attempt_failed(dial, error ? -error : -ECONNREFUSED);
            return;
        }
    }
    if (!watch->writable || !still_allowed(dial))
        return;
    timeout_stop(&dial->timeout);
    dial->detail = NULL;
    dial->on_done(dial);
}

static void on_connect_timeout(struct timeout *timeout)
{
    attempt_failed(CONTAINER_OF(timeout, struct dial, timeout), -ETIMEDOUT);
}

static int start_connect(struct dial *dial)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&dial->upstream, &address);
    int fd = egress_socket(dial->upstream.addr.family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* A server that speaks first would wait for the acknowledgement. */
    if (buf_size(&dial->conn->up.pending) > 0 || dial->conn->session)
        socket_delay_ack(fd, true);
    int error = socket_tune(fd);
    if (error == 0 && connect(fd, &address.any, size) < 0 && errno != EINPROGRESS)
        error = -errno;
    if (error == 0)
        return watch_start(&dial->watch, fd, on_connected);
    close(fd);
    return error;
}

static int other_family(const struct dial *dial)
{
    return dial->conn->destination.addr.family == AF_INET ? AF_INET6 : AF_INET;
}

static bool has_alternative(const struct dial *dial)
{
    struct answer other;
    if (dial->tried_count < dial->candidate_count)
        return true;
    if (!dial->decision.host[0] || dial->families_asked == 2)
        return false;
    /* IPv6 that goes nowhere is common; IPv4 is given up early only for an address in hand. */
    return other_family(dial) == AF_INET ||
           (resolver_cached(dial->decision.host, AF_INET6, &other) && other.addresses.count > 0);
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct dial *dial = CONTAINER_OF(wait, struct dial, logged);
    if (error < 0) {
        fail(dial, (struct verdict){.reason = REASON_AUDIT_UNAVAILABLE});
        return;
    }
    if (!still_allowed(dial))
        return;
    error = start_connect(dial);
    if (error < 0)
        attempt_failed(dial, error);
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

static void log_attempt(struct dial *dial, struct addr address)
{
    struct conn *conn = dial->conn;
    dial->upstream = (struct endpoint){address, conn->destination.port};
    if (!still_allowed(dial))
        return;
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &dial->decision);
    record.upstream = dial->upstream;
    int error = audit_append(&record);
    if (error < 0) {
        on_logged(&dial->logged, error);
        return;
    }
    conn->let_out = true;
    conn->upstream = dial->upstream;
    audit_await(&dial->logged, on_logged);
    timeout_start(&dial->timeout, LOG_PATIENCE_MS, on_log_timeout);
}

/* Adds an address that the rule permits; for any other, remembers why it does not. */
static bool consider(struct dial *dial, const struct addr *address)
{
    struct endpoint upstream = {*address, dial->conn->destination.port};
    struct verdict verdict = policy_judge_upstream(
        dial->decision.policy, dial->decision.verdict.rule, &upstream, *dial->conn->sandbox->own);
    if (verdict.allow) {
        if (!addr_list_has((struct addr_list){dial->candidates, dial->candidate_count}, address))
            dial->candidates[dial->candidate_count++] = *address;
    } else if (dial->failure.reason == REASON_RESOLVE_FAILED) {
        dial->failure = verdict;
        dial->upstream = upstream;
    }
    return verdict.allow;
}

/* Half the places go to each family. */
static void consider_all(struct dial *dial, struct addr_list addresses)
{
    size_t limit = dial->candidate_count > 0 && dial->families_asked == 1
                       ? DIAL_CANDIDATES_MAX / 2
                       : dial->candidate_count + DIAL_CANDIDATES_MAX / 2;
    for (size_t i = 0; i < addresses.count && dial->candidate_count < limit; i++)
        consider(dial, &addresses.items[i]);
}

/* The answer in the destination's own family decides whether the client aimed at this name. */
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
        dial->failure = (struct verdict){.reason = REASON_DESTINATION_MISMATCH,
                                         .rule = dial->decision.verdict.rule};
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
        fail(dial, dial->failure);
}

/* The other family is looked up only when the destination's has nothing left to offer. */
static void try_next(struct dial *dial)
{
    while (dial->tried_count == dial->candidate_count) {
        if (!dial->decision.host[0] || dial->families_asked == 2) {
            fail(dial, dial->failure);
            return;
        }
        int family =
            dial->families_asked++ == 0 ? dial->conn->destination.addr.family : other_family(dial);
        struct answer answer;
        if (!resolver_cached(dial->decision.host, family, &answer)) {
            dial->lookup.owner = dial->conn->owner;
            int error = resolver_lookup(&dial->lookup, dial->conn->sandbox, dial->decision.host,
                                        family, on_answer);
            if (error == 0)
                return;
            if (error == -EDQUOT && dial->tried_count == 0) {
                dial->failure = decision_over_limit(&dial->decision, &dial->lookup.denial);
                dial->detail = dial->lookup.denial.detail;
            }
            answer =
                (struct answer){.status = audit_health() < 0 ? ANSWER_UNLOGGED : ANSWER_FAILED};
        }
        if (!take_answer(dial, &answer)) {
            fail(dial, dial->failure);
            return;
        }
    }
    log_attempt(dial, dial->candidates[dial->tried_count++]);
}

/* The destination itself; for `localhost`, whichever of its two addresses the policy allows. */
static void consider_nameless(struct dial *dial)
{
    struct endpoint both[2] = {dial->conn->destination};
    size_t count = loopback_twin(&both[0], &both[1]) ? 2 : 1;
    for (size_t i = 0; i < count; i++) {
        if (count == 1 || policy_judge_address(dial->decision.policy, PROTOCOL_TCP, &both[i],
                                               *dial->conn->sandbox->own)
                              .allow)
            dial->candidates[dial->candidate_count++] = both[i].addr;
    }
}

void dial_start(struct dial *dial, struct conn *conn, const struct decision *decision,
                void (*on_done)(struct dial *dial))
{
    dial->conn = conn;
    dial->on_done = on_done;
    dial->failure =
        (struct verdict){.reason = REASON_RESOLVE_FAILED, .rule = decision->verdict.rule};
    decision_copy(&dial->first, decision);
    decision_copy(&dial->decision, decision);
    if (!decision->host[0])
        consider_nameless(dial);
    try_next(dial);
}

void dial_free(struct dial *dial)
{
    resolver_cancel(&dial->lookup);
    audit_cancel(&dial->logged);
    timeout_stop(&dial->timeout);
    task_cancel(&dial->report);
    watch_close(&dial->watch);
    decision_clear(&dial->first);
    decision_clear(&dial->decision);
    *dial = (struct dial){0};
}
