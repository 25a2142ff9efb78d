#include "worker/tcp/recheck.h"

#include <string.h>

#include "worker/dns/service.h"
#include "worker/http/recheck.h"
#include "worker/tcp/address_verdict.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/sibling.h"

static struct verdict judge_upstream(const struct decision *decision, const struct conn *conn,
                                     const char *resolved, const struct endpoint *upstream)
{
    const struct sandbox *sandbox = conn->sandbox;
    if (!decision->host[0])
        return policy_judge_address(decision->policy, PROTOCOL_TCP, upstream, *sandbox->own);
    /* It was dialled on other grounds, so no one has checked that the address is this name's. */
    if (strcmp(decision->host, resolved) != 0 &&
        !dns_service_gave(sandbox, decision->host, &upstream->addr))
        return (struct verdict){.reason = REASON_DESTINATION_MISMATCH,
                                .rule = decision->verdict.rule};
    return policy_judge_upstream(decision->policy, decision->verdict.rule, upstream, *sandbox->own);
}

void recheck_decision(struct decision *decision, struct conn *conn, const struct endpoint *upstream)
{
    if (decision->policy == conn->sandbox->policy)
        return;
    const char *said = decision->protocol == PROTOCOL_TCP ? "" : decision->host;
    struct decision bare = {0}, renewed = {0};
    address_verdict_recall(&bare, conn, decision->host);
    decision_choose(&renewed, conn->sandbox, &bare, conn->said ? conn->said : said,
                    conn->destination.port, decision->protocol, decision->ech);
    if (renewed.verdict.allow && upstream->addr.family) {
        struct verdict verdict = judge_upstream(&renewed, conn, decision->host, upstream);
        if (!verdict.allow)
            renewed.verdict = verdict;
    }
    if (renewed.verdict.reason == REASON_NO_NAME)
        renewed.verdict.reason = REASON_NOT_ALLOWED;
    if (!renewed.verdict.allow && !renewed.host[0])
        memcpy(renewed.host, decision->host, sizeof renewed.host);
    decision_copy(decision, &renewed);
    decision_clear(&renewed);
    decision_clear(&bare);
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
        if (decision_forbids(verdict))
            return verdict;
        if (policy_governs_requests(policy, host, port, PROTOCOL_TLS) ||
            policy_governs_requests(policy, host, port, PROTOCOL_HTTP))
            return (struct verdict){.reason = REASON_NOT_ALLOWED, .rule = verdict.rule};
    }
    return conn->decision.verdict;
}

/* One that is still dialled or has yet to speak is screened by opening.c. */
static bool is_sibling(const struct conn *conn)
{
    const struct decision *decision = &conn->decision;
    if (!conn->origin.on_ready || (conn->opening && decision->protocol != PROTOCOL_TLS))
        return false;
    const char *sni =
        decision->protocol == PROTOCOL_TLS && !decision->nameless ? decision->host : "";
    return sibling_find(conn, decision, conn->said ? conn->said : sni, false) != NULL;
}

/* Returns whether the connection may go on; if not, its decision says why. */
static bool review_relayed(struct conn *conn, const char **detail)
{
    struct decision *decision = &conn->decision;
    recheck_decision(decision, conn, &conn->upstream);
    if (decision->verdict.allow && conn->unread)
        decision->verdict = judge_unread(conn);
    if (!decision->verdict.allow)
        return false;
    if (is_sibling(conn) ||
        (decision->protocol == PROTOCOL_TLS &&
         policy_inspects(decision->policy, decision->host, conn->destination.port))) {
        decision->verdict = (struct verdict){false, REASON_NOT_ALLOWED, decision->verdict.rule};
        *detail = "the host is now inspected, and this connection is not";
        return false;
    }
    struct quota_subject subject = conn_subject(conn, decision);
    struct quota_denial denial;
    if (quota_renew(&conn->usage, &subject, &denial))
        return true;
    decision->verdict = decision_over_limit(decision, &denial);
    *detail = denial.detail;
    return false;
}

/* One that has not been judged yet will be, under the policy of that moment. */
void conn_recheck(struct conn *conn, bool reloaded)
{
    bool lingering = !conn->opening && !conn->origin.on_ready;
    const char *detail = "the policy changed";
    if (conn->session)
        session_recheck(conn->session, reloaded);
    else if (conn->decision.verdict.allow && !lingering && !review_relayed(conn, &detail))
        conn_cut(conn, detail);
}
