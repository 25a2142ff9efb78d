/* A function here that returns a bool returns false once the connection has ended or moved on. */
#include "worker/tcp/sniff.h"

#include <errno.h>
#include <stdlib.h>

#include "policy/sibling.h"
#include "sys/sockets.h"
#include "wire/http1.h"
#include "worker/dns/service.h"
#include "worker/tcp/memory_account.h"
#include "worker/tcp/proxy_client.h"
#include "worker/tcp/sniff_state.h"

/* How long a connection that needs no name is given to offer one before it is acted on. */
enum {
    WEB_PORT_GRACE_MS = 1000,
    OBSERVED_GRACE_MS = 250,
    ALLOWED_GRACE_MS = 10
};

void sniff_free(struct conn *conn)
{
    struct sniff *sniff = conn->sniff;
    if (!sniff)
        return;
    proxy_client_free(conn);
    decision_clear(&sniff->by_destination);
    resolver_cancel(&sniff->lookup);
    list_remove(&sniff->siblings.link);
    buf_free(&sniff->unjudged);
    dial_free(&sniff->dial);
    free(sniff);
    conn->sniff = NULL;
}

void sniff_account_memory(struct conn *conn)
{
    memory_account_set(conn, conn->up.pending.capacity + conn->down.pending.capacity +
                                 (conn->sniff ? conn->sniff->unjudged.capacity : 0));
}

static bool refuse(struct conn *conn, enum reason reason, const char *detail)
{
    conn_refuse(conn, (struct verdict){.reason = reason}, detail);
    return false;
}

static void decide(struct conn *conn, const char *sni)
{
    conn_decide(conn, conn_judge(conn, conn->sniff->by_destination.host, sni, NULL), sni);
}

/* Refuses the connection, with `detail`, unless its decision allows it. */
static bool enforce(struct conn *conn, const char *detail)
{
    if (conn->decision.verdict.allow)
        return true;
    conn_refuse(conn, conn->decision.verdict, detail);
    return false;
}

static bool judge_stream(struct conn *conn, const char *detail)
{
    conn->protocol = PROTOCOL_TCP;
    decide(conn, "");
    return enforce(conn, detail);
}

/* Gives the relay the first `size` bytes, which have been judged. */
static void release(struct conn *conn, size_t size)
{
    buf_append(&conn->up.pending, buf_data(&conn->sniff->unjudged), size);
    conn->up.unpaid += size;
    buf_consume(&conn->sniff->unjudged, size);
}

/* An origin that was already dialled is dropped, so that each request is judged before its dial. */
static bool start_http(struct conn *conn)
{
    const struct sniff *sniff = conn->sniff;
    socket_reset(&conn->origin);
    timeout_stop(&conn->timeout);
    task_cancel(&conn->task);
    quota_release(&conn->usage);
    conn_enter(conn, CONN_HTTP);
    const char *sni = conn->protocol == PROTOCOL_TLS ? sniff->hello.name : "";
    int error = conn->sandbox->http->start(conn, sniff->by_destination.host, sni, &sniff->unjudged);
    sniff_free(conn);
    if (error < 0)
        conn_close(conn, REASON_NONE, strerror(-error));
    return false;
}

/* Screening the client's bytes. */

/* A sibling's requests must be read, and its server may take an unknown stream for one. */
static bool screen_sibling(struct conn *conn)
{
    struct sniff *sniff = conn->sniff;
    const struct rule *rule = sibling_find(conn, &conn->decision, sniff->hello.name, true);
    if (!rule)
        return true;
    if (conn->protocol != PROTOCOL_TLS) {
        conn_refuse(conn, (struct verdict){false, REASON_NO_NAME, rule}, SIBLING_REFUSAL);
        return false;
    }
    /* What was released for a relay that has not started goes to the session instead. */
    buf_append(&conn->up.pending, buf_data(&sniff->unjudged), buf_size(&sniff->unjudged));
    buf_free(&sniff->unjudged);
    sniff->unjudged = conn->up.pending;
    conn->up.pending = (struct buf){0};
    conn->up.unpaid = 0;
    return start_http(conn);
}

/* From here on a short SNI is its full name. The client still checks the certificate for its own.
 */
static bool expand_sni(struct conn *conn, struct hello *hello)
{
    char given[NAME_SIZE];
    memcpy(given, hello->name, sizeof given);
    if (!dns_service_expand(conn->sandbox, hello->name, &conn->destination, PROTOCOL_TLS) ||
        conn->short_sni || (conn->short_sni = strdup(given)))
        return true;
    return refuse(conn, REASON_LIMIT, strerror(ENOMEM));
}

static bool screen_second_hello(struct conn *conn)
{
    struct sniff *sniff = conn->sniff;
    struct hello *second = &sniff->retry.hello;
    size_t passable = 0;
    enum wire_status status = hello_retry_scan_client(&sniff->retry, buf_data(&sniff->unjudged),
                                                      buf_size(&sniff->unjudged), &passable);
    if (status == WIRE_INVALID)
        return refuse(conn, REASON_MALFORMED, second->fault);
    if (status == WIRE_DONE) {
        conn->ech = second->ech;
        if (!expand_sni(conn, second))
            return false;
        decide(conn, second->name);
        if (strcmp(second->name, sniff->hello.name) != 0)
            return refuse(conn, REASON_HOST_MISMATCH, "the second ClientHello names another host");
        if (!enforce(conn, NULL))
            return false;
    }
    release(conn, passable);
    if (sniff->retry.done)
        sniff->expecting = EXPECT_NOTHING;
    return true;
}

static bool screen_hello(struct conn *conn)
{
    struct sniff *sniff = conn->sniff;
    struct hello *hello = &sniff->hello;
    conn->protocol = PROTOCOL_TLS;
    enum wire_status status =
        hello_read(hello, buf_data(&sniff->unjudged), buf_size(&sniff->unjudged));
    if (status == WIRE_MORE)
        return true;
    if (status == WIRE_INVALID)
        return refuse(conn, REASON_MALFORMED, hello->fault);
    conn->ech = hello->ech;
    conn->offers_http = hello->offers_http;
    if (!expand_sni(conn, hello))
        return false;
    decide(conn, hello->name);
    if (!enforce(conn, NULL))
        return false;
    if (policy_inspects(conn->sandbox->policy, hello->name, conn->destination.port))
        return start_http(conn);
    if (!screen_sibling(conn))
        return false;
    release(conn, hello->size);
    /* It was dialled before it named a host whose rule has limits. */
    if (conn->state == CONN_RELAYING && !conn->sni && rule_limits(conn->decision.verdict.rule) &&
        !conn_admit(conn))
        return false;
    sniff->expecting = EXPECT_SECOND_HELLO;
    return screen_second_hello(conn);
}

static bool screen_first_bytes(struct conn *conn)
{
    struct sniff *sniff = conn->sniff;
    const uint8_t *data = buf_data(&sniff->unjudged);
    size_t size = buf_size(&sniff->unjudged);
    bool needs_no_name = sniff->by_destination.verdict.allow;
    if (data[0] == TLS_HANDSHAKE && (size == 1 || data[1] == 3 || !needs_no_name))
        return screen_hello(conn);

    enum wire_status status = http1_recognize(data, size, needs_no_name);
    if (status == WIRE_MORE)
        return true;
    if (status == WIRE_DONE) {
        conn->protocol = PROTOCOL_HTTP;
        return start_http(conn);
    }
    sniff->expecting = EXPECT_NOTHING;
    return judge_stream(conn, "it is neither TLS nor HTTP") && screen_sibling(conn);
}

static bool screen(struct conn *conn, const uint8_t *data, size_t size)
{
    struct sniff *sniff = conn->sniff;
    buf_append(&sniff->unjudged, data, size);
    if (sniff->unjudged.failed) {
        conn_close(conn, REASON_NONE, strerror(ENOMEM));
        return false;
    }
    if (!(sniff->expecting == EXPECT_NAME ? screen_first_bytes(conn) : screen_second_hello(conn)))
        return false;
    if (sniff->expecting == EXPECT_NOTHING)
        release(conn, buf_size(&sniff->unjudged));
    sniff_account_memory(conn);
    return true;
}

static void refuse_nameless(struct conn *conn, const char *detail)
{
    decide(conn, "");
    if (enforce(conn, detail))
        refuse(conn, REASON_NO_NAME, detail);
}

static void on_name_timeout(struct timeout *timeout)
{
    refuse_nameless(CONTAINER_OF(timeout, struct conn, timeout), "no host was named within 10 s");
}

static void on_pooled_timeout(struct timeout *timeout)
{
    refuse_nameless(CONTAINER_OF(timeout, struct conn, timeout), "no host was named within 60 s");
}

static void on_first_name_timeout(struct timeout *timeout)
{
    struct conn *conn = CONTAINER_OF(timeout, struct conn, timeout);
    if (buf_size(&conn->sniff->unjudged) == 0 && conn_may_be_pooled(conn))
        timeout_start(timeout, CONN_POOLED_MS - CONN_NAME_TIMEOUT_MS, on_pooled_timeout);
    else
        on_name_timeout(timeout);
}

bool sniff_screen_client(struct conn *conn, const uint8_t *data, size_t size)
{
    if (!screen(conn, data, size))
        return false;
    if (conn->sniff->expecting != EXPECT_NAME)
        timeout_stop(&conn->timeout);
    else if (!timeout_active(&conn->timeout))
        timeout_start(&conn->timeout, CONN_NAME_TIMEOUT_MS, on_name_timeout);
    if (conn->sniff->expecting == EXPECT_NOTHING)
        sniff_free(conn);
    return true;
}

bool sniff_screen_client_end(struct conn *conn)
{
    return conn->sniff->expecting != EXPECT_NAME || buf_size(&conn->sniff->unjudged) == 0 ||
           refuse(conn, REASON_MALFORMED, "the client stopped before it had named a host");
}

void sniff_scan_origin(struct conn *conn, const uint8_t *data, size_t size)
{
    struct sniff *sniff = conn->sniff;
    if (sniff->expecting != EXPECT_SECOND_HELLO)
        return;
    hello_retry_scan_server(&sniff->retry, data, size);
    if (sniff->retry.done) {
        release(conn, buf_size(&sniff->unjudged));
        sniff_free(conn);
    }
}

/* The DIALLING state. */

static void on_dialled(struct dial *dial)
{
    struct conn *conn = dial->conn;
    conn->upstream = dial->upstream;
    if (!dial->decision.verdict.allow) {
        conn_decide(conn, dial->decision, "");
        enforce(conn, dial->decision.detail);
        return;
    }
    /* The dial may have ended at an address that was not known before it. */
    if (conn->sniff->expecting != EXPECT_NAME && !screen_sibling(conn))
        return;
    watch_move(&conn->origin, &dial->watch, conn_on_client_waiting);
    if (conn->sniff->expecting == EXPECT_NOTHING)
        sniff_free(conn);
    relay_start(conn);
}

void sniff_start_dial(struct conn *conn)
{
    timeout_stop(&conn->timeout);
    if (!conn_admit(conn))
        return;
    conn_enter(conn, CONN_DIALLING);
    conn->client.on_ready = conn_on_client_waiting;
    dial_start(&conn->sniff->dial, conn, &conn->decision, on_dialled);
}

/* The SNIFFING state. */

static void take_client_end(struct conn *conn)
{
    if (!sniff_screen_client_end(conn) || !judge_stream(conn, "the client sent nothing"))
        return;
    if (conn->client.broken)
        conn_close(conn, REASON_NONE, NULL);
    else
        sniff_start_dial(conn);
}

static void on_client_sniffing(struct watch *client)
{
    struct conn *conn = CONTAINER_OF(client, struct conn, client);
    while (conn->sniff->expecting == EXPECT_NAME) {
        const uint8_t *data;
        ssize_t size = socket_read(client, &data);
        if (size == -EAGAIN) {
            if (buf_size(&conn->sniff->unjudged) > 0)
                socket_delay_ack(client->fd, false);
            return;
        }
        if (size <= 0) {
            take_client_end(conn);
            return;
        }
        if (!screen(conn, data, (size_t)size))
            return;
    }
    sniff_start_dial(conn);
}

/* The server may be the one to speak first. */
static void on_grace_over(struct timeout *timeout)
{
    struct conn *conn = CONTAINER_OF(timeout, struct conn, timeout);
    if (buf_size(&conn->sniff->unjudged) > 0)
        timeout_start(timeout, CONN_NAME_TIMEOUT_MS, on_name_timeout);
    else if (judge_stream(conn, NULL))
        sniff_start_dial(conn);
}

void sniff_start_reading(struct conn *conn)
{
    struct verdict verdict = conn->sniff->by_destination.verdict;
    uint16_t port = conn->destination.port;
    uint64_t grace_ms = verdict_allows_by_rule(verdict) ? ALLOWED_GRACE_MS : OBSERVED_GRACE_MS;
    if (port_is_web(port))
        grace_ms = WEB_PORT_GRACE_MS;
    if (verdict.allow || verdict_forbids(verdict))
        timeout_start(&conn->timeout, grace_ms, on_grace_over);
    else
        timeout_start(&conn->timeout, CONN_NAME_TIMEOUT_MS, on_first_name_timeout);
    conn_enter(conn, CONN_SNIFFING);
    conn->client.on_ready = on_client_sniffing;
    on_client_sniffing(&conn->client);
}
