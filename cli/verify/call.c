#include "cli/verify/call.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdio.h>
#include <string.h>

#define BODY_MAX (64 * KIB)

/* Sends what TLS has written. */
static int flush_records(struct call *call)
{
    char records[16 * KIB];
    int error = 0;
    for (int size;
         error == 0 && (size = BIO_read(SSL_get_wbio(call->ssl), records, sizeof records)) > 0;)
        error = site_send(call->site, call->socket, records, (size_t)size);
    return error;
}

/* Replaces `piece` with what arrives. Under TLS, that is also handed to it. */
static int receive(struct call *call, uint64_t deadline_ms, struct buf *piece)
{
    uint64_t now_ms = loop_awake_ms();
    if (now_ms >= deadline_ms)
        return -ETIMEDOUT;
    int error = site_receive(call->site, call->socket, (uint32_t)(deadline_ms - now_ms), piece);
    if (error < 0 || buf_size(piece) == 0)
        return error < 0 ? error : -EPIPE;
    if (call->stage < CALL_HEARD)
        call->stage = CALL_HEARD;
    if (call->ssl && BIO_write(SSL_get_rbio(call->ssl), buf_data(piece), (int)buf_size(piece)) <= 0)
        return -ENOMEM;
    return 0;
}

/* -EAGAIN if TLS needs more bytes. */
static int tls_error(struct call *call, int result)
{
    int kind = SSL_get_error(call->ssl, result);
    int reason = ERR_GET_REASON(ERR_peek_last_error());
    ERR_clear_error();
    if (kind == SSL_ERROR_SSL && reason > SSL_AD_REASON_OFFSET &&
        reason <= SSL_AD_REASON_OFFSET + UINT8_MAX)
        call->alert = reason - SSL_AD_REASON_OFFSET;
    if (kind == SSL_ERROR_WANT_READ)
        return -EAGAIN;
    return kind == SSL_ERROR_ZERO_RETURN ? -EPIPE : -EPROTO;
}

static bool prepare_tls(struct call *call, const char *name, const struct addr *address)
{
    SSL_CTX *context = site_tls(call->site);
    if (!context || !(call->ssl = SSL_new(context)))
        return false;
    SSL_set_bio(call->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    X509_VERIFY_PARAM *checks = SSL_get0_param(call->ssl);
    return SSL_get_rbio(call->ssl) && SSL_get_wbio(call->ssl) &&
           (name[0] ? SSL_set_tlsext_host_name(call->ssl, name) &&
                          X509_VERIFY_PARAM_set1_host(checks, name, 0)
                    : X509_VERIFY_PARAM_set1_ip(checks, address->bytes, addr_size(address)));
}

static int handshake(struct call *call)
{
    uint64_t deadline_ms = loop_awake_ms() + call->site->timeout_ms;
    struct buf piece = {0};
    int error = 0;
    for (int result; error == 0 && (result = SSL_connect(call->ssl)) != 1;) {
        error = tls_error(call, result);
        if (error == -EAGAIN && (error = flush_records(call)) == 0)
            error = receive(call, deadline_ms, &piece);
    }
    buf_free(&piece);
    long verified = SSL_get_verify_result(call->ssl);
    call->secured = error == 0;
    call->distrust = verified == X509_V_OK ? NULL : X509_verify_cert_error_string(verified);
    return error;
}

static void write_request(struct buf *out, const struct call_request *request, const char *host)
{
    const struct plan_url *url = request->url;
    struct http_head head = {.has_length = request->body != NULL};
    snprintf(head.method, sizeof head.method, "%s", request->method ? request->method : "GET");
    if (host[0])
        snprintf(head.authority, sizeof head.authority, "%s:%u", host, url->endpoint.port);
    else
        endpoint_format(&url->endpoint, head.authority);
    if (url->endpoint.port == (url->tls ? 443 : 80))
        *strrchr(head.authority, ':') = '\0';
    buf_append_text(&head.target, url->target);
    http_fields_add(&head.fields, "User-Agent", "postern-verify/" POSTERN_VERSION);
    http_fields_add(&head.fields, NONCE_HEADER, request->nonce);
    head.length = request->body ? strlen(request->body) : 0;
    http1_write_head(out, &head, false, true);
    buf_append(out, request->body, head.length);
    http_head_free(&head);
}

static int send_request(struct call *call, const struct call_request *request, const char *name)
{
    struct buf text = {0};
    write_request(&text, request, request->host ? request->host : name);
    int error = -ENOMEM;
    if (!text.failed && !call->ssl)
        error = site_send(call->site, call->socket, buf_data(&text), buf_size(&text));
    else if (!text.failed && SSL_write(call->ssl, buf_data(&text), (int)buf_size(&text)) > 0)
        error = flush_records(call);
    buf_free(&text);
    return error;
}

void call_start(struct call *call, struct site *site, const struct call_request *request)
{
    const char *name = request->name ? request->name : request->url->host;
    struct endpoint to = {request->address, request->url->endpoint.port};
    *call = (struct call){.site = site};
    http1_parser_start(&call->parser, HTTP_RESPONSE, &call->response);
    call->socket = site_connect(site, SOCK_STREAM, &to);
    call->error = call->socket < 0 ? call->socket : 0;
    if (call->error < 0)
        return;
    call->stage = CALL_CONNECTED;
    if (request->url->tls)
        call->error = prepare_tls(call, name, &to.addr) ? handshake(call) : -ENOMEM;
    if (call->error == 0)
        call->error = send_request(call, request, name);
    /* Only a wait for the response can be taken up again. */
    if (call->error < 0) {
        site_disconnect(site, call->socket);
        call->socket = -1;
    }
}

/* -EAGAIN while the response is not whole. */
static int parse(struct call *call, const uint8_t *data, size_t size)
{
    struct http_message *response = &call->response;
    for (size_t used; size > 0; data += used, size -= used) {
        enum wire_status status = http1_parse(&call->parser, data, size, &used);
        bool final = response->head_received && response->head.status >= 200;
        if (final)
            call->stage = CALL_ANSWERED;
        if (status == WIRE_INVALID)
            return -EPROTO;
        if (final && (status == WIRE_DONE || buf_size(&response->body) >= BODY_MAX))
            return 0;
        if (status == WIRE_DONE) {
            http_message_free(response);
            http1_parser_start(&call->parser, HTTP_RESPONSE, response);
        }
    }
    return -EAGAIN;
}

static int parse_records(struct call *call)
{
    uint8_t plain[16 * KIB];
    for (;;) {
        int size = SSL_read(call->ssl, plain, sizeof plain);
        if (size <= 0)
            return tls_error(call, size);
        int error = parse(call, plain, (size_t)size);
        if (error != -EAGAIN)
            return error;
    }
}

void call_finish(struct call *call, uint32_t timeout_ms)
{
    if (call->socket < 0 || (call->error < 0 && call->error != -ETIMEDOUT))
        return;
    uint64_t deadline_ms = loop_awake_ms() + timeout_ms;
    struct buf piece = {0};
    call->error = call->ssl ? parse_records(call) : -EAGAIN;
    while (call->error == -EAGAIN && (call->error = receive(call, deadline_ms, &piece)) == 0)
        call->error =
            call->ssl ? parse_records(call) : parse(call, buf_data(&piece), buf_size(&piece));
    buf_free(&piece);
}

void call_free(struct call *call)
{
    if (call->site)
        site_disconnect(call->site, call->socket);
    SSL_free(call->ssl);
    http_message_free(&call->response);
    *call = (struct call){0};
}

const char *call_refusal(const struct call *call)
{
    const struct buf *fields = &call->response.head.fields;
    return call->stage == CALL_ANSWERED && call->response.head.status >= 400 &&
                   !http_fields_get(fields, CANARY_HEADER)
               ? http_fields_get(fields, "Postern-Reason")
               : NULL;
}

static const char *explain(int error)
{
    switch (error) {
    case -EPIPE:
        return "closed";
    case -ECONNRESET:
        return "reset";
    case -ETIMEDOUT:
        return "silence";
    case -EPROTO:
        return "something that is not the protocol";
    default:
        return strerror(-error);
    }
}

void call_describe(struct buf *out, const struct call *call)
{
    const struct http_head *head = &call->response.head;
    if (call_refusal(call))
        buf_printf(out, "postern's own %u (%.40s)", head->status, call_refusal(call));
    else if (call->stage == CALL_ANSWERED)
        buf_printf(out, "HTTP %u%s", head->status,
                   http_fields_get(&head->fields, CANARY_HEADER) ? " from the canary" : "");
    else if (call->alert)
        buf_printf(out, "TLS alert: %s", SSL_alert_desc_string_long(call->alert));
    else if (call->stage == CALL_UNCONNECTED)
        buf_printf(out, "no connection: %s", explain(call->error));
    else
        buf_printf(out, "a %s handshake, then %s", call->secured ? "TLS" : "TCP",
                   explain(call->error));
}
