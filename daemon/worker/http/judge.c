#include "worker/http/judge.h"

#include <string.h>

#include "worker/http/session.h"
#include "worker/tcp/conn.h"

/* The origin picks its site by Host, and was reached and verified by the name in the hello. */
static bool names_another_host(const struct session *session, const struct http_head *head)
{
    return session->name[0] && head->authority[0] && strcmp(head->host, session_sni(session)) != 0;
}

const char *judge_request(struct exchange *exchange)
{
    const struct session *session = exchange->session;
    struct sandbox *sandbox = session->conn->sandbox;
    const struct http_head *head = &exchange->request.head;
    struct decision *decision = &exchange->decision;
    uint16_t port = session->conn->destination.port;
    const char *host = exchange_host(exchange);
    enum protocol protocol = session_protocol(session);

    decision_choose(decision, sandbox, &session->bare, host, port, protocol, session->ech);
    if (!decision->verdict.allow)
        return NULL;
    if (names_another_host(session, head)) {
        decision->verdict = (struct verdict){.reason = REASON_HOST_MISMATCH};
        return "the Host differs from the name in the TLS handshake";
    }
    const char *detail = policy_bars_request(head);
    if (detail) {
        decision->verdict = (struct verdict){.reason = REASON_METHOD_NOT_ALLOWED};
        return detail;
    }
    if (!host[0])
        return NULL;

    struct verdict verdict =
        policy_judge_request(sandbox->policy, host, port, protocol, head, &detail);
    if (decision_is_shortcut(&session->bare) &&
        decision->verdict.rule == session->bare.verdict.rule) {
        /* An address rule lets through what no rule speaks of, and undoes none that does. */
        if (!decision_forbids(verdict))
            return NULL;
    } else if (!verdict.rule) {
        verdict.rule = decision->verdict.rule; /* whose `addresses` hold in observe mode too */
    }
    decision_set(decision, sandbox->policy, verdict, host, protocol);
    decision->ech = session->ech;
    return detail;
}
