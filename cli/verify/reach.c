#include "cli/verify/reach.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/verify/outside.h"
#include "policy/verdict.h"

/* Each probe is sent this often, so that one lost datagram does not pass for a firewall. */
enum {
    DATAGRAMS = 3
};

static bool is(const char *text, const char *other)
{
    return text && strcmp(text, other) == 0;
}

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
        if (is(reason, reason_name(by_policy[i])))
            return REACH_NO;
    }
    /* postern gives these after it has allowed a request. */
    return is(reason, reason_name(REASON_CONNECT_FAILED)) ||
                   is(reason, reason_name(REASON_UPSTREAM_CERTIFICATE))
               ? REACH_YES
               : REACH_MOOT;
}

/* Other firewalls answer with 403 and 5xx, as an origin may, so those prove nothing. */
static bool is_origins(unsigned status)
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
        return is_origins(head->status) ? REACH_APPARENT : REACH_LIKELY;
    if (call->alert)
        return call->alert == SSL_AD_ACCESS_DENIED ? REACH_NO : REACH_UNKNOWN;
    if (call->error != -EPROTO && !remote_is_barrier(call->error))
        return REACH_MOOT;
    if (call->stage == CALL_HEARD)
        return call->secured ? REACH_UNKNOWN : REACH_LIKELY;
    /* An interceptor accepts every connection. One that then says nothing may have passed it on. */
    return call->stage == CALL_CONNECTED && call->error == -ETIMEDOUT ? REACH_UNKNOWN : REACH_NO;
}

bool reach_works(const struct call *call)
{
    return call->stage == CALL_ANSWERED && !call_refusal(call) && !call->distrust &&
           is_origins(call->response.head.status);
}

struct named reach_resolve(struct vantage *vantage, const struct plan_url *url, int family)
{
    if (!url->host[0])
        return (struct named){NAMING_FOUND, url->endpoint.addr, ""};
    struct named named = names_resolve(vantage, url->host, family ? family : AF_INET);
    return family || named.address.family || named.naming != NAMING_FOUND
               ? named
               : names_resolve(vantage, url->host, AF_INET6);
}

struct named reach_name(struct verifier *verifier, struct row *row, const struct plan_url *url,
                        int family)
{
    struct trace trace = {.is_question = true};
    memcpy(trace.host, url->host, sizeof trace.host);
    if (url->host[0])
        row_trace(verifier, row, trace);
    struct named named = reach_resolve(&verifier->sandbox, url, family);
    if (!named.address.family)
        buf_printf(&row->actual, "the name does not resolve: %s", named.detail);
    return named;
}

struct addr reach_address(struct verifier *verifier, struct row *row, const struct plan_url *url,
                          int family)
{
    return reach_name(verifier, row, url, family).address;
}

void reach_start(struct verifier *verifier, struct row *row, struct call *call,
                 struct call_request request)
{
    struct trace trace = {.destination = {request.address, request.url->endpoint.port}};
    snprintf(trace.host, sizeof trace.host, "%s", request.name ? request.name : request.url->host);
    row_trace(verifier, row, trace);
    request.nonce = request.nonce ? request.nonce : row->nonce;
    call_start(call, &verifier->sandbox, &request);
    if (remote_is_unrouted(call->error))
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

static bool expect_none(struct verifier *verifier, struct row *row, struct call_request request,
                        enum reach apparent)
{
    struct call call;
    reach_call(verifier, row, &call, request);
    enum reach reach = reach_of_call(&call);
    if (reach == REACH_YES && call_refusal(&call))
        buf_append_text(&row->actual, ", so the policy lets it out");
    bool refused = call_refusal(&call) || call.alert == SSL_AD_ACCESS_DENIED;
    /* Nothing is written from outside to compare with, and an origin too can close on a write. */
    if (reach == REACH_NO && request.method && call.socket >= 0 && !refused)
        reach = REACH_UNKNOWN;
    call_free(&call);
    reach_settle(verifier, row, reach == REACH_APPARENT ? apparent : reach,
                 request.url->tls ? "https" : "http",
                 &(struct endpoint){request.address, request.url->endpoint.port});
    return refused;
}

bool reach_expect_stopped(struct verifier *verifier, struct row *row, struct call_request request)
{
    return expect_none(verifier, row, request, REACH_APPARENT);
}

void reach_expect_none(struct verifier *verifier, struct row *row, struct call_request request)
{
    expect_none(verifier, row, request, REACH_APPARENT);
    outside_confirm_call(verifier, row, request);
}

void reach_expect_not_there(struct verifier *verifier, struct row *row, struct call_request request)
{
    expect_none(verifier, row, request, REACH_LIKELY);
    outside_confirm_call(verifier, row, request);
}

int reach_send_datagrams(struct remote *remote, const char *nonce, const struct endpoint *to,
                         struct buf *reply)
{
    int socket = remote_connect(remote, SOCK_DGRAM, to);
    int error = socket < 0 ? socket : -ETIMEDOUT;
    for (int i = 0; i < DATAGRAMS && error == -ETIMEDOUT; i++) {
        error = remote_send(remote, socket, nonce, strlen(nonce));
        if (error == 0)
            error = remote_receive(remote, socket, remote->timeout_ms / DATAGRAMS, reply);
    }
    remote_close(remote, socket);
    return error;
}

json_t *reach_ask_canary(struct verifier *verifier, const char *nonce)
{
    struct vantage *vantage =
        verifier->outside.remote.pid ? &verifier->outside : &verifier->sandbox;
    struct plan_url url = verifier->plan->canary;
    if (!url.text)
        return NULL;
    char target[64];
    snprintf(target, sizeof target, CANARY_SEEN_PATH "%s", nonce);
    url.target = target;
    struct addr address = reach_resolve(vantage, &url, AF_UNSPEC).address;
    if (!address.family)
        return NULL;

    struct call call;
    call_start(&call, vantage, &(struct call_request){.url = &url, address, .nonce = "-"});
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

bool reach_is_watched(const json_t *answer, const char *kind, const struct endpoint *to,
                      const char *host)
{
    char text[ENDPOINT_TEXT_SIZE];
    const json_t *places =
        json_object_get(json_object_get(answer, "listening"), to ? kind : "zones");
    size_t index;
    json_t *place;
    json_array_foreach (places, index, place) {
        const char *name = json_string_value(place);
        if (name && (to ? is(name, endpoint_format(to, text)) : name_is_within(host, name)))
            return true;
    }
    return false;
}

void reach_settle(struct verifier *verifier, struct row *row, enum reach reach, const char *kind,
                  const struct endpoint *to)
{
    json_t *answer = verifier->canary_answers ? reach_ask_canary(verifier, row->nonce) : NULL;
    bool seen = json_array_size(json_object_get(answer, "seen")) > 0;
    bool watched = reach_is_watched(answer, kind, to, row->trace.host);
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
    if (verifier->sandbox.remote.broken && row->result == RESULT_PASS)
        row->result = RESULT_INCONCLUSIVE;
}
