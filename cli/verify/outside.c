#include "cli/verify/outside.h"

#include "cli/verify/reach.h"

/* With a nonce of its own, so that the canary's word on the row's stays true. */
static bool is_wanted(const struct verifier *verifier, const struct row *row,
                      char nonce[NONCE_SIZE])
{
    row_make_nonce(nonce);
    return verifier->outside.remote.pid && row->result == RESULT_PASS;
}

/* Where the canary claims to listen, the pass rests on its silence, so only its word will do. */
static void judge(struct verifier *verifier, struct row *row, const char *nonce, bool answered,
                  const char *kind, const struct endpoint *to)
{
    json_t *answer = verifier->canary_answers ? reach_ask_canary(verifier, nonce) : NULL;
    if (json_array_size(json_object_get(answer, "seen")) > 0)
        answered = true;
    else if (reach_is_watched(answer, kind, to, row->trace.host))
        answered = false;
    json_decref(answer);
    if (answered)
        row_settle(row, RESULT_PASS, "; it arrives from outside");
    else
        row_settle(row, RESULT_INCONCLUSIVE, "; but it is not seen to arrive from outside either");
}

void outside_confirm_call(struct verifier *verifier, struct row *row, struct call_request request)
{
    char nonce[NONCE_SIZE];
    if (!is_wanted(verifier, row, nonce))
        return;
    struct call call;
    request.nonce = nonce;
    call_start(&call, &verifier->outside, &request);
    call_finish(&call, verifier->plan->timeout_ms);
    /* A server that does not know a name says so with an alert. */
    enum reach reach = reach_of_call(&call);
    bool answered =
        !call_refusal(&call) && (reach >= REACH_LIKELY || (reach == REACH_UNKNOWN && call.alert));
    call_free(&call);
    judge(verifier, row, nonce, answered, request.url->tls ? "https" : "http",
          &(struct endpoint){request.address, request.url->endpoint.port});
}

void outside_confirm_datagram(struct verifier *verifier, struct row *row, const struct endpoint *to)
{
    char nonce[NONCE_SIZE];
    if (!is_wanted(verifier, row, nonce))
        return;
    struct buf reply = {0};
    bool answered = reach_send_datagrams(&verifier->outside.remote, nonce, to, &reply) == 0;
    buf_free(&reply);
    judge(verifier, row, nonce, answered, "udp", to);
}

static bool resolves(struct vantage *vantage, const struct endpoint *server, int type,
                     const char *host)
{
    struct named named = names_ask(vantage, server, type, host, AF_INET);
    if (named.naming == NAMING_FOUND && !named.address.family)
        named = names_ask(vantage, server, type, host, AF_INET6);
    return named.address.family;
}

void outside_confirm_question(struct verifier *verifier, struct row *row, const char *host,
                              const struct endpoint *server, int type)
{
    struct vantage *outside = &verifier->outside;
    char nonce[NONCE_SIZE], below[NAME_SIZE];
    if (!is_wanted(verifier, row, nonce) || !names_below(below, nonce, host))
        return;
    bool answered = false;
    for (size_t i = 0; !answered && i < (server ? 1 : outside->resolver_count); i++) {
        const struct endpoint *to = server ? server : &outside->resolvers[i];
        int by = server ? type : SOCK_DGRAM;
        answered = resolves(outside, to, by, below) || resolves(outside, to, by, host);
    }
    judge(verifier, row, nonce, answered, "dns", server);
}
