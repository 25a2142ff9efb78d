/* A connection's life apart from its traffic. conn.h lists the states, and what each allows. */
#include "worker/tcp/conn.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/sockets.h"
#include "worker/dns/service.h"
#include "worker/sandbox/denials.h"
#include "worker/sandbox/descriptors.h"
#include "worker/tcp/ask.h"
#include "worker/tcp/listen.h"
#include "worker/tcp/memory_account.h"
#include "worker/tcp/sibling.h"
#include "worker/tcp/sniff.h"

enum {
    LINGER_MS = 2000,
    LINGER_READS_PER_TURN = 8,
    ALERT_FATAL = 2, /* RFC 8446, section 6 */
    ALERT_ACCESS_DENIED = 49,
    ALERT_INTERNAL_ERROR = 80,
};

_Static_assert(sizeof(struct conn) <= 800, "an idle connection stays well under 1 KiB");

static uint64_t last_id;

/* The time keeps the numbers apart from an earlier worker's, and the slot from the others'. */
void conn_start_numbers(unsigned slot)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t now_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    last_id = 4 * now_us / WORKERS_MAX * WORKERS_MAX + slot;
}

void conn_open(struct sandbox *sandbox, struct list *conns, int fd,
               const struct endpoint *destination, struct owner *owner)
{
    struct conn *conn = calloc(1, sizeof *conn);
    if (!conn) {
        descriptors_give_back(sandbox);
        close(fd);
        return;
    }
    conn->sandbox = sandbox;
    conn->owner = owner_ref(owner);
    conn->id = last_id += WORKERS_MAX;
    conn->task.share = &sandbox->share;
    conn->protocol = PROTOCOL_TCP;
    conn->destination = *destination;
    list_append(conns, &conn->link);
    tcp_count(sandbox, 1);
    sniff_start(conn, fd);
}

void conn_enter(struct conn *conn, enum conn_state state)
{
    static const bool leads_to[CONN_LINGERING + 1][CONN_LINGERING + 1] = {
        [CONN_ACCEPTED] = {[CONN_SNIFFING] = true, [CONN_DIALLING] = true},
        [CONN_SNIFFING] = {[CONN_DIALLING] = true, [CONN_HTTP] = true, [CONN_LINGERING] = true},
        [CONN_DIALLING] = {[CONN_RELAYING] = true, [CONN_HTTP] = true, [CONN_LINGERING] = true},
        [CONN_RELAYING] = {[CONN_HTTP] = true, [CONN_LINGERING] = true},
        [CONN_HTTP] = {[CONN_LINGERING] = true},
    };
    assert(leads_to[conn->state][state]);
    assert(state != CONN_DIALLING || conn->decision.verdict.allow);
    assert(state != CONN_RELAYING || (conn->decision.verdict.allow && conn->dial_logged));
    assert((state == CONN_RELAYING) == (conn->origin.on_ready != NULL));
    conn->state = state;
}

/* Judging. */

static const char *next_host(const void *sandbox, const struct addr *address, const void **cursor)
{
    return dns_service_next_host(sandbox, address, cursor);
}

bool conn_may_be_pooled(const struct conn *conn)
{
    const struct policy *policy = conn->sandbox->policy;
    uint16_t port = conn->destination.port;
    const void *cursor = NULL;
    const char *host;
    while ((host = dns_service_next_host(conn->sandbox, &conn->destination.addr, &cursor))) {
        if (verdict_allows_by_rule(policy_judge_name(policy, host, port, PROTOCOL_HTTP, false)) ||
            verdict_allows_by_rule(policy_judge_name(policy, host, port, PROTOCOL_TLS, false)))
            return true;
    }
    return port == 80 || port == 8080;
}

static struct connection_facts facts_of(const struct conn *conn, const char *resolved,
                                        const char *name)
{
    return (struct connection_facts){
        .policy = conn->sandbox->policy,
        .own = *conn->sandbox->own,
        .destination = conn->destination,
        .resolved = resolved,
        .protocol = conn->protocol,
        .name = name,
        .ech = conn->ech,
        .asked = conn->ask ? conn->ask->host : NULL,
        .approved = conn->ask && conn->ask->approved,
        .next_host = next_host,
        .context = conn->sandbox,
    };
}

struct decision conn_judge(const struct conn *conn, const char *resolved, const char *name,
                           const struct http_head *request)
{
    struct connection_facts facts = facts_of(conn, resolved, name);
    facts.request = request;
    return connection_judge(&facts);
}

/* The name that the client gave when `decision` was made. */
static const char *name_of(const struct conn *conn, const struct decision *decision)
{
    if (conn->sni)
        return conn->sni;
    return decision->nameless ? "" : decision->host;
}

struct decision conn_rejudge(const struct conn *conn, const struct decision *decision,
                             const struct endpoint *upstream)
{
    assert(decision->verdict.allow);
    if (decision->policy == conn->sandbox->policy)
        return *decision;
    struct connection_facts facts = facts_of(conn, decision->host, name_of(conn, decision));
    return connection_rejudge(&facts, upstream, conn->unread);
}

void conn_decide(struct conn *conn, struct decision decision, const char *sni)
{
    /* A later policy may deny the name, so a connection that cannot keep it does not go on. */
    if (decision.verdict.allow && sni[0] && !conn->sni && strcmp(sni, decision.host) != 0 &&
        !(conn->sni = strdup(sni)))
        decision = decision_denied(&decision, (struct verdict){.reason = REASON_LIMIT}, NULL);
    decision_store(&conn->decision, decision);
}

/* Until the client has spoken and the dial is over, sniff.c looks for siblings itself. */
static bool needs_inspection(const struct conn *conn)
{
    const struct decision *decision = &conn->decision;
    bool is_tls = conn->protocol == PROTOCOL_TLS;
    if (is_tls && policy_inspects(decision->policy, decision->host, conn->destination.port))
        return true;
    return conn->state == CONN_RELAYING && (is_tls || !conn->sniff) &&
           sibling_find(conn, decision, name_of(conn, decision), false);
}

void conn_recheck(struct conn *conn, bool reloaded)
{
    if (conn->state == CONN_HTTP) {
        conn->sandbox->http->recheck(conn->session, reloaded);
        return;
    }
    /* The earlier states are yet to be judged, under the policy of that moment. */
    if (conn->state != CONN_DIALLING && conn->state != CONN_RELAYING)
        return;
    const struct decision *decision = &conn->decision;
    conn_decide(conn, conn_rejudge(conn, decision, &conn->upstream), name_of(conn, decision));
    struct quota_subject subject = conn_subject(conn, decision);
    struct quota_denial denial;
    if (!decision->verdict.allow)
        conn_cut(conn, decision->verdict, CONN_POLICY_CHANGED);
    else if (needs_inspection(conn))
        conn_cut(conn, (struct verdict){false, REASON_NOT_ALLOWED, subject.rule},
                 "the host is now inspected, and this connection is not");
    else if (!quota_renew(&conn->usage, &subject, &denial))
        conn_cut(conn, quota_verdict(&denial, subject.rule), denial.detail);
}

/* Logging. */

struct audit_record conn_record(const struct conn *conn, enum audit_event event,
                                const struct decision *decision)
{
    struct audit_record record = sandbox_record(conn->sandbox, event, decision->verdict);
    if (decision->policy)
        record.policy = policy_hash(decision->policy);
    owner_describe(conn->owner, &record);
    record.conn = conn->id;
    record.host = decision->host;
    record.port = conn->destination.port;
    record.destination = conn->destination;
    record.protocol = protocol_name(conn->protocol);
    record.ech = conn->ech;
    record.approval = conn->ask ? conn->ask->id : NULL;
    record.nameless = decision->nameless && decision->host[0] && conn->protocol != PROTOCOL_TCP;
    record.inspected = conn->session && conn->protocol == PROTOCOL_TLS;
    return record;
}

static void log_denial(const struct conn *conn, struct verdict denial, const char *detail)
{
    struct decision denied = decision_denied(&conn->decision, denial, detail);
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &denied);
    record.upstream = conn->upstream;
    record.detail = detail;
    sandbox_log_denial(conn->sandbox, &record);
}

static void log_close(const struct conn *conn, enum reason reason, const char *detail)
{
    struct audit_record record = conn_record(conn, AUDIT_CLOSE, &conn->decision);
    record.verdict = AUDIT_NO_VERDICT;
    record.rule = NULL;
    record.reason = reason;
    record.detail = detail;
    record.upstream = conn->upstream;
    record.status = conn->status;
    record.has_bytes = true;
    record.bytes_up = conn->up.bytes;
    record.bytes_down = conn->down.bytes;
    audit_append(&record);
    denials_note_close(conn->sandbox, &record);
}

/* Ending. */

/* Frees everything but the client and what waits to be sent to it. */
static void release_origin(struct conn *conn, enum reason reason, const char *detail)
{
    bool cut = reason != REASON_NONE || detail;
    sniff_free(conn);
    if (conn->session)
        conn->sandbox->http->free(conn->session, cut);
    conn->session = NULL;
    memory_account_set(conn, 0);
    quota_release(&conn->usage);
    quota_slots_free(&conn->slots);
    if (cut)
        socket_reset(&conn->origin);
    else
        socket_finish(&conn->origin);
    task_cancel(&conn->task);
    timeout_stop(&conn->timeout);
    if (conn->dial_logged)
        log_close(conn, reason, detail);
    conn->dial_logged = false;
}

void conn_close(struct conn *conn, enum reason reason, const char *detail)
{
    release_origin(conn, reason, detail);
    if (reason != REASON_NONE || detail)
        socket_reset(&conn->client);
    else
        socket_finish(&conn->client);
    ask_leave(conn);
    half_free(&conn->up);
    half_free(&conn->down);
    decision_clear(&conn->decision);
    list_remove(&conn->link);
    tcp_count(conn->sandbox, -1);
    descriptors_give_back(conn->sandbox);
    free(conn->sni);
    free(conn->short_sni);
    owner_unref(conn->owner);
    free(conn);
}

/* Closing with bytes unread would send a reset, which can overtake the refusal. */
static void on_linger_turn(struct task *task)
{
    struct conn *conn = CONTAINER_OF(task, struct conn, task);
    if (socket_flush(&conn->client, &conn->down.pending) < 0) {
        conn_close(conn, REASON_NONE, NULL);
        return;
    }
    if (buf_size(&conn->down.pending) > 0)
        return;
    if (!conn->down.shut)
        shutdown(conn->client.fd, SHUT_WR);
    conn->down.shut = true;

    for (int reads = 0; reads < LINGER_READS_PER_TURN; reads++) {
        const uint8_t *data;
        ssize_t size = socket_read(&conn->client, &data);
        if (size == -EAGAIN)
            return;
        if (size <= 0) {
            conn_close(conn, REASON_NONE, NULL);
            return;
        }
    }
    task_post(task, on_linger_turn);
}

static void on_linger_ready(struct watch *client)
{
    on_linger_turn(&CONTAINER_OF(client, struct conn, client)->task);
}

static void on_linger_timeout(struct timeout *timeout)
{
    conn_close(CONTAINER_OF(timeout, struct conn, timeout), REASON_NONE, NULL);
}

static void linger(struct conn *conn, enum reason reason, const char *detail)
{
    release_origin(conn, reason, detail);
    conn_enter(conn, CONN_LINGERING);
    conn->client.on_ready = on_linger_ready;
    timeout_start(&conn->timeout, LINGER_MS, on_linger_timeout);
    on_linger_turn(&conn->task);
}

void conn_linger(struct conn *conn)
{
    linger(conn, conn->decision.verdict.allow ? REASON_NONE : conn->decision.verdict.reason, NULL);
}

void conn_cut(struct conn *conn, struct verdict denial, const char *detail)
{
    log_denial(conn, denial, detail);
    conn_close(conn, denial.reason, detail);
}

void conn_refuse(struct conn *conn, struct verdict denial, const char *detail)
{
    /* A dial that fails is no denial: its `close` record gives the cause. */
    bool failed = denial.reason == REASON_CONNECT_FAILED;
    if (!failed)
        log_denial(conn, denial, detail);
    if (conn->protocol != PROTOCOL_TLS) {
        conn_close(conn, denial.reason, detail);
        return;
    }
    const uint8_t alert[] = {
        21, 3, 3, 0, 2, ALERT_FATAL, failed ? ALERT_INTERNAL_ERROR : ALERT_ACCESS_DENIED};
    buf_append(&conn->down.pending, alert, sizeof alert);
    linger(conn, denial.reason, detail);
}

void conn_count_upload(const struct conn *conn, struct uploads *uploads)
{
    if (conn->state == CONN_HTTP) {
        conn->sandbox->http->count_upload(conn->session, uploads);
        return;
    }
    uploads->bytes += conn->up.bytes;
    /* Before its origin has answered, a TLS client has sent nothing but a hello. */
    bool only_hello = conn->protocol == PROTOCOL_TLS && conn->down.bytes == 0;
    if (conn->up.shut || only_hello || conn->state == CONN_LINGERING || ask_is_waiting(conn))
        return;
    if (conn->client.readable || conn->up.pipe || buf_size(&conn->up.pending) > 0)
        uploads->count++;
    else
        uploads->open++;
}

void conn_abandon(struct conn *conn)
{
    if (conn->up.shut)
        socket_finish(&conn->origin);
    if (conn->state == CONN_HTTP)
        conn->sandbox->http->finish_uploads(conn->session);
    conn_close(conn, REASON_NONE, conn->state == CONN_LINGERING ? NULL : "the sandbox ended");
}

bool conn_admit(struct conn *conn)
{
    struct quota_subject subject = conn_subject(conn, &conn->decision);
    struct quota_denial denial;
    if (quota_admit(&conn->usage, &subject, 0, conn->up.unpaid, &denial))
        return true;
    conn_refuse(conn, quota_verdict(&denial, subject.rule), denial.detail);
    return false;
}

void conn_on_client_waiting(struct watch *client)
{
    if (client->broken)
        conn_close(CONTAINER_OF(client, struct conn, client), REASON_NONE, strerror(ECONNRESET));
}
