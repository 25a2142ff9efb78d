#include "worker/tcp/ask.h"

#include <stdlib.h>

#include "worker/dns/reserved.h"
#include "worker/dns/service.h"

enum {
    QUESTIONS_MAX = 32,
    HOSTS_PER_ADDRESS_MAX = 64,
};

/* Once it is answered it stays, without its `held`, if there is something to remember. */
struct question {
    struct held held;
    struct list link;    /* in the sandbox's */
    struct list waiting; /* of struct conn_ask */
    struct owner *owner; /* of the first connection */
    bool is_open, was_approved;
    uint64_t refused_until_ms;
    uint16_t port;
    char host[];
};

static struct question *question_of(const struct held *held)
{
    return CONTAINER_OF(held, struct question, held);
}

/* Nothing has been read, so the port has to tell. */
static enum protocol guess_protocol(uint16_t port)
{
    if (port == 80)
        return PROTOCOL_HTTP;
    return port == 443 ? PROTOCOL_TLS : PROTOCOL_TCP;
}

/* For that port alone, since the person saw no other. */
static void write_rule(struct buf *out, const struct question *question)
{
    buf_printf(out, "%s%s:%u", guess_protocol(question->port) == PROTOCOL_TCP ? "tcp://" : "",
               question->host, question->port);
}

static void question_free(struct question *question)
{
    list_remove(&question->link);
    owner_unref(question->owner);
    free(question);
}

static void end_question(struct question *question, bool approved)
{
    held_end(&question->held);
    question->is_open = false;
    question->was_approved |= approved;
    for (struct list *node; (node = list_pop(&question->waiting));) {
        struct conn_ask *ask = CONTAINER_OF(node, struct conn_ask, link);
        ask->approved = approved;
        ask->on_over(ask->conn);
    }
    if (!question->was_approved && !question->refused_until_ms)
        question_free(question);
}

static bool is_abandoned(const struct held *held)
{
    (void)held;
    return false;
}

static json_t *describe(const struct held *held)
{
    const struct question *question = question_of(held);
    struct buf rule = {0};
    int waiting = 0;
    write_rule(&rule, question);
    list_each (node, &question->waiting)
        waiting++;
    json_t *object = json_pack("{ss si ss si}", "host", question->host, "port", question->port,
                               "allow", buf_text(&rule), "connections", waiting);
    buf_free(&rule);
    struct audit_record asker = {0};
    owner_describe(question->owner, &asker);
    return held_add_program(object, &asker);
}

static int log_decision(const struct held *held, struct audit_record *record, json_t *extra)
{
    (void)extra;
    record->host = question_of(held)->host;
    record->port = question_of(held)->port;
    return audit_append(record);
}

static void approve(struct held *held)
{
    end_question(question_of(held), true);
}

static void lapse(struct held *held, const char *detail)
{
    (void)detail;
    if (held->lasts_ms)
        question_of(held)->refused_until_ms = loop_now_ms() + held->lasts_ms;
    end_question(question_of(held), false);
}

static const struct held_kind host_kind = {"host",  is_abandoned, describe,        log_decision,
                                           approve, lapse,        .can_last = true};

static bool asks_about(const struct conn *conn, const char *host)
{
    return policy_asks_about(conn->sandbox->policy, host, conn->destination.port);
}

/* An address that several names share is asked about only if none of them has a rule there. */
static const char *find_host(const struct conn *conn, const char *named)
{
    const struct addr *address = &conn->destination.addr;
    if (policy_mode(conn->sandbox->policy) != POLICY_ASK ||
        (!reserved_contains(address) &&
         guard_classify(address, *conn->sandbox->own) != ADDRESS_PUBLIC))
        return NULL;
    struct verdict verdict = conn_judge(conn, named, "", NULL).verdict;
    if (verdict_forbids(verdict) || (verdict.allow && !reserved_contains(address)))
        return NULL;
    if (named[0])
        return asks_about(conn, named) ? named : NULL;
    const void *cursor = NULL;
    const char *latest = dns_service_next_host(conn->sandbox, address, &cursor), *host = latest;
    for (int i = 0; host; i++, host = dns_service_next_host(conn->sandbox, address, &cursor))
        if (i == HOSTS_PER_ADDRESS_MAX || !asks_about(conn, host))
            return NULL;
    return latest;
}

static struct audit_record start_record(const struct conn *conn, enum reason reason)
{
    struct audit_record record = conn_record(conn, AUDIT_CONNECT, &(struct decision){0});
    record.reason = reason;
    record.host = conn->ask->host;
    record.protocol = protocol_name(guess_protocol(conn->destination.port));
    return record;
}

/* NULL if the host is refused for now, or if too many questions are open. */
static struct question *open_question(struct conn *conn, const char *host)
{
    struct sandbox *sandbox = conn->sandbox;
    struct question *question = NULL;
    size_t open_count = 0;
    list_each (node, &sandbox->questions) {
        struct question *each = CONTAINER_OF(node, struct question, link);
        open_count += each->is_open;
        if (each->port == conn->destination.port && strcmp(each->host, host) == 0)
            question = each;
    }
    if (question && question->is_open)
        return question;
    if (open_count == QUESTIONS_MAX || (question && question->refused_until_ms > loop_now_ms()))
        return NULL;
    if (!question) {
        if (!(question = calloc(1, sizeof *question + strlen(host) + 1)))
            return NULL;
        memcpy(question->host, host, strlen(host) + 1);
        question->port = conn->destination.port;
        list_init(&question->waiting);
        list_append(&sandbox->questions, &question->link);
    }
    owner_unref(question->owner);
    question->owner = owner_ref(conn->owner);
    question->is_open = true;
    question->held = (struct held){0};
    held_start(&question->held, &host_kind, sandbox);
    held_show(&question->held);
    return question;
}

bool ask_start(struct conn *conn, const char *named, void (*on_over)(struct conn *conn))
{
    const char *host = find_host(conn, named);
    struct conn_ask *ask = conn->ask = host ? calloc(1, sizeof *ask + strlen(host) + 1) : NULL;
    if (!ask)
        return false;
    memcpy(ask->host, host, strlen(host) + 1);
    ask->conn = conn;
    ask->on_over = on_over;
    struct question *question = open_question(conn, host);
    if (!question)
        return false;
    list_append(&question->waiting, &ask->link);
    memcpy(ask->id, question->held.id, sizeof ask->id);
    struct audit_record record = start_record(conn, REASON_NONE);
    held_log(&record);
    return true;
}

void ask_leave(struct conn *conn)
{
    if (ask_is_waiting(conn)) {
        struct audit_record record = start_record(conn, REASON_NOT_APPROVED);
        record.detail = "the client left";
        sandbox_log_denial(conn->sandbox, &record);
        list_remove(&conn->ask->link);
    }
    free(conn->ask);
    conn->ask = NULL;
}

void ask_recheck(struct sandbox *sandbox)
{
    list_each (node, &sandbox->questions) {
        struct question *question = CONTAINER_OF(node, struct question, link);
        if (question->is_open &&
            !policy_asks_about(sandbox->policy, question->host, question->port))
            end_question(question, false);
    }
}

void ask_close(struct sandbox *sandbox, struct buf *summary)
{
    struct buf flags = {0}, flag = {0};
    for (struct list *node; (node = list_pop(&sandbox->questions));) {
        struct question *question = CONTAINER_OF(node, struct question, link);
        buf_clear(&flag);
        buf_append_text(&flag, "    --allow ");
        write_rule(&flag, question);
        buf_append_text(&flag, "\n");
        if (question->was_approved && !strstr(buf_text(&flags), buf_text(&flag)))
            buf_append_text(&flags, buf_text(&flag));
        held_end(&question->held);
        question_free(question);
    }
    if (summary && buf_size(&flags))
        buf_printf(summary, "postern: to keep what you approved:\n%s", buf_text(&flags));
    buf_free(&flags);
    buf_free(&flag);
}
