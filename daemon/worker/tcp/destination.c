/* The ACCEPTED state: what a connection's destination alone says of it, before any byte is read. */
#include <errno.h>
#include <stdlib.h>

#include "policy/sibling.h"
#include "worker/dns/reserved.h"
#include "worker/tcp/ask.h"
#include "worker/tcp/proxy.h"
#include "worker/tcp/proxy_client.h"
#include "worker/tcp/sniff.h"
#include "worker/tcp/sniff_state.h"

static void judge_destination(struct sniff *sniff, const char *resolved)
{
    decision_store(&sniff->by_destination, conn_judge(sniff->conn, resolved, "", NULL));
}

static void on_siblings_known(struct sibling_wait *wait)
{
    struct sniff *sniff = CONTAINER_OF(wait, struct sniff, siblings);
    struct conn *conn = sniff->conn;
    const struct decision *decision = &sniff->by_destination;
    if (decision->policy != conn->sandbox->policy)
        judge_destination(sniff, decision->host);
    if (!connection_skips_name(decision, conn->destination.port) ||
        proxy_wants_requests(conn->sandbox, decision->host, &conn->destination) ||
        sibling_find(conn, decision, "", true)) {
        sniff_start_reading(conn);
        return;
    }
    sniff->expecting = EXPECT_NOTHING;
    conn->unread = true;
    conn_decide(conn, *decision, "");
    sniff_start_dial(conn);
}

static void await_siblings(struct sniff *sniff)
{
    const struct decision *decision = &sniff->by_destination;
    struct sibling_query query = {decision->verdict.rule, decision->host, "",
                                  sniff->conn->destination.port};
    sniff->siblings.on_ready = on_siblings_known;
    if ((verdict_allows_by_rule(decision->verdict) &&
         !policy_checks_siblings(decision->policy, &query)) ||
        sibling_refresh(sniff->conn->sandbox, &sniff->siblings))
        on_siblings_known(&sniff->siblings);
}

static void on_tcp_host_resolved(struct lookup *lookup, const struct answer *answer);

/* A client may know the address of a `tcp` rule's host without having asked postern for it. */
static void find_tcp_host(struct sniff *sniff)
{
    struct sandbox *sandbox = sniff->conn->sandbox;
    const struct endpoint *destination = &sniff->conn->destination;
    const struct policy *policy = sniff->by_destination.policy;
    /* No name is looked up for a policy that has been replaced, or that denies it. */
    while (policy == sandbox->policy) {
        const char *host = policy_next_tcp_host(policy, destination->port, &sniff->tcp_host_cursor);
        if (!host)
            break;
        if (!policy_judge_name(policy, host, destination->port, PROTOCOL_TCP, false).allow)
            continue;
        struct answer answer;
        sniff->tcp_host = host;
        if (!resolver_cached(sandbox, host, destination->addr.family, &answer)) {
            if (resolver_lookup(&sniff->lookup, sandbox, host, destination->addr.family,
                                on_tcp_host_resolved) == 0)
                return;
        } else if (addr_list_has(answer.addresses, &destination->addr)) {
            judge_destination(sniff, host);
            break;
        }
    }
    await_siblings(sniff);
}

static void on_tcp_host_resolved(struct lookup *lookup, const struct answer *answer)
{
    struct sniff *sniff = CONTAINER_OF(lookup, struct sniff, lookup);
    if (!addr_list_has(answer->addresses, &sniff->conn->destination.addr)) {
        find_tcp_host(sniff);
        return;
    }
    judge_destination(sniff, sniff->tcp_host);
    await_siblings(sniff);
}

static void proceed(struct sniff *sniff)
{
    struct verdict verdict = sniff->by_destination.verdict;
    if (verdict_allows_by_rule(verdict) || verdict_forbids(verdict) || sniff->conn->ask)
        await_siblings(sniff);
    else
        find_tcp_host(sniff);
}

static void on_answered(struct conn *conn)
{
    judge_destination(conn->sniff, conn->ask->host);
    proceed(conn->sniff);
}

static void on_destination_known(struct conn *conn, const char *resolved)
{
    struct addr internal = reserved_internal(conn->destination.addr.family);
    bool is_internal = addr_equal(&conn->destination.addr, &internal);
    bool waits = !is_internal && ask_start(conn, resolved, on_answered);
    judge_destination(conn->sniff, resolved);
    proxy_client_free(conn);
    if (is_internal)
        sniff_start_reading(conn);
    else if (!waits)
        proceed(conn->sniff);
}

void sniff_start(struct conn *conn, int fd)
{
    int error = watch_start(&conn->client, fd, conn_on_client_waiting);
    conn->client.share = &conn->sandbox->share;
    if (error == 0 && !(conn->sniff = calloc(1, sizeof *conn->sniff)))
        error = -ENOMEM;
    if (error < 0) {
        conn_close(conn, REASON_NONE, strerror(-error));
        return;
    }
    struct sniff *sniff = conn->sniff;
    sniff->conn = conn;
    sniff->lookup.owner = conn->owner;
    conn->client.writable = true;
    if (proxy_listens_on(conn->destination.port))
        proxy_client_start(conn, on_destination_known);
    else
        on_destination_known(conn, "");
}
