#include "worker/tcp/sniff.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "policy/sibling.h"
#include "sys/sockets.h"
#include "wire/hello.h"
#include "wire/http1.h"
#include "worker/http/session.h"
#include "worker/tcp/address_verdict.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/dial.h"
#include "worker/tcp/sibling.h"

/* How long a connection that needs no name is given to offer one before it is acted on. */
enum {
    WEB_PORT_GRACE_MS = 1000,
    OBSERVE_GRACE_MS = 250,
    SHORTCUT_GRACE_MS = 10
};

enum expecting {
    EXPECT_NAME,
    EXPECT_SECOND_HELLO,
    EXPECT_NOTHING,
};

struct opening {
    struct conn *conn;
    struct buf held; /* from the client, and not judged yet */
    enum expecting expecting;
    struct shortcut shortcut;
    struct sibling_wait siblings;
    struct hello hello;
    struct hello_retry retry;
    struct dial dial;
};

void sniff_free(struct conn *conn)
{
    struct opening *opening = conn->opening;
    if (!opening)
        return;
    buf_free(&opening->held);
    address_verdict_free(&opening->shortcut);
    list_remove(&opening->siblings.link);
    dial_free(&opening->dial);
    free(opening);
    conn->opening = NULL;
}

void sniff_weigh(struct conn *conn)
{
    memory_account_set(conn, conn->up.pending.capacity + conn->down.pending.capacity +
                                 (conn->opening ? conn->opening->held.capacity : 0));
}

static void refuse(struct conn *conn, enum reason reason, const char *detail)
{
    conn->decision.verdict = (struct verdict){.reason = reason};
    conn_refuse(conn, detail);
}

static void release(struct conn *conn, size_t size)
{
    buf_append(&conn->up.pending, buf_data(&conn->opening->held), size);
    conn->up.unpaid += size;
    buf_consume(&conn->opening->held, size);
}

static void choose_route(struct conn *conn, const char *host, enum protocol protocol, bool ech)
{
    address_verdict_renew(&conn->opening->shortcut.bare, conn);
    decision_choose(&conn->decision, conn->sandbox, &conn->opening->shortcut.bare, host,
                    conn->destination.port, protocol, ech);
}

/* A connection that was dialled unread starts again, so that each request is judged. */
static void start_session(struct conn *conn, const struct hello *hello)
{
    socket_reset(&conn->origin);
    timeout_stop(&conn->timeout);
    task_cancel(&conn->task);
    quota_release(&conn->usage);
    address_verdict_renew(&conn->opening->shortcut.bare, conn);
    int error = session_start(conn, &conn->opening->shortcut.bare, hello, &conn->opening->held);
    sniff_free(conn);
    if (error < 0)
        conn_close(conn, REASON_NONE, strerror(-error));
}

/* The functions from here to screen() return false once the connection is no longer theirs. */

static bool admit(struct conn *conn)
{
    struct quota_subject subject = conn_subject(conn, &conn->decision);
    struct quota_denial denial;
    if (quota_admit(&conn->usage, &subject, (struct demand){.upload_bytes = conn->up.unpaid},
                    &denial))
        return true;
    conn->decision.verdict = decision_over_limit(&conn->decision, &denial);
    conn_refuse(conn, denial.detail);
    return false;
}

/* A sibling's requests must be read, and a server may take an unknown stream for one. */
static bool screen_sibling(struct conn *conn)
{
    struct opening *opening = conn->opening;
    const struct rule *rule = sibling_find(conn, &conn->decision, opening->hello.name, true);
    if (!rule)
        return true;
    if (conn->decision.protocol != PROTOCOL_TLS) {
        conn->decision.verdict = (struct verdict){false, REASON_NO_NAME, rule};
        conn_refuse(conn, SIBLING_REFUSAL);
        return false;
    }
    /* What was released for a relay that has not started goes to the session instead. */
    buf_append(&conn->up.pending, buf_data(&opening->held), buf_size(&opening->held));
    buf_free(&opening->held);
    opening->held = conn->up.pending;
    conn->up.pending = (struct buf){0};
    conn->up.unpaid = 0;
    start_session(conn, &opening->hello);
    return false;
}

static bool screen_second_hello(struct conn *conn)
{
    struct opening *opening = conn->opening;
    const struct hello *second = &opening->retry.hello;
    size_t passable = 0;
    enum wire_status status = hello_retry_scan_client(&opening->retry, buf_data(&opening->held),
                                                      buf_size(&opening->held), &passable);
    if (status == WIRE_INVALID) {
        refuse(conn, REASON_MALFORMED, second->fault);
        return false;
    }
    if (status == WIRE_DONE) {
        choose_route(conn, second->name, PROTOCOL_TLS, second->ech);
        if (strcmp(second->name, opening->hello.name) != 0) {
            refuse(conn, REASON_HOST_MISMATCH, "the second ClientHello names another host");
            return false;
        }
        if (!conn->decision.verdict.allow) {
            conn_refuse(conn, NULL);
            return false;
        }
    }
    release(conn, passable);
    if (opening->retry.done)
        opening->expecting = EXPECT_NOTHING;
    return true;
}

static bool screen_hello(struct conn *conn)
{
    struct opening *opening = conn->opening;
    struct hello *hello = &opening->hello;
    enum wire_status status = hello_read(hello, buf_data(&opening->held), buf_size(&opening->held));
    conn->decision.protocol = PROTOCOL_TLS;
    if (status == WIRE_MORE)
        return true;
    if (status == WIRE_INVALID) {
        refuse(conn, REASON_MALFORMED, hello->fault);
        return false;
    }
    choose_route(conn, hello->name, PROTOCOL_TLS, hello->ech);
    if (!conn->decision.verdict.allow) {
        conn_refuse(conn, NULL);
        return false;
    }
    if (policy_inspects(conn->sandbox->policy, hello->name, conn->destination.port)) {
        start_session(conn, hello);
        return false;
    }
    if (!screen_sibling(conn))
        return false;
    if (hello->name[0] && strcmp(hello->name, conn->decision.host) != 0 &&
        !(conn->said = strdup(hello->name))) {
        conn_close(conn, REASON_NONE, strerror(ENOMEM));
        return false;
    }
    release(conn, hello->size);
    /* It was dialled before it named a host whose rule has limits. */
    if (conn->origin.on_ready && !conn->said && rule_limits(conn->decision.verdict.rule) &&
        !admit(conn))
        return false;
    opening->expecting = EXPECT_SECOND_HELLO;
    return screen_second_hello(conn);
}

static bool screen_first_bytes(struct conn *conn)
{
    struct opening *opening = conn->opening;
    const uint8_t *data = buf_data(&opening->held);
    size_t size = buf_size(&opening->held);
    bool needs_no_name = opening->shortcut.bare.verdict.allow;
    if (data[0] == TLS_HANDSHAKE && (size == 1 || data[1] == 3 || !needs_no_name))
        return screen_hello(conn);

    enum wire_status status = http1_recognize(data, size, needs_no_name);
    if (status == WIRE_MORE)
        return true;
    if (status == WIRE_DONE) {
        start_session(conn, NULL);
        return false;
    }
    choose_route(conn, "", PROTOCOL_TCP, false);
    if (!conn->decision.verdict.allow) {
        conn_refuse(conn, "it is neither TLS nor HTTP");
        return false;
    }
    opening->expecting = EXPECT_NOTHING;
    return screen_sibling(conn);
}

static bool screen(struct conn *conn, const uint8_t *data, size_t size)
{
    struct opening *opening = conn->opening;
    buf_append(&opening->held, data, size);
    if (opening->held.failed) {
        conn_close(conn, REASON_NONE, strerror(ENOMEM));
        return false;
    }
    bool ours =
        opening->expecting == EXPECT_NAME ? screen_first_bytes(conn) : screen_second_hello(conn);
    if (ours && opening->expecting == EXPECT_NOTHING)
        release(conn, buf_size(&opening->held));
    if (ours)
        sniff_weigh(conn);
    return ours;
}

static void on_naming_timeout(struct timeout *timeout)
{
    struct conn *conn = CONTAINER_OF(timeout, struct conn, timeout);
    enum protocol protocol = conn->decision.protocol;
    choose_route(conn, "", protocol, false);
    if (conn->decision.verdict.allow)
        conn->decision.verdict = (struct verdict){.reason = REASON_NO_NAME};
    conn_refuse(conn, "no host was named within 10 s");
}

bool sniff_screen_client(struct conn *conn, const uint8_t *data, size_t size)
{
    if (!screen(conn, data, size))
        return false;
    if (conn->opening->expecting != EXPECT_NAME)
        timeout_stop(&conn->timeout);
    else if (!timeout_active(&conn->timeout))
        timeout_start(&conn->timeout, CONN_NAMING_MS, on_naming_timeout);
    if (conn->opening->expecting == EXPECT_NOTHING)
        sniff_free(conn);
    return true;
}

void sniff_see_origin(struct conn *conn, const uint8_t *data, size_t size)
{
    struct opening *opening = conn->opening;
    if (opening->expecting != EXPECT_SECOND_HELLO)
        return;
    hello_retry_scan_server(&opening->retry, data, size);
    if (opening->retry.done) {
        release(conn, buf_size(&opening->held));
        sniff_free(conn);
    }
}

/* While the name is looked up or dialled, the client's bytes stay in the kernel. */
static void on_client_waiting(struct watch *client)
{
    if (client->broken)
        conn_close(CONTAINER_OF(client, struct conn, client), REASON_NONE, strerror(ECONNRESET));
}

static void on_dialled(struct dial *dial)
{
    struct opening *opening = CONTAINER_OF(dial, struct opening, dial);
    struct conn *conn = opening->conn;
    conn->upstream = dial->upstream;
    if (!dial->decision.verdict.allow) {
        decision_copy(&conn->decision, &dial->decision);
        conn_refuse(conn, dial->detail);
        return;
    }
    /* The dial may have ended at an address that was not known before it. */
    if (opening->expecting != EXPECT_NAME && !screen_sibling(conn))
        return;
    watch_move(&conn->origin, &dial->watch, on_client_waiting);
    if (opening->expecting == EXPECT_NOTHING)
        sniff_free(conn);
    relay_start(conn);
}

static void start_dial(struct conn *conn)
{
    timeout_stop(&conn->timeout);
    if (!admit(conn))
        return;
    conn->client.on_ready = on_client_waiting;
    dial_start(&conn->opening->dial, conn, &conn->decision, on_dialled);
}

static void on_client_gone(struct conn *conn)
{
    if (buf_size(&conn->opening->held) > 0) {
        refuse(conn, REASON_MALFORMED, "the client stopped before it had named a host");
        return;
    }
    choose_route(conn, "", PROTOCOL_TCP, false);
    if (!conn->decision.verdict.allow)
        conn_refuse(conn, "the client sent nothing");
    else if (conn->client.broken)
        conn_close(conn, REASON_NONE, NULL);
    else
        start_dial(conn);
}

static void on_client_naming(struct watch *client)
{
    struct conn *conn = CONTAINER_OF(client, struct conn, client);
    while (conn->opening->expecting == EXPECT_NAME) {
        const uint8_t *data;
        ssize_t size = socket_read(client, &data);
        if (size == -EAGAIN) {
            if (buf_size(&conn->opening->held) > 0)
                socket_delay_ack(client->fd, false);
            return;
        }
        if (size <= 0) {
            on_client_gone(conn);
            return;
        }
        if (!screen(conn, data, (size_t)size))
            return;
    }
    start_dial(conn);
}

/* The server may be the one to speak first. */
static void on_grace_over(struct timeout *timeout)
{
    struct conn *conn = CONTAINER_OF(timeout, struct conn, timeout);
    if (buf_size(&conn->opening->held) > 0) {
        timeout_start(timeout, CONN_NAMING_MS, on_naming_timeout);
        return;
    }
    choose_route(conn, "", PROTOCOL_TCP, false);
    if (conn->decision.verdict.allow)
        start_dial(conn);
    else
        conn_refuse(conn, NULL);
}

static uint64_t grace_ms(const struct conn *conn, const struct decision *bare)
{
    uint16_t port = conn->destination.port;
    if (port == 80 || port == 443 || port == 8080 || port == 8443)
        return WEB_PORT_GRACE_MS;
    return decision_is_shortcut(bare) ? SHORTCUT_GRACE_MS : OBSERVE_GRACE_MS;
}

static void on_siblings_known(struct sibling_wait *wait)
{
    struct opening *opening = CONTAINER_OF(wait, struct opening, siblings);
    struct conn *conn = opening->conn;
    const struct decision *bare = &opening->shortcut.bare;
    address_verdict_renew(&opening->shortcut.bare, conn);
    if (decision_is_shortcut(bare) &&
        !policy_port_needs_name(bare->policy, conn->destination.port) &&
        !sibling_find(conn, bare, "", true)) {
        conn->opening->expecting = EXPECT_NOTHING;
        conn->unread = true;
        decision_copy(&conn->decision, bare);
        start_dial(conn);
        return;
    }
    if (bare->verdict.allow || decision_forbids(bare->verdict))
        timeout_start(&conn->timeout, grace_ms(conn, bare), on_grace_over);
    else
        timeout_start(&conn->timeout, CONN_NAMING_MS, on_naming_timeout);
    conn->decision.protocol = PROTOCOL_TCP;
    conn->client.on_ready = on_client_naming;
    on_client_naming(&conn->client);
}

static void on_bare_route(struct shortcut *shortcut)
{
    struct conn *conn = shortcut->conn;
    const struct decision *bare = &shortcut->bare;
    struct passage passage = {bare->verdict.rule, bare->host, "", conn->destination.port};
    struct sibling_wait *wait = &conn->opening->siblings;
    wait->on_ready = on_siblings_known;
    if ((decision_is_shortcut(bare) && !policy_screens(bare->policy, &passage)) ||
        sibling_refresh(conn->sandbox, wait))
        on_siblings_known(wait);
}

void sniff_start(struct conn *conn, int fd)
{
    int error = watch_start(&conn->client, fd, on_client_waiting);
    if (error == 0 && !(conn->opening = calloc(1, sizeof *conn->opening)))
        error = -ENOMEM;
    if (error < 0) {
        conn_close(conn, REASON_NONE, strerror(-error));
        return;
    }
    conn->opening->conn = conn;
    conn->client.writable = true;
    if (address_verdict_find(&conn->opening->shortcut, conn, on_bare_route))
        on_bare_route(&conn->opening->shortcut);
}
