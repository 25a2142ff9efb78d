/*
 * The input is a script for the resolver of two sandboxes. No question leaves before a record, or
 * for a denied name; each lookup is answered once; and neither finds what only the other asked for.
 *
 * A step is '~', a letter and its argument, where N is one byte:
 *
 *   qN  asks: its bits choose the sandbox, the type and the host     cN  cancels a lookup
 *   oN  chooses a socket, counting back from the newest              tN  lets N * 0.1 s pass
 *   rFLAGS,COUNT,RECORDS  replies there, with the right ID and question; FLAGS has two bytes
 *   l   closes the first sandbox, or opens it again                  u   breaks or mends the log
 *
 * Those of link_act() act on the chosen socket.
 */
#include <errno.h>

#include "tests/fuzz/session.h"
#include "wire/dns_upstream.h"
#include "worker/dns/nat64.h"
#include "worker/dns/resolver.h"
#include "worker/quota/budget.h"

enum {
    LOOKUPS_MAX = 32,
    HEADER_BYTES = 12,
};

static const char *const hosts[] = {"a.example.com", "b.example.com", "localhost",
                                    "secret.example.net"};
static const enum dns_type types[] = {DNS_TYPE_A, DNS_TYPE_AAAA, DNS_TYPE_TXT, DNS_TYPE_MX};
static struct list waits = {&waits, &waits};

static struct run {
    struct sandbox sandboxes[2];
    struct lookup lookups[LOOKUPS_MAX];
    size_t lookup_count, awaited, back, records;
    bool asked[2][COUNT_OF(hosts)];
} run;

int audit_health(void)
{
    return world.log == OUTCOME_FAILED ? -ENOSPC : 0;
}

void audit_fold(const struct audit_record *record)
{
    (void)record;
}

int audit_append(const struct audit_record *record)
{
    assert(is_canonical(record->host));
    return audit_health();
}

void audit_await(struct audit_wait *wait, void (*on_written)(struct audit_wait *wait, int error))
{
    wait->on_written = on_written;
    list_append(&waits, &wait->link);
}

void audit_cancel(struct audit_wait *wait)
{
    list_remove(&wait->link);
}

bool services_advance(void)
{
    assert(run.records > 0 || world.link_count == 0);
    if (list_empty(&waits))
        return false;
    struct audit_wait *wait = CONTAINER_OF(list_pop(&waits), struct audit_wait, link);
    run.records += !audit_health();
    wait->on_written(wait, audit_health());
    return true;
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    assert(run.awaited-- > 0 && !list_linked(&lookup->link));
    assert(answer->status == ANSWER_FOUND || answer->addresses.count == 0);
    assert(answer->ttl_s <= DNS_TTL_MAX_S);
}

static void ask(size_t number)
{
    size_t who = number % 2, host = number / 8 % COUNT_OF(hosts);
    enum dns_type type = types[number / 2 % COUNT_OF(types)];
    struct answer answer;
    if (resolver_recall(&run.sandboxes[who], hosts[host], type, &answer)) {
        assert(run.asked[who][host] || strcmp(hosts[host], "localhost") == 0);
    } else if (run.lookup_count < LOOKUPS_MAX &&
               resolver_ask(&run.lookups[run.lookup_count++], &run.sandboxes[who], hosts[host],
                            type, on_answer) == 0) {
        run.asked[who][host] = true;
        run.awaited++;
    }
}

static void reply(struct link *link, struct reader input)
{
    size_t start = link->is_datagram ? 0 : 2, end = start + HEADER_BYTES;
    const uint8_t *query = buf_data(&link->heard);
    if (buf_size(&link->heard) <= end || input.size < 3)
        return;
    end += strlen((const char *)query + end) + 5;
    size_t size = end - start + input.size - 3;
    const uint8_t header[] = {size >> 8,
                              size & 255,
                              query[start],
                              query[start + 1],
                              input.data[0],
                              input.data[1],
                              0,
                              1,
                              0,
                              input.data[2],
                              0,
                              0,
                              0,
                              0};
    link_act(link, 's', reader_make(header + 2 - start, HEADER_BYTES + start));
    link_act(link, 's', reader_make(query + start + HEADER_BYTES, end - start - HEADER_BYTES));
    link_act(link, 's', reader_make(input.data + 3, input.size - 3));
}

static void take_step(struct reader step, struct policy *policy)
{
    int letter = (int)reader_uint(&step, 1);
    size_t number = step.size ? step.data[0] : 0;
    struct link *link =
        run.back < world.link_count ? &world.links[world.link_count - 1 - run.back] : NULL;
    struct sandbox *first = &run.sandboxes[0];
    if (letter == 'q') {
        ask(number);
    } else if (letter == 'c') {
        run.awaited -= list_linked(&run.lookups[number % LOOKUPS_MAX].link);
        resolver_cancel(&run.lookups[number % LOOKUPS_MAX]);
    } else if (letter == 'o') {
        run.back = number % LINKS_MAX;
    } else if (letter == 't') {
        loop_pass_time(number * 100);
    } else if (letter == 'l') {
        first->policy = first->policy == policy ? policy_closed(policy) : policy;
        resolver_recheck(first);
    } else if (letter == 'u') {
        world.log = world.log == OUTCOME_GOOD ? OUTCOME_FAILED : OUTCOME_GOOD;
    } else if (link && letter == 'r') {
        reply(link, step);
    } else if (link && (!link->is_datagram || letter == 's' || letter == 'x')) {
        link_act(link, letter, step);
    }
    loop_settle();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct own_network own;
    static const struct resolv_conf conf = {
        .servers = {{.endpoint = {{AF_INET, {203, 0, 113, SITE_OPEN}}, 53}},
                    {.endpoint = {{AF_INET, {203, 0, 113, SITE_READ}}, 53}}},
        .server_count = 2};
    static struct policy *policy;
    if (!policy)
        nat64_set_network(&own.nat64);
    policy = policy ? policy : parse_policy("version: 1\nallow: ['dns://*.example.com']");
    world = (struct world){.now_ms = world.now_ms + 3600000, .port = 53, .hears_all = true};
    run = (struct run){.sandboxes = {{.name = "one", .policy = policy, .own = &own},
                                     {.name = "other", .policy = policy, .own = &own}}};
    resolver_configure(&conf);
    int error = ledger_open(memory_file("", 0), "");
    for (size_t i = 0; !error && i < COUNT_OF(run.sandboxes); i++)
        error = budget_open(&run.sandboxes[i], 0, NULL);
    assert(error == 0);

    for (struct reader input = reader_make(data, size); input.size;)
        take_step(take_until(&input, '~'), policy);
    loop_pass_time(4000);
    assert(run.awaited == 0);
    /* Only a CNAME may lead there. */
    for (const struct link *link = world.links; link < world.links + world.link_count; link++)
        assert(
            !memmem(buf_data(&link->heard), buf_size(&link->heard), "\6secret\7example\3net", 19) ||
            memmem(data, size, "\6", 1));

    for (size_t i = 0; i < COUNT_OF(run.sandboxes); i++) {
        assert(run.sandboxes[i].socket_count == 0);
        resolver_forget(&run.sandboxes[i]);
        budget_close(&run.sandboxes[i]);
    }
    resolver_close();
    ledger_close();
    links_free();
    assert(loop_is_empty() && list_empty(&waits));
    return 0;
}
