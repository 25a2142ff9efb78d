#include "worker/tcp/address_verdict.h"

#include "sys/loopback.h"
#include "worker/dns/service.h"
#include "worker/tcp/conn.h"

/* Takes `host` as the connection's name if the policy lets unread TCP go to it. */
static bool adopt(struct decision *bare, const struct conn *conn, const char *host, bool observed)
{
    struct verdict verdict =
        policy_judge_name(bare->policy, host, conn->destination.port, PROTOCOL_TCP, false);
    if (!verdict.allow || (verdict.reason == REASON_OBSERVED) != observed)
        return false;
    decision_set(bare, bare->policy, verdict, host, PROTOCOL_TCP);
    return true;
}

static bool adopt_given_name(struct decision *bare, const struct conn *conn, bool observed)
{
    const void *cursor = NULL;
    for (const char *host;
         (host = dns_service_next_host(conn->sandbox, &conn->destination.addr, &cursor));) {
        if (adopt(bare, conn, host, observed))
            return true;
    }
    return false;
}

static bool adopt_candidate(struct shortcut *shortcut, const struct answer *answer)
{
    return addr_list_has(answer->addresses, &shortcut->conn->destination.addr) &&
           adopt(&shortcut->bare, shortcut->conn, shortcut->candidate, false);
}

static void on_answer(struct lookup *lookup, const struct answer *answer);

/* For a client that knew the address without asking us. Returns whether the search is over. */
static bool resolve_candidates(struct shortcut *shortcut)
{
    struct sandbox *sandbox = shortcut->conn->sandbox;
    const struct endpoint *destination = &shortcut->conn->destination;
    const struct policy *policy = shortcut->bare.policy;
    /* A policy that has been replaced is no ground for a question. */
    while (policy == sandbox->policy && (shortcut->candidate = policy_next_tcp_host(
                                             policy, destination->port, &shortcut->cursor))) {
        struct answer answer;
        if (!policy_judge_name(policy, shortcut->candidate, destination->port, PROTOCOL_TCP, false)
                 .allow)
            continue;
        shortcut->lookup.owner = shortcut->conn->owner;
        if (resolver_cached(shortcut->candidate, destination->addr.family, &answer)) {
            if (adopt_candidate(shortcut, &answer))
                return true;
        } else if (resolver_lookup(&shortcut->lookup, sandbox, shortcut->candidate,
                                   destination->addr.family, on_answer) == 0) {
            return false;
        }
    }
    /* In observe mode, the name that was asked for is what the log needs. */
    if (shortcut->bare.verdict.reason == REASON_OBSERVED)
        adopt_given_name(&shortcut->bare, shortcut->conn, true);
    return true;
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct shortcut *shortcut = CONTAINER_OF(lookup, struct shortcut, lookup);
    if (adopt_candidate(shortcut, answer) || resolve_candidates(shortcut))
        shortcut->on_done(shortcut);
}

/*
 * A client of `localhost` tries its second address only if the first refuses, and postern has
 * already accepted. So a connection to one that no rule speaks of may be dialled at the other.
 */
static struct verdict judge_destination(const struct conn *conn)
{
    const struct sandbox *sandbox = conn->sandbox;
    struct verdict verdict =
        policy_judge_address(sandbox->policy, PROTOCOL_TCP, &conn->destination, *sandbox->own);
    struct endpoint twin;
    if (verdict.allow || decision_forbids(verdict) || !loopback_twin(&conn->destination, &twin))
        return verdict;
    struct verdict other =
        policy_judge_address(sandbox->policy, PROTOCOL_TCP, &twin, *sandbox->own);
    return other.allow ? other : verdict;
}

/* Returns whether that settles it. */
static bool judge_known(struct decision *bare, const struct conn *conn, const char *host)
{
    struct verdict verdict = judge_destination(conn);
    decision_set(bare, conn->sandbox->policy, verdict, "", PROTOCOL_TCP);
    if (decision_is_shortcut(bare) || decision_forbids(verdict))
        return true;
    return policy_port_has_tcp_rule(bare->policy, conn->destination.port) &&
           ((host[0] && adopt(bare, conn, host, false)) || adopt_given_name(bare, conn, false));
}

bool address_verdict_find(struct shortcut *shortcut, struct conn *conn,
                          void (*on_done)(struct shortcut *shortcut))
{
    shortcut->conn = conn;
    shortcut->on_done = on_done;
    return judge_known(&shortcut->bare, conn, "") || resolve_candidates(shortcut);
}

void address_verdict_recall(struct decision *bare, const struct conn *conn, const char *host)
{
    if (!judge_known(bare, conn, host) && bare->verdict.reason == REASON_OBSERVED && host[0])
        adopt(bare, conn, host, true);
}

void address_verdict_renew(struct decision *bare, const struct conn *conn)
{
    if (bare->policy == conn->sandbox->policy)
        return;
    struct decision renewed = {0};
    address_verdict_recall(&renewed, conn, bare->host);
    decision_copy(bare, &renewed);
    decision_clear(&renewed);
}

void address_verdict_free(struct shortcut *shortcut)
{
    resolver_cancel(&shortcut->lookup);
    decision_clear(&shortcut->bare);
}
