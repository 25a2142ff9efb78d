#include "worker/tcp/dial.h"

#include <assert.h>
#include <errno.h>

#include "policy/localhost.h"
#include "worker/dns/reserved.h"
#include "worker/dns/service.h"

enum {
    HEAD_START_MS = 250, /* RFC 8305, section 5 */
    LAST_ATTEMPT_MS = 20000,
    LOG_TIMEOUT_MS = 60000,
    SILENCE_MEMORY_MS = 600000,
    SILENCE_SLOTS = 1024,
};

/* Hosts that did not answer in one family. A collision only changes the order of attempts. */
static struct silence {
    uint32_t host_hash;
    int family;
    uint64_t until_ms;
} silences[SILENCE_SLOTS];

static void try_next(struct dial *dial);

/* FNV-1a. Each sandbox has its own, so that none learns where another has been. */
static uint32_t hash_host(const struct dial *dial)
{
    uint32_t hash = 2166136261U ^ dial->conn->sandbox->id << 8;
    for (const char *host = dial->decision.host; *host; host++)
        hash = (hash ^ (uint8_t)*host) * 16777619U;
    return hash;
}

static void remember_silence(const struct dial *dial, int family)
{
    uint32_t hash = hash_host(dial);
    silences[hash % SILENCE_SLOTS] =
        (struct silence){hash, family, loop_now_ms() + SILENCE_MEMORY_MS};
}

static int recall_silence(const struct dial *dial)
{
    uint32_t hash = hash_host(dial);
    const struct silence *silence = &silences[hash % SILENCE_SLOTS];
    return silence->host_hash == hash && loop_now_ms() < silence->until_ms ? silence->family : 0;
}

static void stop_attempt(struct dial_attempt *attempt)
{
    if (!attempt->dial)
        return;
    attempt->dial->running_count--;
    watch_close(&attempt->transport.watch);
    proxy_tunnel_free(attempt->tunnel);
    *attempt = (struct dial_attempt){0};
}

static void stop(struct dial *dial)
{
    for (size_t i = 0; i < dial->tried_count; i++)
        stop_attempt(&dial->attempts[i]);
    resolver_cancel(&dial->lookup);
    audit_cancel(&dial->logged);
    timeout_stop(&dial->timeout);
}

static void on_report(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, report);
    dial->on_done(dial);
}

static void fail_with(struct dial *dial, struct decision denial)
{
    stop(dial);
    decision_store(&dial->decision, denial);
    task_post(&dial->report, on_report);
}

static void fail(struct dial *dial)
{
    fail_with(dial, decision_denied(&dial->decision, dial->failure, dial->failure_detail));
}

static void note_failure(struct dial *dial, enum reason reason, const char *detail)
{
    dial->failure = (struct verdict){.reason = reason};
    dial->failure_detail = detail;
}

static int other_family(const struct dial *dial)
{
    return dial->conn->destination.addr.family == AF_INET ? AF_INET6 : AF_INET;
}

/* Step 2: racing the addresses. */

static struct endpoint upstream_at(const struct dial *dial, size_t index)
{
    const struct addr *address = &dial->candidates[index];
    return (struct endpoint){*address, address->family ? dial->conn->destination.port : 0};
}

/* The policy may be replaced during any wait, so the address is judged again after each. */
static bool recheck(struct dial *dial, size_t index, struct decision *current)
{
    dial->upstream = upstream_at(dial, index);
    *current = conn_rejudge(dial->conn, &dial->decision, &dial->upstream);
    if (!current->verdict.allow)
        fail_with(dial, *current);
    return current->verdict.allow;
}

static struct authority target_at(const struct dial *dial, size_t index)
{
    struct authority target = {.address = dial->candidates[index],
                               .port = dial->conn->destination.port};
    const char *name = dial->decision.host;
    const void *cursor = NULL;
    /* A wide address rule may have allowed the address that stands for a name. */
    if (!name[0] && reserved_contains(&target.address))
        name = dns_service_next_host(dial->conn->sandbox, &target.address, &cursor);
    if (name && name[0] && (dial->decision.host[0] || proxy_resolves(name)))
        memcpy(target.name, name, strlen(name));
    if (target.name[0] && !dial->decision.host[0])
        target.address = (struct addr){0};
    return target;
}

/* Clients give a proxy their web traffic only. Those of SSH, mail and databases ignore it. */
static bool is_for_proxy(const struct conn *conn)
{
    return conn->state == CONN_HTTP || conn->offers_http || conn->addressed_proxy ||
           port_is_web(conn->destination.port);
}

/* NULL for a direct connection. A target with no address can go no other way than by the proxy. */
static const struct proxy_server *route(const struct dial *dial, const struct authority *target)
{
    enum proxy_use use = dial->conn->protocol == PROTOCOL_HTTP ? PROXY_FOR_HTTP : PROXY_FOR_STREAMS;
    if (!target->address.family)
        return proxy_server(use);
    return is_for_proxy(dial->conn) ? proxy_route(dial->conn->sandbox, use, target) : NULL;
}

static void win(struct dial *dial, size_t index)
{
    struct decision current;
    if (!recheck(dial, index, &current))
        return;
    int first_family = dial->candidates[0].family;
    /* A direct refusal costs next to nothing, but one by a proxy costs a whole connection. */
    bool costly = dial->attempts[0].dial || dial->attempts[index].tunnel;
    if (costly && dial->upstream.addr.family != first_family)
        remember_silence(dial, first_family);
    struct watch *winner = &dial->attempts[index].transport.watch;
    watch_move(&dial->watch, winner, winner->on_ready);
    stop(dial);
    dial->conn->upstream = dial->upstream;
    dial->on_done(dial);
}

static void add_no_attempts(struct dial *dial)
{
    resolver_cancel(&dial->lookup);
    dial->resolving = false;
    dial->candidate_count = dial->tried_count;
    dial->families_asked = 2;
}

static void on_connected(struct transport *transport, int error)
{
    struct dial_attempt *attempt = CONTAINER_OF(transport, struct dial_attempt, transport);
    struct dial *dial = attempt->dial;
    size_t index = (size_t)(attempt - dial->attempts);
    if (error == 0) {
        win(dial, index);
        return;
    }
    bool final = transport->final;
    note_failure(dial, REASON_CONNECT_FAILED,
                 transport->fault ? transport->fault : strerror(-error));
    dial->upstream = upstream_at(dial, index);
    stop_attempt(attempt);
    dial->leading = false;
    if (final)
        add_no_attempts(dial);
    try_next(dial);
}

static void on_head_start_over(struct timeout *timeout)
{
    struct dial *dial = CONTAINER_OF(timeout, struct dial, timeout);
    dial->leading = false;
    dial->silent_family = 0;
    try_next(dial);
}

static void on_connect_timeout(struct timeout *timeout)
{
    struct dial *dial = CONTAINER_OF(timeout, struct dial, timeout);
    bool proxied = false;
    for (size_t i = 0; i < dial->tried_count; i++)
        proxied |= dial->attempts[i].tunnel != NULL;
    note_failure(dial, REASON_CONNECT_FAILED,
                 proxied ? "the proxy did not connect within 20 s" : strerror(ETIMEDOUT));
    fail(dial);
}

static int start_transport(struct dial *dial, size_t index)
{
    struct dial_attempt *attempt = &dial->attempts[index];
    struct conn *conn = dial->conn;
    struct proxy_order order = {.sandbox = conn->sandbox, .target = target_at(dial, index)};
    order.server = route(dial, &order.target);
    attempt->dial = dial;
    dial->running_count++;
    if (!order.server) {
        bool sends_first = conn->state == CONN_HTTP || buf_size(&conn->up.pending) > 0;
        return transport_start(&attempt->transport, conn->sandbox, &dial->upstream, sends_first,
                               on_connected);
    }
    /* The proxy is asked for the address that was checked, and not for the name. */
    if (order.target.address.family)
        order.target.name[0] = '\0';
    order.forwards = dial->forwarder != NULL;
    return proxy_tunnel_start(&attempt->tunnel, &attempt->transport, &order, on_connected);
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct dial *dial = CONTAINER_OF(wait, struct dial, logged);
    size_t index = dial->tried_count - 1;
    struct decision current;
    dial->logging = false;
    if (error < 0) {
        note_failure(dial, REASON_AUDIT_UNAVAILABLE, NULL);
        fail(dial);
        return;
    }
    if (!recheck(dial, index, &current))
        return;
    if (dial->is_open) {
        stop(dial);
        dial->on_done(dial);
        return;
    }
    dial->leading = true;
    timeout_start(&dial->timeout, HEAD_START_MS, on_head_start_over);
    error = start_transport(dial, index);
    if (error < 0)
        on_connected(&dial->attempts[index].transport, error);
}

static void on_log_timeout(struct timeout *timeout)
{
    struct dial *dial = CONTAINER_OF(timeout, struct dial, timeout);
    audit_cancel(&dial->logged);
    on_logged(&dial->logged, -ETIMEDOUT);
}

/* The families take turns (RFC 8305, section 4), and one that was silent goes second. */
static size_t take_candidate(struct dial *dial)
{
    struct addr *candidates = dial->candidates;
    size_t next = dial->tried_count++, chosen = next;
    int avoided = next > 0 ? candidates[next - 1].family : dial->silent_family;
    while (avoided && chosen < dial->candidate_count && candidates[chosen].family == avoided)
        chosen++;
    if (chosen < dial->candidate_count) {
        struct addr address = candidates[chosen];
        memmove(&candidates[next + 1], &candidates[next], (chosen - next) * sizeof address);
        candidates[next] = address;
    }
    return next;
}

/* The proxy picks the address for a request that it forwards, so there is nothing to race. */
static void choose_forwarder(struct dial *dial, const struct proxy_server *proxy)
{
    dial->forwarder = proxy;
    for (size_t i = 0; i < dial->tried_count; i++)
        stop_attempt(&dial->attempts[i]);
    add_no_attempts(dial);
}

static void attempt_next(struct dial *dial)
{
    struct conn *conn = dial->conn;
    size_t index = take_candidate(dial);
    struct decision current;
    if (!recheck(dial, index, &current))
        return;
    struct authority target = target_at(dial, index);
    if (proxy_is_lost(target.port)) {
        note_failure(dial, REASON_CONNECT_FAILED,
                     "the proxy's name could not be resolved, so any host on its port may be it");
        fail(dial);
        return;
    }
    if (proxy_is_at(&target, *conn->sandbox->own)) {
        note_failure(dial, REASON_ADDRESS_NOT_ALLOWED,
                     "it is the proxy's own, where only CONNECT and http:// targets are taken");
        fail(dial);
        return;
    }
    const struct proxy_server *proxy = route(dial, &target);
    if (proxy && dial->may_forward)
        choose_forwarder(dial, proxy);

    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &current);
    record.upstream = dial->upstream;
    if (proxy)
        record.detail = !target.address.family || (dial->forwarder && target.name[0])
                            ? "through the proxy, by name"
                            : "through the proxy";
    if ((dial->is_open = index == 0 && dial->claim_open && dial->claim_open(dial)))
        record.detail = "on a connection that an earlier one left open";
    int error = audit_append(&record);
    if (error < 0) {
        on_logged(&dial->logged, error);
        return;
    }
    conn->dial_logged = true;
    conn->upstream = dial->upstream;
    dial->logging = true;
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
    /* To a guest, loopback is its own. It can name this machine's only by a CONNECT or a reroute.
     */
    if (dial->conn->sandbox->is_guest && addr_is_loopback(address))
        verdict = (struct verdict){false, REASON_ADDRESS_NOT_ALLOWED, verdict.rule};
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
    if (answer->reserved) {
        dial->candidates[dial->candidate_count++] = (struct addr){0};
        dial->families_asked = 2;
    } else {
        if (current && !consider(dial, destination) && !reroutes)
            return false;
        consider_all(dial, answer->addresses);
    }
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
    dial->resolving = false;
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
    if (resolver_cached(sandbox, host, family, answer))
        return true;
    /* A name that a new policy denies never goes upstream. */
    int error = -EPERM;
    if (dial->decision.policy == sandbox->policy || dial->lookup.approved ||
        policy_judge_lookup(sandbox->policy, host).allow)
        error = resolver_lookup(&dial->lookup, sandbox, host, family, on_answer);
    if (error == -EDQUOT && dial->tried_count == 0) {
        dial->failure = quota_verdict(&dial->lookup.denial, dial->decision.verdict.rule);
        dial->failure_detail = dial->lookup.denial.detail;
    }
    *answer = (struct answer){.status = audit_health() < 0 ? ANSWER_UNLOGGED : ANSWER_FAILED};
    dial->resolving = error == 0;
    return error < 0;
}

/* The other family is looked up only once the destination's has failed, or was slow. */
static bool needs_lookup(const struct dial *dial)
{
    if (!dial->decision.host[0] || dial->resolving || dial->families_asked == 2)
        return false;
    return dial->candidate_count == 0 || dial->tried_count > 0 ||
           dial->silent_family == dial->conn->destination.addr.family;
}

/* Called after every event, to start the next attempt if its time has come. */
static void try_next(struct dial *dial)
{
    if (dial->logging || dial->leading)
        return;
    timeout_stop(&dial->timeout);
    while (needs_lookup(dial)) {
        int family =
            dial->families_asked++ == 0 ? dial->conn->destination.addr.family : other_family(dial);
        struct answer answer;
        if (resolve(dial, family, &answer) && !take_answer(dial, &answer)) {
            fail(dial);
            return;
        }
    }
    bool has_candidate = dial->tried_count < dial->candidate_count;
    if (has_candidate && dial->resolving && dial->silent_family)
        timeout_start(&dial->timeout, HEAD_START_MS, on_head_start_over);
    else if (has_candidate)
        attempt_next(dial);
    else if (dial->running_count > 0)
        timeout_start(&dial->timeout, LAST_ATTEMPT_MS, on_connect_timeout);
    else if (!dial->resolving)
        fail(dial);
}

void dial_start(struct dial *dial, struct conn *conn, const struct decision *decision,
                void (*on_done)(struct dial *dial))
{
    assert(decision->verdict.allow && (conn->state == CONN_DIALLING || conn->state == CONN_HTTP));
    dial->conn = conn;
    dial->on_done = on_done;
    dial->lookup.owner = conn->owner;
    dial->lookup.approved = decision->verdict.reason == REASON_APPROVED;
    dial->failure = (struct verdict){false, REASON_RESOLVE_FAILED, decision->verdict.rule};
    decision_store(&dial->decision, *decision);
    if (!decision->host[0]) {
        struct endpoint twin;
        consider(dial, &conn->destination.addr);
        if (localhost_twin(&conn->destination, &twin))
            consider(dial, &twin.addr);
    } else {
        dial->silent_family = recall_silence(dial);
    }
    try_next(dial);
}

void dial_free(struct dial *dial)
{
    stop(dial);
    task_cancel(&dial->report);
    watch_close(&dial->watch);
    decision_clear(&dial->decision);
}
