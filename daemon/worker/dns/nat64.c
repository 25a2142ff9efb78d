#include "worker/dns/nat64.h"

#include <errno.h>
#include <string.h>

#include "policy/guard.h"
#include "worker/dns/upstream.h"

enum {
    DEADLINE_MS = 1500, /* answers wait for this one, within their own deadline */
    VALID_MS = 600000,
    RETRY_MS = 30000,
};

static const struct dns_question question = {.type = DNS_TYPE_AAAA, .host = "ipv4only.arpa"};

static struct {
    struct cidr items[NAT64_PREFIXES_MAX];
    struct cidr_list *prefixes;
    bool needed, asking;
    uint64_t valid_until_ms;
    struct upstream_query query;
    struct timeout deadline;
    struct list waits;
} nat64 = {.waits = {&nat64.waits, &nat64.waits}};

/* The longest length is tried first, since a prefix may itself hold the bytes that are sought. */
static bool find_prefix(struct cidr *prefix, const struct addr *address)
{
    static const uint16_t lengths[] = {96, 64, 56, 48, 40, 32}; /* RFC 6052, section 2.2 */
    static const struct addr sought[] = {{AF_INET, {192, 0, 0, 170}}, {AF_INET, {192, 0, 0, 171}}};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct addr ipv4;
        guard_nat64_extract(address, lengths[i], &ipv4);
        if (addr_list_has((struct addr_list){sought, COUNT_OF(sought)}, &ipv4)) {
            *prefix = cidr_make(address, lengths[i]);
            return true;
        }
    }
    return false;
}

/* They are kept in order, so that a server which rotates its records changes nothing. */
static void take_prefixes(const struct dns_reply *reply)
{
    size_t count = 0;
    for (size_t i = 0; i < reply->address_count && count < NAT64_PREFIXES_MAX; i++) {
        struct cidr prefix;
        if (!find_prefix(&prefix, &reply->addresses[i]))
            continue;
        size_t at = 0;
        while (at < count && memcmp(&nat64.items[at], &prefix, sizeof prefix) < 0)
            at++;
        if (at < count && memcmp(&nat64.items[at], &prefix, sizeof prefix) == 0)
            continue;
        memmove(nat64.items + at + 1, nat64.items + at, (count++ - at) * sizeof prefix);
        nat64.items[at] = prefix;
    }
    *nat64.prefixes = (struct cidr_list){nat64.items, count};
}

/* Without a reply, the prefixes that were known stay in force. */
static void on_reply(struct upstream_query *query, const struct dns_reply *reply)
{
    upstream_stop(query);
    timeout_stop(&nat64.deadline);
    nat64.asking = false;
    nat64.valid_until_ms = loop_now_ms() + (reply ? VALID_MS : RETRY_MS);
    if (reply)
        take_prefixes(reply);
    for (struct list *link; (link = list_pop(&nat64.waits));) {
        struct nat64_wait *wait = CONTAINER_OF(link, struct nat64_wait, link);
        wait->on_done(wait);
    }
}

static void on_deadline(struct timeout *timeout)
{
    (void)timeout;
    on_reply(&nat64.query, NULL);
}

static void ask(void)
{
    nat64.needed = nat64.asking = true;
    timeout_start(&nat64.deadline, DEADLINE_MS, on_deadline);
    upstream_stop(&nat64.query);
    upstream_start(&nat64.query, &question, on_reply);
    /* Nothing could be sent, as before a daemon's rules are in place, so trying again is free. */
    if (!nat64.asking)
        nat64.valid_until_ms = 0;
}

void nat64_set_network(struct cidr_list *prefixes)
{
    nat64.prefixes = prefixes;
    nat64_doubt();
}

void nat64_close(void)
{
    upstream_stop(&nat64.query);
    timeout_stop(&nat64.deadline);
}

bool nat64_refresh(void)
{
    if (!nat64.asking && loop_now_ms() >= nat64.valid_until_ms)
        ask();
    return nat64.asking;
}

int nat64_report(struct buf *out)
{
    if (nat64_refresh())
        return -EAGAIN;
    buf_append(out, nat64.items, nat64.prefixes->count * sizeof *nat64.items);
    return out->failed ? -ENOMEM : 0;
}

void nat64_await(struct nat64_wait *wait, void (*on_done)(struct nat64_wait *wait))
{
    wait->on_done = on_done;
    list_append(&nat64.waits, &wait->link);
}

void nat64_doubt(void)
{
    if (nat64.needed)
        ask();
}
