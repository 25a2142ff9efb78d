/*
 * A flight is the resolution of one name and type, shared by every lookup of one sandbox that wants
 * it. It logs a question, waits until the log is written, asks, and repeats that for each dangling
 * CNAME. It runs to its end even if its lookups are cancelled, so that the answer is cached and
 * cancelling is no way around the bound on flights. Only a change of policy ends it early.
 *
 * Sandboxes share no flight and no cache, or a TTL would tell one what another had looked up.
 */
#include "worker/dns/resolver.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "worker/dns/cache.h"
#include "worker/dns/names.h"
#include "worker/dns/nat64.h"
#include "worker/dns/reserved.h"
#include "worker/dns/upstream.h"
#include "worker/sandbox/descriptors.h"

#define FROM_CACHE "answered from the cache"

enum {
    FLIGHTS_PER_SANDBOX = 512,
    DEADLINE_MS = 4000,     /* clients give up after 5 s, and should hear SERVFAIL before that */
    QUESTION_OVERHEAD = 18, /* a message's bytes beyond the text of its name (RFC 1035, 4.1) */
    LOOP_TTL_S = 5,         /* so that a looping stub's own retries do not start the loop again */
};

struct flight {
    struct map_node node;
    struct cache_key key;
    struct list lookups;
    struct sandbox *sandbox;
    struct policy *policy;      /* a reference, for the strings in `record` */
    struct owner *owner;        /* likewise */
    struct audit_record record; /* of the first question */
    char host[NAME_SIZE];
    struct dns_question question; /* for the name to which the CNAMEs have led so far */
    unsigned alias_count;
    uint32_t ttl_s;
    bool for_proxy;
    bool approved;
    bool searching;      /* the question is `host` with a search domain appended */
    size_t search_index; /* of the next such domain */
    bool logged;
    struct audit_wait wait;
    struct upstream_query query;
    struct timeout deadline;
    struct nat64_wait nat64;
    struct buf held; /* the addresses that wait for that, as struct addr */
};

struct resolver {
    struct list link;
    struct map flights;
    struct cache cache;
};

static struct list resolvers = {&resolvers, &resolvers};
static bool (*reserves)(const char *host);

/* RFC 6761, section 6.3: these names are loopback, and no server is asked about them. */
static bool answer_localhost(const char *host, int family, struct answer *answer)
{
    static const struct addr loopback[] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};
    const char *dot = strrchr(host, '.');
    if (strcmp(dot ? dot + 1 : host, "localhost") != 0)
        return false;
    *answer = (struct answer){.status = ANSWER_FOUND,
                              .addresses = {&loopback[family == AF_INET6], family != 0}};
    return true;
}

/* There is no IPv6 address, so that a client makes one connection and not two. */
static bool answer_reserved(const char *host, int family, struct answer *answer)
{
    static struct addr address;
    if (!reserves || !reserves(host))
        return false;
    address = reserved_address(host);
    *answer = (struct answer){.status = ANSWER_FOUND,
                              .addresses = {&address, family == AF_INET},
                              .ttl_s = RESERVED_TTL_S,
                              .reserved = true};
    return true;
}

static void finish(struct flight *flight, const struct answer *answer)
{
    struct resolver *resolver = flight->sandbox->resolver;
    map_remove(&resolver->flights, &flight->node);
    audit_cancel(&flight->wait);
    upstream_stop(&flight->query);
    timeout_stop(&flight->deadline);
    list_remove(&flight->nat64.link);
    descriptors_give_back(flight->sandbox);
    policy_unref(flight->policy);
    owner_unref(flight->owner);

    cache_put(&resolver->cache, &flight->key, loop_now_ms(), answer);
    for (struct list *link; (link = list_pop(&flight->lookups));) {
        struct lookup *lookup = CONTAINER_OF(link, struct lookup, link);
        lookup->on_answer(lookup, answer);
    }
    buf_free(&flight->held);
    free(flight);
}

static void fail(struct flight *flight, const char *detail)
{
    struct answer answer = {.status = flight->logged ? ANSWER_FAILED : ANSWER_UNLOGGED,
                            .detail = flight->logged ? detail : NULL};
    if (flight->query.looped) {
        answer.detail = "DNS loop: the upstream resolver forwards questions back into postern; "
                        "name a server outside the sandbox with --resolver";
        answer.ttl_s = LOOP_TTL_S;
    }
    finish(flight, &answer);
}

static void on_deadline(struct timeout *timeout)
{
    fail(CONTAINER_OF(timeout, struct flight, deadline), "no upstream resolver replied in time");
}

static void log_and_ask(struct flight *flight);

/* A workload applies the search list itself. postern does so for a proxy's name that has no dot. */
static void choose_next_name(struct flight *flight)
{
    bool is_short = flight->for_proxy && !strchr(flight->host, '.');
    const char *domain = is_short ? names_search_domain(NULL, flight->search_index++) : NULL;
    flight->alias_count = 0;
    flight->searching = domain && snprintf(flight->question.host, NAME_SIZE, "%s.%s", flight->host,
                                           domain) < NAME_SIZE;
    if (!flight->searching)
        memcpy(flight->question.host, flight->host, sizeof flight->host);
}

static void on_nat64_known(struct nat64_wait *wait)
{
    struct flight *flight = CONTAINER_OF(wait, struct flight, nat64);
    struct addr_list held = {(const void *)flight->held.memory,
                             buf_size(&flight->held) / sizeof(struct addr)};
    if (flight->held.failed)
        fail(flight, "out of memory");
    else
        finish(flight,
               &(struct answer){.status = ANSWER_FOUND, .addresses = held, .ttl_s = flight->ttl_s});
}

static void on_reply(struct upstream_query *query, const struct dns_reply *reply)
{
    struct flight *flight = CONTAINER_OF(query, struct flight, query);
    if (!reply) {
        fail(flight, "no upstream resolver gave a usable reply");
        return;
    }
    flight->ttl_s = MIN(flight->ttl_s, reply->ttl_s);
    flight->alias_count += reply->alias_count;
    if (flight->alias_count > DNS_ALIASES_MAX) {
        fail(flight, "the chain of CNAMEs is too long");
    } else if (reply->kind == DNS_REPLY_ALIAS) {
        memcpy(flight->question.host, reply->target, sizeof flight->question.host);
        log_and_ask(flight);
    } else if (reply->kind == DNS_REPLY_NO_NAME && flight->searching) {
        flight->ttl_s = DNS_TTL_MAX_S;
        choose_next_name(flight);
        log_and_ask(flight);
    } else if (flight->question.type == DNS_TYPE_AAAA && reply->address_count && nat64_refresh()) {
        /* The guard cannot judge these yet. */
        buf_append(&flight->held, reply->addresses, reply->address_count * sizeof(struct addr));
        nat64_await(&flight->nat64, on_nat64_known);
    } else {
        finish(flight, &(struct answer){.status = reply->kind == DNS_REPLY_FOUND ? ANSWER_FOUND
                                                                                 : ANSWER_NO_NAME,
                                        .addresses = {reply->addresses, reply->address_count},
                                        .records = {reply->records, reply->records_size},
                                        .ttl_s = flight->ttl_s});
    }
}

static void on_logged(struct audit_wait *wait, int error)
{
    struct flight *flight = CONTAINER_OF(wait, struct flight, wait);
    struct answer answer;
    flight->logged = error == 0;
    if (!flight->logged)
        fail(flight, NULL);
    else if (answer_localhost(flight->question.host, dns_type_family(flight->question.type),
                              &answer))
        finish(flight, &answer);
    else
        upstream_start(&flight->query, &flight->question, on_reply);
}

static void log_and_ask(struct flight *flight)
{
    char detail[NAME_SIZE + 32];
    struct audit_record record = flight->record;
    if (flight->alias_count > 0) {
        snprintf(detail, sizeof detail, "following its CNAME to %s", flight->question.host);
        record.detail = detail;
    } else {
        record.host = flight->question.host;
    }
    flight->logged = false;
    if (audit_append(&record) == 0)
        audit_await(&flight->wait, on_logged);
    else
        timeout_start(&flight->deadline, 0, on_deadline);
}

/*
 * A name that the policy spells out, or postern's own question, holds no byte of the workload's and
 * costs no upload. The labels of a service are the workload's, whatever the rule for its host.
 * Where several rules cover a name, one that is spent must not take the name away from the others.
 */
static bool spend_on_question(struct sandbox *sandbox, const struct rule *rule, const char *host,
                              enum dns_type type, bool own, struct quota_denial *denial)
{
    struct quota_subject subject = {sandbox, rule, NULL};
    bool covers_host = policy_judge_lookup(sandbox->policy, host).rule == rule;
    const char *ruled = covers_host ? host : dns_question_subject(host, type);
    uint64_t size =
        own || (covers_host && rule_names_one_host(rule)) ? 0 : QUESTION_OVERHEAD + strlen(host);
    struct rule_cursor cursor = {0};
    do {
        if (quota_spend_packet(&subject, size, denial))
            return true;
    } while (denial->scope == SCOPE_RULE &&
             (subject.rule = policy_next_host_rule(sandbox->policy, ruled, &cursor)));
    return false;
}

static struct flight *start_flight(const struct cache_key *key, struct sandbox *sandbox,
                                   const struct audit_record *record, enum dns_type type,
                                   const struct lookup *lookup)
{
    struct flight *flight = calloc(1, sizeof *flight);
    if (!flight)
        return NULL;
    flight->key = *key;
    if (map_insert(&sandbox->resolver->flights, &flight->node, flight->key.bytes, key->size) < 0) {
        free(flight);
        return NULL;
    }
    list_init(&flight->lookups);
    flight->sandbox = sandbox;
    flight->policy = policy_ref(sandbox->policy);
    flight->owner = owner_ref(lookup->owner);
    snprintf(flight->host, sizeof flight->host, "%s", record->host);
    flight->for_proxy = lookup->for_proxy;
    flight->approved = lookup->approved;
    choose_next_name(flight);
    flight->question.type = type;
    flight->ttl_s = DNS_TTL_MAX_S;
    flight->record = *record;
    flight->record.host = flight->host;
    timeout_start(&flight->deadline, DEADLINE_MS, on_deadline);
    log_and_ask(flight);
    return flight;
}

static struct verdict judge(const struct sandbox *sandbox, const char *host, enum dns_type type,
                            bool for_proxy, bool approved)
{
    if (for_proxy)
        return (struct verdict){.allow = true};
    if (approved && policy_asks_about(sandbox->policy, host, 0))
        return (struct verdict){.allow = true, .reason = REASON_APPROVED};
    return names_judge_question(sandbox, host, type);
}

static struct resolver *resolver_new(const struct sandbox *sandbox)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver)
        return NULL;
    cache_init(&resolver->cache, sandbox->has_neighbours ? 512 * KIB : 4 * MIB);
    list_append(&resolvers, &resolver->link);
    return resolver;
}

int resolver_ask(struct lookup *lookup, struct sandbox *sandbox, const char *host,
                 enum dns_type type,
                 void (*on_answer)(struct lookup *lookup, const struct answer *answer))
{
    struct verdict verdict = judge(sandbox, host, type, lookup->for_proxy, lookup->approved);
    if (!verdict.allow)
        return -EACCES;
    struct audit_record record = sandbox_record(sandbox, AUDIT_DNS, verdict);
    record.host = host;
    record.type = dns_type_name(type);
    record.detail = lookup->purpose;
    owner_describe(lookup->owner, &record);

    if (!sandbox->resolver && !(sandbox->resolver = resolver_new(sandbox)))
        return -ENOMEM;
    struct cache_key key;
    cache_key_make(&key, host, type);
    struct map_node *node = map_find(&sandbox->resolver->flights, key.bytes, key.size);
    struct flight *flight = NULL;
    if (node) {
        flight = CONTAINER_OF(node, struct flight, node);
        record.detail = "merged with a question in flight";
        audit_fold(&record);
        upstream_suspect_loop(&flight->query, sandbox->own->addresses, &flight->record);
    } else {
        if (sandbox->resolver->flights.count >= FLIGHTS_PER_SANDBOX || !descriptors_take(sandbox))
            return -EBUSY;
        bool paid =
            lookup->for_proxy || spend_on_question(sandbox, verdict.rule, host, type,
                                                   lookup->purpose != NULL, &lookup->denial);
        if (!paid || !(flight = start_flight(&key, sandbox, &record, type, lookup))) {
            descriptors_give_back(sandbox);
            return paid ? -ENOMEM : -EDQUOT;
        }
    }
    lookup->on_answer = on_answer;
    list_append(&flight->lookups, &lookup->link);
    return 0;
}

int resolver_lookup(struct lookup *lookup, struct sandbox *sandbox, const char *host, int family,
                    void (*on_answer)(struct lookup *lookup, const struct answer *answer))
{
    return resolver_ask(lookup, sandbox, host, dns_family_type(family), on_answer);
}

static bool is_allowed(const struct flight *flight)
{
    const struct sandbox *sandbox = flight->sandbox;
    enum dns_type type = flight->question.type;
    bool allowed = judge(sandbox, flight->host, type, flight->for_proxy, flight->approved).allow;
    list_each (node, &flight->lookups) {
        const struct lookup *lookup = CONTAINER_OF(node, struct lookup, link);
        allowed |= judge(sandbox, flight->host, type, lookup->for_proxy, lookup->approved).allow;
    }
    return allowed;
}

void resolver_recheck(const struct sandbox *sandbox)
{
    if (!sandbox->resolver)
        return;
    map_each (node, &sandbox->resolver->flights) {
        struct flight *flight = CONTAINER_OF(node, struct flight, node);
        if (is_allowed(flight))
            continue;
        audit_cancel(&flight->wait);
        upstream_stop(&flight->query);
        timeout_start(&flight->deadline, 0, on_deadline);
    }
}

void resolver_forget(struct sandbox *sandbox)
{
    struct resolver *resolver = sandbox->resolver;
    if (!resolver)
        return;
    map_each (node, &resolver->flights)
        finish(CONTAINER_OF(node, struct flight, node), &(struct answer){.status = ANSWER_FAILED});
    map_free(&resolver->flights);
    cache_clear(&resolver->cache);
    list_remove(&resolver->link);
    free(resolver);
    sandbox->resolver = NULL;
}

void resolver_cancel(struct lookup *lookup)
{
    list_remove(&lookup->link);
}

const char *resolver_recall(const struct sandbox *sandbox, const char *host, enum dns_type type,
                            struct answer *answer)
{
    int family = dns_type_family(type);
    struct addr_list listed;
    if (answer_localhost(host, family, answer))
        return FROM_CACHE;
    /* As in the C library, a name in the file has no other address, of either family. */
    if (family && hosts_find(names_hosts(), host, family, &listed)) {
        *answer = (struct answer){.status = ANSWER_FOUND, .addresses = listed};
        return "answered from the hosts file";
    }
    if (answer_reserved(host, family, answer))
        return "answered from the reserved range";
    struct cache_key key;
    cache_key_make(&key, host, type);
    return sandbox->resolver && cache_get(&sandbox->resolver->cache, &key, loop_now_ms(), answer)
               ? FROM_CACHE
               : NULL;
}

bool resolver_cached(const struct sandbox *sandbox, const char *host, int family,
                     struct answer *answer)
{
    return resolver_recall(sandbox, host, dns_family_type(family), answer) != NULL;
}

void resolver_set_reserved(bool (*is_reserved)(const char *host))
{
    reserves = is_reserved;
}

void resolver_configure(const struct resolv_conf *conf)
{
    names_set_search(conf);
    /* Another network, such as a VPN's, may give the same names other addresses. */
    if (!upstream_set_servers(conf))
        return;
    list_each (node, &resolvers)
        cache_clear(&CONTAINER_OF(node, struct resolver, link)->cache);
    nat64_doubt();
}

void resolver_close(void)
{
    nat64_close();
    names_close();
}
