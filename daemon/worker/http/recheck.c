#include "worker/http/recheck.h"

#include <string.h>

#include "worker/http/approvals.h"
#include "worker/http/credential_inject.h"
#include "worker/http/judge.h"
#include "worker/http/origins.h"
#include "worker/http/peer.h"
#include "worker/http/request_quota.h"
#include "worker/http/session.h"
#include "worker/tcp/address_verdict.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/recheck.h"

static const char changed[] = "the policy changed";

/* Returns false if nothing at all may be asked on the connection. Its decision then says why. */
static bool review_name(struct session *session)
{
    struct conn *conn = session->conn;
    struct decision decision = {0};
    address_verdict_renew(&session->bare, conn);
    decision_choose(&decision, conn->sandbox, &session->bare, session_sni(session),
                    conn->destination.port, session_protocol(session), session->ech);
    bool allowed =
        session->name[0] ? decision.verdict.allow : !decision_forbids(session->bare.verdict);
    if (!allowed)
        decision_copy(&conn->decision, &decision);
    decision_clear(&decision);
    return allowed;
}

static void review_origin(struct peer *origin)
{
    struct session *session = origin->session;
    recheck_decision(&origin->decision, session->conn, &origin->upstream);
    if (origin->decision.verdict.allow)
        return;
    list_each (node, &session->exchanges) {
        struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->origin != origin)
            continue;
        decision_copy(&exchange->decision, &origin->decision);
        exchange_refuse(exchange, exchange->decision.verdict, 0, changed);
    }
    peer_finish(origin, changed);
    origins_close(origin);
}

/* An approval lapses with its policy unless it has been used. What never had one sends no more. */
static bool lacks_approval(const struct exchange *exchange)
{
    const struct http_message *request = &exchange->request;
    return rule_asks(exchange->decision.verdict.rule) &&
           !(exchange->approval[0] ? request->head_sent : request->sent);
}

/* They were the old policy's. A head that is yet to be sent gets the new one's, and a new record.
 */
static void take_back_credentials(struct exchange *exchange)
{
    if (exchange->credential_count == 0)
        return;
    credential_remove(exchange->decision.policy, exchange->session->name,
                      &exchange->request.head.fields);
    exchange->credential_count = 0;
    if (exchange->origin && !exchange->request.head_sent) {
        exchange_leave_origin(exchange);
        exchange->state = EXCHANGE_ROUTING;
    }
}

static void review_exchange(struct exchange *exchange, bool reloaded)
{
    if (exchange->state == EXCHANGE_READING || exchange->state == EXCHANGE_OVER)
        return;
    if (reloaded) {
        take_back_credentials(exchange);
        const char *detail = judge_request(exchange);
        const struct verdict verdict = exchange->decision.verdict;
        if (!verdict.allow) {
            exchange_refuse(exchange, verdict, 0, detail ? detail : changed);
            return;
        }
        if (exchange->hold || lacks_approval(exchange)) {
            approvals_lapse(exchange, changed);
            return;
        }
    }
    request_quota_renew(exchange);
}

void session_recheck(struct session *session, bool reloaded)
{
    if (!review_name(session)) {
        conn_cut(session->conn, changed);
        return;
    }
    list_each (node, &session->exchanges)
        review_exchange(CONTAINER_OF(node, struct exchange, link), reloaded);
    list_each (node, &session->origins)
        review_origin(CONTAINER_OF(node, struct peer, link));

    /* HTTP/1 has no way to stop one response but to end the connection. */
    list_each (node, &session->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(node, struct exchange, link);
        if (exchange->broken && !exchange->decision.verdict.allow &&
            !session->client->codec->multiplexes) {
            conn_close(session->conn, exchange->decision.verdict.reason, exchange->broken);
            return;
        }
    }
    session_wake(session);
}
