#include "policy/connection.h"

#include <assert.h>
#include <string.h>

#include "policy/localhost.h"
#include "policy/sibling.h"

/* A workload can give one address thousands of names, and every datagram is judged. */
enum {
    DATAGRAM_HOSTS_MAX = 64
};

/* A decision while it is being made. `host` is borrowed from the facts. */
struct ruling {
    struct verdict verdict;
    const char *host, *detail;
};

void decision_store(struct decision *slot, struct decision decision)
{
    if (decision.policy)
        policy_ref(decision.policy);
    policy_unref(slot->policy);
    *slot = decision;
}

void decision_clear(struct decision *slot)
{
    decision_store(slot, (struct decision){0});
}

struct decision decision_denied(const struct decision *decision, struct verdict denial,
                                const char *detail)
{
    assert(!denial.allow);
    struct decision denied = *decision;
    denied.verdict = denial;
    denied.detail = detail;
    return denied;
}

bool verdict_allows_by_rule(struct verdict verdict)
{
    return verdict.allow && verdict.reason == REASON_NONE;
}

bool verdict_forbids(struct verdict verdict)
{
    return !verdict.allow && verdict.reason != REASON_NOT_ALLOWED &&
           verdict.reason != REASON_NO_NAME && verdict.reason != REASON_ADDRESS_NOT_ALLOWED;
}

static const char *next_host(const struct connection_facts *facts, const struct addr *address,
                             const void **cursor)
{
    return facts->next_host ? facts->next_host(facts->context, address, cursor) : NULL;
}

/*
 * A client of `localhost` tries its second address only if the first refuses, and postern has
 * already accepted. So a connection to one that no rule covers may be dialled at the other.
 */
static struct verdict judge_address(const struct connection_facts *facts)
{
    if (!facts->destination.addr.family)
        return (struct verdict){.reason = REASON_NOT_ALLOWED};
    struct verdict verdict =
        policy_judge_address(facts->policy, PROTOCOL_TCP, &facts->destination, facts->own);
    struct endpoint twin;
    if (verdict.allow || verdict_forbids(verdict) || !localhost_twin(&facts->destination, &twin))
        return verdict;
    struct verdict other = policy_judge_address(facts->policy, PROTOCOL_TCP, &twin, facts->own);
    return other.allow ? other : verdict;
}

/* Finds a name of the destination to which any stream is allowed, for that `reason`. */
static bool find_tcp_host(const struct connection_facts *facts, enum reason reason,
                          struct ruling *found)
{
    const struct endpoint *destination = &facts->destination;
    const void *cursor = NULL;
    const char *host =
        facts->resolved[0] ? facts->resolved : next_host(facts, &destination->addr, &cursor);
    for (; host; host = next_host(facts, &destination->addr, &cursor)) {
        struct verdict verdict =
            policy_judge_name(facts->policy, host, destination->port, PROTOCOL_TCP, false);
        if (verdict.allow && verdict.reason == reason) {
            *found = (struct ruling){.verdict = verdict, .host = host};
            return true;
        }
    }
    return false;
}

static bool was_asked(const struct connection_facts *facts, const char *host)
{
    return facts->asked && strcmp(host, facts->asked) == 0 &&
           policy_asks_about(facts->policy, host, facts->destination.port);
}

static struct verdict answer(const struct connection_facts *facts)
{
    return (struct verdict){facts->approved,
                            facts->approved ? REASON_APPROVED : REASON_NOT_APPROVED, NULL};
}

static struct ruling judge_destination(const struct connection_facts *facts)
{
    struct ruling ruling = {.verdict = judge_address(facts), .host = ""};
    if (!verdict_forbids(ruling.verdict) && facts->asked && was_asked(facts, facts->asked))
        return (struct ruling){.verdict = answer(facts), .host = facts->asked};
    if (verdict_allows_by_rule(ruling.verdict) || verdict_forbids(ruling.verdict))
        return ruling;
    if (policy_port_has_tcp_rule(facts->policy, facts->destination.port) &&
        find_tcp_host(facts, REASON_NONE, &ruling))
        return ruling;
    /* Observe mode allows it either way, but the log is of more use with the name. */
    if (ruling.verdict.allow)
        find_tcp_host(facts, REASON_OBSERVED, &ruling);
    else if (ruling.verdict.reason == REASON_NOT_ALLOWED)
        ruling.verdict.reason = REASON_NO_NAME;
    /* The guard holds in observe mode, and `learn` needs the name to write the rule. */
    struct ruling observed;
    if (ruling.verdict.reason == REASON_ADDRESS_NOT_ALLOWED &&
        find_tcp_host(facts, REASON_OBSERVED, &observed))
        ruling.host = observed.host;
    return ruling;
}

static struct ruling judge_name(const struct connection_facts *facts, struct ruling by_destination)
{
    uint16_t port = facts->destination.port;
    if (verdict_forbids(by_destination.verdict))
        return (struct ruling){.verdict = by_destination.verdict, .host = facts->name};
    if (was_asked(facts, facts->name))
        return by_destination;
    struct verdict verdict =
        policy_judge_name(facts->policy, facts->name, port, facts->protocol, facts->ech);
    if (verdict_allows_by_rule(by_destination.verdict) && !verdict_forbids(verdict) &&
        !policy_name_prevails(facts->policy, by_destination.verdict.rule, verdict, facts->name,
                              port, facts->protocol))
        return by_destination;
    return (struct ruling){.verdict = verdict, .host = facts->name};
}

static struct ruling judge_request(const struct connection_facts *facts, struct ruling connection,
                                   struct verdict by_destination)
{
    const struct http_head *request = facts->request;
    /* The origin picks its site by Host, and was reached and verified by the SNI. */
    if (facts->protocol == PROTOCOL_TLS && request->authority[0] &&
        strcmp(request->host, facts->name) != 0)
        return (struct ruling){{.reason = REASON_HOST_MISMATCH},
                               connection.host,
                               "the Host differs from the name in the TLS handshake"};
    const char *barred = policy_bars_request(request);
    if (barred)
        return (struct ruling){{.reason = REASON_METHOD_NOT_ALLOWED}, connection.host, barred};
    if (!facts->name[0] || was_asked(facts, facts->name))
        return connection;

    struct ruling ruling = {.host = facts->name};
    ruling.verdict = policy_judge_request(facts->policy, facts->name, facts->destination.port,
                                          facts->protocol, request, &ruling.detail);
    /* The destination's rule allows what no rule covers, and lifts no restriction. */
    if (verdict_allows_by_rule(by_destination) && connection.verdict.rule == by_destination.rule)
        return verdict_forbids(ruling.verdict) ? ruling : connection;
    if (!ruling.verdict.rule)
        ruling.verdict.rule = connection.verdict.rule; /* its `addresses` hold in observe mode */
    return ruling;
}

static struct decision decide(const struct connection_facts *facts, struct ruling ruling)
{
    struct decision decision = {facts->policy, ruling.verdict, ruling.detail, !facts->name[0], ""};
    size_t size = strlen(ruling.host);
    assert(size < sizeof decision.host);
    memcpy(decision.host, ruling.host, size);
    return decision;
}

struct decision connection_judge(const struct connection_facts *facts)
{
    struct ruling by_destination = judge_destination(facts);
    struct ruling ruling = facts->name[0] ? judge_name(facts, by_destination) : by_destination;
    if (ruling.verdict.allow && facts->request)
        ruling = judge_request(facts, ruling, by_destination.verdict);

    return decide(facts, ruling);
}

static struct verdict judge_datagram_to(const struct connection_facts *facts, const char *host)
{
    const struct endpoint *destination = &facts->destination;
    struct verdict verdict =
        policy_judge_name(facts->policy, host, destination->port, PROTOCOL_UDP, false);
    if (!verdict.allow || !destination->addr.family)
        return verdict;
    struct verdict upstream =
        policy_judge_upstream(facts->policy, verdict.rule, PROTOCOL_UDP, destination, facts->own);
    return upstream.allow ? verdict : upstream;
}

/* Of several names, one that a rule allows decides; or else one that is denied; or else the first.
 */
static void weigh_datagram_host(const struct connection_facts *facts, const char *host,
                                struct ruling *ruling)
{
    struct verdict verdict = judge_datagram_to(facts, host);
    if (!ruling->host[0] || verdict_allows_by_rule(verdict) || verdict_forbids(verdict))
        *ruling = (struct ruling){.verdict = verdict, .host = host};
}

struct decision connection_judge_datagram(const struct connection_facts *facts)
{
    const struct addr *address = &facts->destination.addr;
    struct ruling by_address = {.verdict.reason = REASON_NOT_ALLOWED, .host = ""};
    if (address->family)
        by_address.verdict =
            policy_judge_address(facts->policy, PROTOCOL_UDP, &facts->destination, facts->own);
    if (verdict_allows_by_rule(by_address.verdict) || verdict_forbids(by_address.verdict))
        return decide(facts, by_address);

    /* Clients know the addresses of `localhost` without asking. */
    if (addr_list_has(localhost_addresses, address)) {
        struct verdict verdict = judge_datagram_to(facts, LOCALHOST);
        if (verdict_allows_by_rule(verdict))
            return decide(facts, (struct ruling){.verdict = verdict, .host = LOCALHOST});
    }
    struct ruling ruling = by_address;
    if (facts->resolved[0])
        weigh_datagram_host(facts, facts->resolved, &ruling);
    const void *cursor = NULL;
    for (int i = 0; i < DATAGRAM_HOSTS_MAX && !verdict_allows_by_rule(ruling.verdict); i++) {
        const char *host = next_host(facts, address, &cursor);
        if (!host)
            break;
        weigh_datagram_host(facts, host, &ruling);
    }
    return decide(facts, ruling);
}

bool connection_skips_name(const struct decision *nameless, uint16_t port)
{
    return verdict_allows_by_rule(nameless->verdict) &&
           !policy_port_needs_name(nameless->policy, port);
}

struct verdict connection_judge_upstream(const struct decision *decision,
                                         const struct endpoint *upstream, struct own_network own)
{
    assert(decision->verdict.allow);
    if (!decision->host[0])
        return policy_judge_address(decision->policy, PROTOCOL_TCP, upstream, own);
    return policy_judge_upstream(decision->policy, decision->verdict.rule, PROTOCOL_TCP, upstream,
                                 own);
}

/* A connection that was dialled for another host may not be at an address of this one. */
static struct verdict rejudge_upstream(const struct connection_facts *facts,
                                       const struct decision *decision,
                                       const struct endpoint *upstream)
{
    bool matches = !decision->host[0] || strcmp(decision->host, facts->resolved) == 0;
    const void *cursor = NULL;
    for (const char *host; !matches && (host = next_host(facts, &upstream->addr, &cursor));)
        matches = strcmp(decision->host, host) == 0;
    if (!matches)
        return (struct verdict){false, REASON_DESTINATION_MISMATCH, decision->verdict.rule};
    return connection_judge_upstream(decision, upstream, facts->own);
}

/* The unread name may be any that the sandbox was given the destination's address for. */
static struct verdict rejudge_unread(const struct connection_facts *facts, struct verdict allowed)
{
    uint16_t port = facts->destination.port;
    const void *cursor = NULL;
    for (const char *host; (host = next_host(facts, &facts->destination.addr, &cursor));) {
        struct verdict verdict = policy_judge_name(facts->policy, host, port, PROTOCOL_TLS, false);
        if (verdict_forbids(verdict))
            return verdict;
        if (policy_governs_requests(facts->policy, host, port, PROTOCOL_TLS) ||
            policy_governs_requests(facts->policy, host, port, PROTOCOL_HTTP))
            return (struct verdict){false, REASON_NOT_ALLOWED, verdict.rule};
    }
    return allowed;
}

struct decision connection_rejudge(const struct connection_facts *facts,
                                   const struct endpoint *upstream, bool unread)
{
    struct decision decision = connection_judge(facts);
    struct verdict verdict = decision.verdict;
    if (verdict.allow && upstream->addr.family)
        verdict = rejudge_upstream(facts, &decision, upstream);
    if (verdict.allow && unread)
        verdict = rejudge_unread(facts, verdict);
    if (verdict.allow)
        return decision;

    /* The log is to say which host lost its rule, and not that the client named none. */
    if (verdict.reason == REASON_NO_NAME)
        verdict.reason = REASON_NOT_ALLOWED;
    if (!decision.host[0])
        memcpy(decision.host, facts->resolved, strlen(facts->resolved));
    return decision_denied(&decision, verdict, decision.detail);
}
