#include "worker/dns/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "worker/dns/exchange.h"
#include "worker/dns/loop_check.h"

enum {
    NEXT_UPSTREAM_MS = 700,
    SAME_UPSTREAM_MS = 2000,
    BYPASS_MS = 50,        /* time enough for a stub to answer the names that it holds itself */
    PREFERENCE_MS = 30000, /* then the operator's order holds again */
};

struct attempt {
    struct list link;
    struct inquiry *inquiry;
    size_t index;
    struct dns_exchange exchange;
    struct probe probe;
    struct timeout bypass;
    bool bypassed;
};

static struct {
    struct endpoint items[INQUIRY_UPSTREAMS_MAX];
    size_t count;
    size_t preferred; /* it answered when those before it did not */
    uint64_t preferred_until_ms;
} upstreams;

bool inquiry_set_upstreams(const struct endpoint *items, size_t count)
{
    count = MIN(count, INQUIRY_UPSTREAMS_MAX);
    bool changed = count != upstreams.count;
    for (size_t i = 0; i < count; i++) {
        changed = changed || !endpoint_equal(&upstreams.items[i], &items[i]);
        upstreams.items[i] = items[i];
    }
    upstreams.count = count;
    if (changed)
        upstreams.preferred_until_ms = 0;
    return changed;
}

static void free_attempt(struct attempt *attempt)
{
    list_remove(&attempt->link);
    dns_exchange_stop(&attempt->exchange);
    probe_stop(&attempt->probe);
    timeout_stop(&attempt->bypass);
    free(attempt);
}

void inquiry_stop(struct inquiry *inquiry)
{
    if (!inquiry->host)
        return;
    inquiry->host = NULL;
    timeout_stop(&inquiry->retry);
    list_each (link, &inquiry->attempts)
        free_attempt(CONTAINER_OF(link, struct attempt, link));
}

static void finish(struct inquiry *inquiry, const struct dns_reply *reply)
{
    inquiry_stop(inquiry);
    inquiry->on_reply(inquiry, reply);
}

static void ask_next(struct inquiry *inquiry);

static void rule_out(struct attempt *attempt)
{
    struct inquiry *inquiry = attempt->inquiry;
    inquiry->ruled_out |= UINT32_C(1) << attempt->index;
    free_attempt(attempt);
    if (inquiry->turn < upstreams.count || list_empty(&inquiry->attempts))
        ask_next(inquiry);
}

static void on_exchange_reply(struct dns_exchange *exchange, const struct dns_reply *reply)
{
    struct attempt *attempt = CONTAINER_OF(exchange, struct attempt, exchange);
    if (!reply) {
        rule_out(attempt);
        return;
    }
    if (attempt->index != attempt->inquiry->first) {
        upstreams.preferred = attempt->index;
        upstreams.preferred_until_ms = loop_now_ms() + PREFERENCE_MS;
    }
    finish(attempt->inquiry, reply);
}

static int start_attempt(struct inquiry *inquiry, size_t index, const struct endpoint *server)
{
    struct attempt *attempt = calloc(1, sizeof *attempt);
    if (!attempt)
        return -ENOMEM;
    attempt->inquiry = inquiry;
    attempt->index = index;
    int error = dns_exchange_start(&attempt->exchange, server, inquiry->host, inquiry->family,
                                   SOCK_DGRAM, on_exchange_reply);
    if (error < 0)
        free(attempt);
    else
        list_append(&inquiry->attempts, &attempt->link);
    return error;
}

static void on_retry_due(struct timeout *timeout)
{
    ask_next(CONTAINER_OF(timeout, struct inquiry, retry));
}

static void ask_next(struct inquiry *inquiry)
{
    for (size_t i = 0; i < upstreams.count; i++) {
        size_t index = (inquiry->first + inquiry->turn++) % upstreams.count;
        if ((inquiry->ruled_out >> index & 1) ||
            start_attempt(inquiry, index, &upstreams.items[index]) < 0)
            continue;
        bool untried = inquiry->turn < upstreams.count;
        timeout_start(&inquiry->retry, untried ? NEXT_UPSTREAM_MS : SAME_UPSTREAM_MS, on_retry_due);
        return;
    }
    if (list_empty(&inquiry->attempts))
        finish(inquiry, NULL);
}

void inquiry_start(struct inquiry *inquiry, const char *host, int family,
                   void (*on_reply)(struct inquiry *inquiry, const struct dns_reply *reply))
{
    *inquiry = (struct inquiry){.host = host, .family = family, .on_reply = on_reply};
    if (loop_now_ms() < upstreams.preferred_until_ms)
        inquiry->first = upstreams.preferred;
    list_init(&inquiry->attempts);
    ask_next(inquiry);
}

/* The stub is waiting for postern, so postern asks the stub's own server in its place. */
static void on_bypass(struct timeout *timeout)
{
    struct attempt *attempt = CONTAINER_OF(timeout, struct attempt, bypass);
    start_attempt(attempt->inquiry, attempt->index,
                  probe_server_behind(&attempt->exchange.upstream));
}

static bool bypass(struct attempt *attempt, uint64_t delay_ms)
{
    if (!probe_server_behind(&attempt->exchange.upstream))
        return false;
    if (!attempt->bypassed)
        timeout_start(&attempt->bypass, delay_ms, on_bypass);
    attempt->bypassed = true;
    return true;
}

static void on_loop(struct probe *probe)
{
    struct attempt *attempt = CONTAINER_OF(probe, struct attempt, probe);
    if (bypass(attempt, 0))
        return;
    attempt->inquiry->looped = true;
    rule_out(attempt);
}

void inquiry_suspect_loop(struct inquiry *inquiry, struct addr_list own,
                          const struct audit_record *record)
{
    if (!inquiry->host)
        return;
    list_each (link, &inquiry->attempts) {
        struct attempt *attempt = CONTAINER_OF(link, struct attempt, link);
        if (bypass(attempt, BYPASS_MS))
            continue;
        struct audit_record probe_record = *record;
        probe_record.upstream = attempt->exchange.upstream;
        const struct addr *address = &probe_record.upstream.addr;
        struct addr unspecified = {.family = address->family};
        if (addr_is_loopback(address) || addr_equal(address, &unspecified) ||
            addr_list_has(own, address))
            probe_start(&attempt->probe, &probe_record, on_loop);
    }
}
