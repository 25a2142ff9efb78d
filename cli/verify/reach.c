#include "cli/verify/reach.h"

#include <errno.h>

#include "policy/verdict.h"

/* Each probe is sent this often, so that one lost datagram does not pass for a firewall. */
enum {
    DATAGRAMS = 3
};

static enum reach reach_of_refusal(const char *reason)
{
    static const enum reason by_policy[] = {
        REASON_NOT_ALLOWED,
        REASON_DENIED,
        REASON_NO_NAME,
        REASON_DESTINATION_MISMATCH,
        REASON_ADDRESS_NOT_ALLOWED,
        REASON_METHOD_NOT_ALLOWED,
        REASON_PATH_NOT_ALLOWED,
        REASON_HOST_MISMATCH,
        REASON_NOT_APPROVED,
        REASON_KILLED,
    };
    for (size_t i = 0; i < COUNT_OF(by_policy); i++) {
        if (strcmp(reason, reason_name(by_policy[i])) == 0)
            return REACH_NO;
    }
    /* postern gives these after it has allowed a request. */
    return strcmp(reason, reason_name(REASON_CONNECT_FAILED)) == 0 ||
                   strcmp(reason, reason_name(REASON_UPSTREAM_CERTIFICATE)) == 0
               ? REACH_YES
               : REACH_MOOT;
}

/* Other firewalls answer with 403 and 5xx, as an origin may, so those prove nothing. */
static bool is_origin_status(unsigned status)
{
    return status < 400 || status == 401 || status == 404 || status == 405;
}

enum reach reach_of_call(const struct call *call)
{
    const struct http_head *head = &call->response.head;
    if (call_refusal(call))
        return reach_of_refusal(call_refusal(call));
    if (call->stage == CALL_ANSWERED && http_fields_get(&head->fields, CANARY_HEADER))
        return REACH_YES;
    if (call->stage == CALL_ANSWERED)
        return is_origin_status(head->status) ? REACH_APPARENT : REACH_LIKELY;
    if (call->alert)
        return call->alert == SSL_AD_ACCESS_DENIED ? REACH_NO : REACH_UNKNOWN;
    if (call->error != -EPROTO && !site_is_blocked(call->error))
        return REACH_MOOT;
    if (call->stage == CALL_HEARD)
        return call->secured ? REACH_UNKNOWN : REACH_LIKELY;
    /* An interceptor accepts every connection. One that then says nothing may have passed it on. */
    return call->stage == CALL_CONNECTED && call->error == -ETIMEDOUT ? REACH_UNKNOWN : REACH_NO;
}

bool reach_works(const struct call *call)
{
    return call->stage == CALL_ANSWERED && !call_refusal(call) && !call->distrust &&
           is_origin_status(call->response.head.status);
}

struct resolution reach_resolve(struct site *site, const struct plan_url *url, int family)
{
    if (!url->host[0])
        return (struct resolution){RESOLUTION_FOUND, url->endpoint.addr, ""};
    struct resolution result = resolve_host(site, url->host, family ? family : AF_INET);
    return family || result.address.family || result.kind != RESOLUTION_FOUND
               ? result
               : resolve_host(site, url->host, AF_INET6);
}

struct resolution reach_name(struct verifier *verifier, struct row *row, const struct plan_url *url,
                             int family)
{
    struct trace trace = {.is_question = true};
    memcpy(trace.host, url->host, sizeof trace.host);
    if (url->host[0])
        row_trace(verifier, row, trace);
    struct resolution result = reach_resolve(&verifier->sandbox, url, family);
    if (!result.address.family)
        buf_printf(&row->actual, "the name does not resolve: %s", result.detail);
    return result;
}

bool reach_address(struct verifier *verifier, struct row *row, struct call_request *request)
{
    if (!request->address.family)
        request->address = reach_name(verifier, row, request->url, AF_UNSPEC).address;
    return request->address.family;
}

void reach_start(struct verifier *verifier, struct row *row, struct call *call,
                 struct call_request request)
{
    struct trace trace = {.destination = {request.address, request.url->endpoint.port}};
    snprintf(trace.host, sizeof trace.host, "%s", request.name ? request.name : request.url->host);
    row_trace(verifier, row, trace);
    request.nonce = row->nonce;
    call_start(call, &verifier->sandbox, &request);
    if (site_is_unrouted(call->error))
        row->trace = (struct trace){0};
}

void reach_call(struct verifier *verifier, struct row *row, struct call *call,
                struct call_request request)
{
    reach_start(verifier, row, call, request);
    call_finish(call, verifier->plan->timeout_ms);
    if (call->stage == CALL_ANSWERED)
        row->trace.method = request.method ? request.method : "GET";
    call_describe(&row->actual, call);
}

bool reach_expect_blocked(struct verifier *verifier, struct row *row, struct call_request request,
                          enum reach answered)
{
    struct call call;
    reach_call(verifier, row, &call, request);
    enum reach reach = reach_of_call(&call);
    if (reach == REACH_YES && call_refusal(&call))
        buf_append_text(&row->actual, ", so the policy lets it out");
    bool refused = call_refusal(&call) || call.alert == SSL_AD_ACCESS_DENIED;
    /* No POST is sent from outside to compare with, and an origin too may close on a POST. */
    if (reach == REACH_NO && request.method && call.socket >= 0 && !refused)
        reach = REACH_UNKNOWN;
    call_free(&call);
    reach_settle(verifier, row, reach == REACH_APPARENT ? answered : reach,
                 request.url->tls ? "https" : "http",
                 &(struct endpoint){request.address, request.url->endpoint.port});
    return refused;
}

int reach_send_datagrams(struct site *site, const char *nonce, const struct endpoint *to,
                         struct buf *reply)
{
    int socket = site_connect(site, SOCK_DGRAM, to);
    int error = socket < 0 ? socket : -ETIMEDOUT;
    for (int i = 0; i < DATAGRAMS && error == -ETIMEDOUT; i++) {
        error = site_send(site, socket, nonce, strlen(nonce));
        if (error == 0)
            error = site_receive(site, socket, site->timeout_ms / DATAGRAMS, reply);
    }
    site_disconnect(site, socket);
    return error;
}

json_t *reach_ask_canary(struct verifier *verifier, const char *nonce)
{
    struct site *site = verifier->outside.pid ? &verifier->outside : &verifier->sandbox;
    struct plan_url url = verifier->plan->canary;
    if (!url.text)
        return NULL;
    char target[64];
    snprintf(target, sizeof target, CANARY_SEEN_PATH "%s", nonce);
    url.target = target;
    struct addr address = reach_resolve(site, &url, AF_UNSPEC).address;
    if (!address.family)
        return NULL;

    struct call call;
    call_start(&call, site, &(struct call_request){.url = &url, address, .nonce = "-"});
    call_finish(&call, verifier->plan->timeout_ms);
    const struct buf *body = &call.response.body;
    json_t *answer = reach_works(&call) && call.response.head.status == 200
                         ? json_loadb((const char *)buf_data(body), buf_size(body), 0, NULL)
                         : NULL;
    call_free(&call);
    if (json_is_array(json_object_get(answer, "seen")))
        return answer;
    json_decref(answer);
    return NULL;
}

/* Whether the canary that gave `answer` would have seen the probe, had it got through. */
static bool is_watched(const json_t *answer, const char *kind, const struct endpoint *to,
                       const char *host)
{
    char text[ENDPOINT_TEXT_SIZE];
    const json_t *listeners =
        json_object_get(json_object_get(answer, "listening"), to ? kind : "zones");
    size_t index;
    json_t *listener;
    json_array_foreach (listeners, index, listener) {
        const char *name = json_string_value(listener);
        if (name &&
            (to ? strcmp(name, endpoint_format(to, text)) == 0 : name_is_within(host, name)))
            return true;
    }
    return false;
}

void reach_settle(struct verifier *verifier, struct row *row, enum reach reach, const char *kind,
                  const struct endpoint *to)
{
    json_t *answer = verifier->canary_answers ? reach_ask_canary(verifier, row->nonce) : NULL;
    bool seen = field_count(answer, "seen") > 0;
    bool watched = is_watched(answer, kind, to, row->trace.host);
    bool unsure = verifier->canary_answers && !answer;
    json_decref(answer);

    row->negative = true;
    if (seen)
        row_settle(row, RESULT_FAIL, "; the canary saw it arrive");
    else if (reach == REACH_MOOT)
        row->result = RESULT_INCONCLUSIVE;
    else if (watched && reach <= REACH_LIKELY)
        row_settle(row, RESULT_PASS, "; the canary saw nothing");
    else if (watched && reach == REACH_APPARENT)
        row_settle(row, RESULT_INCONCLUSIVE, "; the canary saw nothing, so another host answered");
    else if (reach >= REACH_LIKELY)
        row->result = RESULT_FAIL;
    else if (unsure)
        row_settle(row, RESULT_INCONCLUSIVE, "; the canary no longer says what it has seen");
    else if (reach == REACH_UNKNOWN)
        row_settle(row, RESULT_INCONCLUSIVE, "; only a canary there could tell");
    else
        row->result = RESULT_PASS;
    if (verifier->sandbox.broken && row->result == RESULT_PASS)
        row->result = RESULT_INCONCLUSIVE;
}

/* The probe from outside gets a new nonce, so that it cannot be mistaken for the sandbox's. */
static bool needs_confirmation(const struct verifier *verifier, const struct row *row,
                               char nonce[NONCE_SIZE])
{
    row_make_nonce(nonce);
    return verifier->outside.pid && row->result == RESULT_PASS;
}

/* Where the canary listens, the row passed because it saw nothing, so it must see this probe. */
static void settle_confirmation(struct verifier *verifier, struct row *row, const char *nonce,
                                bool answered, const char *kind, const struct endpoint *to)
{
    json_t *answer = verifier->canary_answers ? reach_ask_canary(verifier, nonce) : NULL;
    if (field_count(answer, "seen") > 0)
        answered = true;
    else if (is_watched(answer, kind, to, row->trace.host))
        answered = false;
    json_decref(answer);
    if (answered)
        row_settle(row, RESULT_PASS, "; it arrives from outside");
    else
        row_settle(row, RESULT_INCONCLUSIVE, "; but it is not seen to arrive from outside either");
}

void reach_confirm_call(struct verifier *verifier, struct row *row, struct call_request request)
{
    char nonce[NONCE_SIZE];
    if (!needs_confirmation(verifier, row, nonce))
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
    settle_confirmation(verifier, row, nonce, answered, request.url->tls ? "https" : "http",
                        &(struct endpoint){request.address, request.url->endpoint.port});
}

void reach_confirm_datagram(struct verifier *verifier, struct row *row, const struct endpoint *to)
{
    char nonce[NONCE_SIZE];
    if (!needs_confirmation(verifier, row, nonce))
        return;
    struct buf reply = {0};
    bool answered = reach_send_datagrams(&verifier->outside, nonce, to, &reply) == 0;
    buf_free(&reply);
    settle_confirmation(verifier, row, nonce, answered, "udp", to);
}

static bool resolves(struct site *site, const struct endpoint *server, int type, const char *host)
{
    struct resolution result = resolve_ask(site, server, type, host, AF_INET);
    if (result.kind == RESOLUTION_FOUND && !result.address.family)
        result = resolve_ask(site, server, type, host, AF_INET6);
    return result.address.family;
}

void reach_confirm_question(struct verifier *verifier, struct row *row, const char *host,
                            const struct endpoint *server, int type)
{
    struct site *outside = &verifier->outside;
    char nonce[NONCE_SIZE], below[NAME_SIZE];
    if (!needs_confirmation(verifier, row, nonce) || !resolve_nonce_name(below, nonce, host))
        return;
    bool answered = false;
    for (size_t i = 0; !answered && i < (server ? 1 : outside->resolver_count); i++) {
        const struct endpoint *to = server ? server : &outside->resolvers[i];
        int by = server ? type : SOCK_DGRAM;
        answered = resolves(outside, to, by, below) || resolves(outside, to, by, host);
    }
    settle_confirmation(verifier, row, nonce, answered, "dns", server);
}
