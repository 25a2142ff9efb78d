/*
 * An upstream on this machine may forward its questions back into postern, which would then wait
 * for itself. A question that returns looks just like a workload asking twice, so it proves
 * nothing. A loop check asks the upstream for a name with 128 random bits. No workload can guess
 * that name, so if it arrives as a query, the upstream sent it. That ends one attempt and no other,
 * since a stub may well answer some names itself.
 *
 * Docker's resolver is checked over TCP, where the kernel says at which server a redirected
 * question was aimed. Only Docker can hold that resolver's port, so the server is one that Docker
 * would ask, and postern bypasses the resolver by asking that server itself.
 */
#include "worker/dns/upstream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/random.h"
#include "base/text.h"
#include "sys/log.h"
#include "worker/dns/transport.h"

/* Nobody owns a name under .example, and unlike .invalid and .test, stubs forward it. */
#define LOOP_CHECK_ZONE "postern-loop.example"

enum {
    NEXT_UPSTREAM_MS = 700,
    SAME_UPSTREAM_MS = 2000,
    PREFERENCE_MS = 30000, /* then the operator's order holds again */
    NONCE_SIZE = 16,
    CHECK_DELAY_MS = 400, /* a working upstream nearly always answers sooner, and is not checked */
    CHECK_VALID_MS = 60000, /* for this long, an upstream that passed a check gets no other */
    BYPASS_MS = 50,         /* time enough for a stub to answer the names that it holds itself */
};

struct loop_check {
    bool started, listed; /* listed in `loops.checks` */
    struct map_node node;
    struct timeout delay;
    struct audit_record record;
    struct audit_wait wait;
    struct dns_transaction transaction;
};

/* One query's question to one upstream. */
struct attempt {
    struct list link;
    struct upstream_query *query;
    size_t index; /* in `servers` */
    struct dns_transaction transaction;
    struct loop_check check;
    struct timeout bypass;
    bool bypassed;
};

static struct {
    struct dns_server items[RESOLV_SERVERS_MAX];
    size_t count;
    size_t preferred; /* it answered when those before it did not */
    uint64_t preferred_until_ms;
} servers;

static struct {
    struct map checks; /* by their random names */
    struct endpoint looping,
        passed; /* the last upstream that failed a check, and that passed one */
    uint64_t passed_until_ms;
    struct endpoint behind_docker; /* the server to which Docker's resolver forwards, if known */
} loops;

bool upstream_set_servers(const struct resolv_conf *conf)
{
    bool changed = conf->server_count != servers.count;
    for (size_t i = 0; i < conf->server_count; i++) {
        const struct dns_server *server = &conf->servers[i];
        changed = changed || !endpoint_equal(&servers.items[i].endpoint, &server->endpoint) ||
                  servers.items[i].ifindex != server->ifindex;
        servers.items[i] = *server;
    }
    servers.count = conf->server_count;
    if (changed)
        servers.preferred_until_ms = 0;
    return changed;
}

static void stop_check(struct loop_check *check)
{
    timeout_stop(&check->delay);
    audit_cancel(&check->wait);
    dns_transaction_stop(&check->transaction);
    if (check->listed)
        map_remove(&loops.checks, &check->node);
    check->listed = false;
    if (loops.checks.count == 0)
        map_free(&loops.checks);
}

static void free_attempt(struct attempt *attempt)
{
    list_remove(&attempt->link);
    dns_transaction_stop(&attempt->transaction);
    stop_check(&attempt->check);
    timeout_stop(&attempt->bypass);
    free(attempt);
}

void upstream_stop(struct upstream_query *query)
{
    if (!query->question)
        return;
    query->question = NULL;
    timeout_stop(&query->retry);
    list_each (link, &query->attempts)
        free_attempt(CONTAINER_OF(link, struct attempt, link));
}

static void finish(struct upstream_query *query, const struct dns_reply *reply)
{
    upstream_stop(query);
    query->on_reply(query, reply);
}

static void ask_next(struct upstream_query *query);

static void rule_out(struct attempt *attempt)
{
    struct upstream_query *query = attempt->query;
    query->ruled_out |= UINT32_C(1) << attempt->index;
    free_attempt(attempt);
    if (query->turn < servers.count || list_empty(&query->attempts))
        ask_next(query);
}

static void on_attempt_reply(struct dns_transaction *transaction, const struct dns_reply *reply)
{
    struct attempt *attempt = CONTAINER_OF(transaction, struct attempt, transaction);
    if (!reply) {
        rule_out(attempt);
        return;
    }
    struct upstream_query *query = attempt->query;
    /* A server that was passed over may be the only one to know an internal name. */
    if (query->first != 0 && reply->kind == DNS_REPLY_NO_NAME) {
        list_each (link, &query->attempts)
            free_attempt(CONTAINER_OF(link, struct attempt, link));
        query->first = query->turn = query->ruled_out = 0;
        ask_next(query);
        return;
    }
    bool overtook_another = query->attempts.next != &attempt->link;
    if (overtook_another || attempt->index < servers.preferred) {
        servers.preferred = attempt->index;
        servers.preferred_until_ms = loop_now_ms() + PREFERENCE_MS;
    }
    finish(query, reply);
}

static int start_attempt(struct upstream_query *query, size_t index,
                         const struct dns_server *server)
{
    struct attempt *attempt = calloc(1, sizeof *attempt);
    if (!attempt)
        return -ENOMEM;
    attempt->query = query;
    attempt->index = index;
    /* The first round may have gone unanswered because something drops questions with EDNS. */
    attempt->transaction = (struct dns_transaction){.upstream = *server,
                                                    .skips_edns = query->turn > servers.count,
                                                    .question = *query->question,
                                                    .on_reply = on_attempt_reply};
    int error = dns_transaction_start(&attempt->transaction, SOCK_DGRAM);
    if (error < 0)
        free(attempt);
    else
        list_append(&query->attempts, &attempt->link);
    return error;
}

static void on_retry_due(struct timeout *timeout)
{
    ask_next(CONTAINER_OF(timeout, struct upstream_query, retry));
}

static void ask_next(struct upstream_query *query)
{
    for (size_t i = 0; i < servers.count; i++) {
        size_t index = (query->first + query->turn++) % servers.count;
        if ((query->ruled_out >> index & 1) ||
            start_attempt(query, index, &servers.items[index]) < 0)
            continue;
        bool untried = query->turn < servers.count;
        timeout_start(&query->retry, untried ? NEXT_UPSTREAM_MS : SAME_UPSTREAM_MS, on_retry_due);
        return;
    }
    if (list_empty(&query->attempts))
        finish(query, NULL);
}

void upstream_start(struct upstream_query *query, const struct dns_question *question,
                    void (*on_reply)(struct upstream_query *query, const struct dns_reply *reply))
{
    *query = (struct upstream_query){.question = question, .on_reply = on_reply};
    if (loop_now_ms() < servers.preferred_until_ms)
        query->first = servers.preferred;
    list_init(&query->attempts);
    ask_next(query);
}

static bool is_docker(const struct endpoint *upstream)
{
    return addr_equal(&upstream->addr, &(struct addr){AF_INET, {127, 0, 0, 11}});
}

static void on_bypass_due(struct timeout *timeout)
{
    struct attempt *attempt = CONTAINER_OF(timeout, struct attempt, bypass);
    start_attempt(attempt->query, attempt->index,
                  &(struct dns_server){.endpoint = loops.behind_docker});
}

/* Returns whether the server behind the attempt's upstream is known, and so will be asked. */
static bool bypass(struct attempt *attempt, uint64_t delay_ms)
{
    if (!is_docker(&attempt->transaction.upstream.endpoint) || !loops.behind_docker.port)
        return false;
    if (!attempt->bypassed)
        timeout_start(&attempt->bypass, delay_ms, on_bypass_due);
    attempt->bypassed = true;
    return true;
}

static void on_loop_found(struct timeout *timeout)
{
    struct attempt *attempt = CONTAINER_OF(timeout, struct attempt, check.delay);
    if (bypass(attempt, 0))
        return;
    if (!endpoint_equal(&attempt->transaction.upstream.endpoint, &loops.looping)) {
        char text[ENDPOINT_TEXT_SIZE];
        loops.looping = attempt->transaction.upstream.endpoint;
        log_msg("DNS loop: the resolver at %s forwards questions back into postern; "
                "name a server outside the sandbox with --resolver",
                endpoint_format(&loops.looping, text));
    }
    attempt->query->looped = true;
    rule_out(attempt);
}

bool upstream_take_loop_check(const char *host, const struct endpoint *server)
{
    struct map_node *node = map_find(&loops.checks, host, strlen(host));
    if (!node)
        return false;
    struct loop_check *check = CONTAINER_OF(node, struct loop_check, node);
    if (server && is_docker(&check->transaction.upstream.endpoint) &&
        !addr_is_loopback(&server->addr))
        loops.behind_docker = *server;
    dns_transaction_stop(&check->transaction);
    timeout_start(&check->delay, 0, on_loop_found);
    return true;
}

static void on_check_reply(struct dns_transaction *transaction, const struct dns_reply *reply)
{
    if (!reply)
        return;
    loops.passed = transaction->upstream.endpoint;
    loops.passed_until_ms = loop_now_ms() + CHECK_VALID_MS;
}

static void on_check_logged(struct audit_wait *wait, int error)
{
    struct loop_check *check = CONTAINER_OF(wait, struct loop_check, wait);
    int type = is_docker(&check->transaction.upstream.endpoint) ? SOCK_STREAM : SOCK_DGRAM;
    if (error < 0 || dns_transaction_start(&check->transaction, type) < 0)
        stop_check(check);
}

static void on_check_due(struct timeout *timeout)
{
    struct loop_check *check = CONTAINER_OF(timeout, struct loop_check, delay);
    uint8_t nonce[NONCE_SIZE];
    char digits[2 * NONCE_SIZE + 1], *host = check->transaction.question.host;
    random_fill(nonce, sizeof nonce);
    text_hex(digits, nonce, sizeof nonce);
    snprintf(host, NAME_SIZE, "%s." LOOP_CHECK_ZONE, digits);
    check->listed = map_insert(&loops.checks, &check->node, host, strlen(host)) == 0;
    if (check->listed && audit_append(&check->record) == 0)
        audit_await(&check->wait, on_check_logged);
}

static void start_check(struct loop_check *check, const struct dns_server *server,
                        const struct audit_record *record)
{
    const struct endpoint *upstream = &server->endpoint;
    if (check->started ||
        (endpoint_equal(upstream, &loops.passed) && loop_now_ms() < loops.passed_until_ms))
        return;
    check->started = true;
    check->transaction = (struct dns_transaction){
        .upstream = *server, .question.type = DNS_TYPE_A, .on_reply = on_check_reply};
    check->record = *record;
    check->record.upstream = *upstream;
    check->record.host = LOOP_CHECK_ZONE; /* the random label is a secret, so it is not logged */
    check->record.type = dns_type_name(DNS_TYPE_A);
    check->record.rule = NULL;
    check->record.reason = REASON_NONE;
    check->record.detail = "postern's own test for a forwarding loop";
    bool has_looped = endpoint_equal(upstream, &loops.looping);
    timeout_start(&check->delay, has_looped ? 0 : CHECK_DELAY_MS, on_check_due);
}

void upstream_suspect_loop(struct upstream_query *query, struct addr_list own,
                           const struct audit_record *record)
{
    if (!query->question)
        return;
    list_each (link, &query->attempts) {
        struct attempt *attempt = CONTAINER_OF(link, struct attempt, link);
        const struct endpoint *upstream = &attempt->transaction.upstream.endpoint;
        struct addr unspecified = {.family = upstream->addr.family};
        bool is_local = addr_is_loopback(&upstream->addr) ||
                        addr_equal(&upstream->addr, &unspecified) ||
                        addr_list_has(own, &upstream->addr);
        if (!bypass(attempt, BYPASS_MS) && is_local)
            start_check(&attempt->check, &attempt->transaction.upstream, record);
    }
}
