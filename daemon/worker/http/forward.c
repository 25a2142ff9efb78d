#include "worker/http/forward.h"

#include <strings.h>

#include "wire/http1.h"
#include "worker/tcp/proxy.h"

/*
 * A proxy may answer these itself, in any case of letters. Its answer to TRACE is a copy of the
 * request, with the password in it (RFC 9110, 9.3.8).
 */
static bool addresses_proxy(const char *method)
{
    static const char *const methods[] = {"TRACE", "TRACK", "CONNECT", "PURGE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (strcasecmp(method, methods[i]) == 0)
            return true;
    return false;
}

/* The proxy goes where the target says, and makes the Host agree. Both must be what was judged. */
bool forward_suits(const struct exchange *exchange)
{
    const struct session *session = exchange->session;
    const struct http_head *head = &exchange->request.head;
    const char *judged = exchange->decision.host;
    size_t size = strlen(head->host);
    if (session->conn->protocol != PROTOCOL_HTTP || session->client->codec->multiplexes ||
        head->upgrade[0] || addresses_proxy(head->method))
        return false;
    /* A short name is judged as the full one. */
    return strncmp(judged, head->host, size) == 0 && (!judged[size] || judged[size] == '.');
}

void forward_write_head(struct peer *origin, const struct http_head *head, bool chunked)
{
    struct authority target = {.address = origin->upstream.addr,
                               .port = origin->session->conn->destination.port};
    memcpy(target.name, origin->decision.host, sizeof target.name);
    struct http_head sent = *head;
    sent.target = (struct buf){0};
    sent.fields = BUF_SECRET;
    authority_format(&target, sent.authority);
    /* An origin may have signed or routed by the Host, in which clients leave out this port. */
    if (target.port == HTTP_PORT)
        *strrchr(sent.authority, ':') = '\0';
    buf_printf(&sent.target, "http://%s", sent.authority);
    /* The last proxy turns an empty path back into OPTIONS * (RFC 9112, 3.2.4). */
    if (buf_data(&head->target)[0] == '/')
        buf_append(&sent.target, buf_data(&head->target), buf_size(&head->target));
    buf_append(&sent.fields, buf_data(&head->fields), buf_size(&head->fields));
    if (origin->forwarder->authorization[0])
        http_fields_add(&sent.fields, "Proxy-Authorization", origin->forwarder->authorization);

    sent.fields.failed |= sent.target.failed || head->target.failed || head->fields.failed;
    origin->stream.out.secret = true;
    http1_write_head(&origin->stream.out, &sent, chunked, false);
    buf_free(&sent.target);
    buf_free(&sent.fields);
}

/*
 * Squid's error pages quote the request, Proxy-Authorization included, and a workload can provoke
 * one. Other proxies mark their own errors as RFC 9209 says.
 */
const char *forward_screen_response(const struct peer *origin, struct http_message *response)
{
    const struct http_head *head = &response->head;
    if (!origin->forwarder || !response->head_received)
        return NULL;
    const char *report = http_fields_get(&head->fields, "proxy-status");
    if (head->status != 407 && !http_fields_get(&head->fields, "x-squid-error") &&
        !(head->status >= 400 && report && strstr(report, "error=")))
        return NULL;
    const char *cause = proxy_explain(origin->forwarder, head->status);
    http_message_free(response);
    return cause;
}

static bool is_login(const char *name, const void *unused)
{
    (void)unused;
    return strcasecmp(name, "proxy-authorization") == 0;
}

void forward_drop_login(struct http_head *head)
{
    if (http_fields_get(&head->fields, "proxy-authorization"))
        http_fields_drop(&head->fields, is_login, NULL);
}
