#include "worker/tcp/recheck.h"

#include <string.h>

#include "worker/dns/service.h"
#include "worker/http/recheck.h"
#include "worker/tcp/address_verdict.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/sibling.h"

static struct verdict judge_upstream(const struct route *route, const struct conn *conn,
                                     const char *resolved, const struct endpoint *upstream)
{
    const struct sandbox *sandbox = conn->sandbox;
    if (!route->host[0])
        return policy_judge_address(route->policy, PROTOCOL_TCP, upstream, *sandbox->own);
    /* It was dialled on other grounds, so no one has checked that the address is this name's. */
    if (strcmp(route->host, resolved) != 0 &&
        !dns_service_gave(sandbox, route->host, &upstream->addr))
        return (struct verdict){.reason = REASON_DESTINATION_MISMATCH, .rule = route->verdict.rule};
    return policy_judge_upstream(route->policy, route->verdict.rule, upstream, *sandbox->own);
}

void review_route(struct route *route, struct conn *conn, const struct endpoint *upstream)
{
    if (route->policy == conn->sandbox->policy)
        return;
    const char *said = route->protocol == PROTOCOL_TCP ? "" : route->host;
    struct route bare = {0}, renewed = {0};
    shortcut_recall(&bare, conn, route->host);
    route_choose(&renewed, conn->sandbox, &bare, conn->said ? conn->said : said,
                 conn->destination.port, route->protocol, route->ech);
    if (renewed.verdict.allow && upstream->addr.family) {
        struct verdict verdict = judge_upstream(&renewed, conn, route->host, upstream);
        if (!verdict.allow)
            renewed.verdict = verdict;
    }
    if (renewed.verdict.reason == REASON_NO_NAME)
        renewed.verdict.reason = REASON_NOT_ALLOWED;
    if (!renewed.verdict.allow && !renewed.host[0])
        memcpy(renewed.host, route->host, sizeof renewed.host);
    route_copy(route, &renewed);
    route_clear(&renewed);
    route_clear(&bare);
}

/* Its name was never read. It may be any that the sandbox was given its address for. */
static struct verdict judge_unread(const struct conn *conn)
{
    const struct policy *policy = conn->sandbox->policy;
    uint16_t port = conn->destination.port;
    const void *cursor = NULL;
    for (const char *host;
         (host = dns_service_next_host(conn->sandbox, &conn->destination.addr, &cursor));) {
        struct verdict verdict = policy_judge_name(policy, host, port, PROTOCOL_TLS, false);
        if (route_forbids(verdict))
            return verdict;
        if (policy_governs_requests(policy, host, port, PROTOCOL_TLS) ||
            policy_governs_requests(policy, host, port, PROTOCOL_HTTP))
            return (struct verdict){.reason = REASON_NOT_ALLOWED, .rule = verdict.rule};
    }
    return conn->route.verdict;
}

/* One that is still dialled or has yet to speak is screened by opening.c. */
static bool is_sibling(const struct conn *conn)
{
    const struct route *route = &conn->route;
    if (!conn->origin.on_ready || (conn->opening && route->protocol != PROTOCOL_TLS))
        return false;
    const char *sni = route->protocol == PROTOCOL_TLS && !route->nameless ? route->host : "";
    return sibling_find(conn, route, conn->said ? conn->said : sni, false) != NULL;
}

/* Returns whether the connection may go on; if not, its route says why. */
static bool review_relayed(struct conn *conn, const char **detail)
{
    struct route *route = &conn->route;
    review_route(route, conn, &conn->upstream);
    if (route->verdict.allow && conn->unread)
        route->verdict = judge_unread(conn);
    if (!route->verdict.allow)
        return false;
    if (is_sibling(conn) || (route->protocol == PROTOCOL_TLS &&
                             policy_inspects(route->policy, route->host, conn->destination.port))) {
        route->verdict = (struct verdict){false, REASON_NOT_ALLOWED, route->verdict.rule};
        *detail = "the host is now inspected, and this connection is not";
        return false;
    }
    struct payer payer = conn_payer(conn, route);
    struct excess excess;
    if (meter_renew(&conn->meter, &payer, &excess))
        return true;
    route->verdict = route_over_limit(route, &excess);
    *detail = excess.detail;
    return false;
}

/* One that has not been judged yet will be, under the policy of that moment. */
void review_conn(struct conn *conn, bool reloaded)
{
    bool lingering = !conn->opening && !conn->origin.on_ready;
    const char *detail = "the policy changed";
    if (conn->session)
        review_session(conn->session, reloaded);
    else if (conn->route.verdict.allow && !lingering && !review_relayed(conn, &detail))
        conn_cut(conn, detail);
}
