/* What can be known of a connection from its port alone, before anything is read. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

struct tcp_host {
    struct port_range ports;
    const char *host;
};

void port_set_add(struct buf *set, uint16_t first, uint16_t last)
{
    /* A long list of rules mostly has the same ports. */
    struct port_range range = {first, last};
    const uint8_t *end = buf_data(set) + buf_size(set);
    if (buf_size(set) == 0 || memcmp(end - sizeof range, &range, sizeof range) != 0)
        buf_append(set, &range, sizeof range);
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct port_range *)a)->first - ((const struct port_range *)b)->first;
}

size_t port_ranges_merge(struct port_range *ranges, size_t count)
{
    if (count == 0)
        return 0;
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    struct port_range *run = ranges;
    for (size_t i = 1; i < count; i++) {
        if (ranges[i].first > run->last + 1)
            *++run = ranges[i];
        else if (ranges[i].last > run->last)
            run->last = ranges[i].last;
    }
    return (size_t)(run - ranges) + 1;
}

int port_set_sort(struct buf *set)
{
    size_t size = sizeof(struct port_range);
    set->end = port_ranges_merge((void *)set->memory, buf_size(set) / size) * size;
    return set->failed ? -ENOMEM : 0;
}

static int compare_port(const void *key, const void *item)
{
    uint16_t port = *(const uint16_t *)key;
    const struct port_range *range = item;
    return (port > range->last) - (port < range->first);
}

bool port_set_has(const struct buf *set, uint16_t port)
{
    size_t size = sizeof(struct port_range);
    return bsearch(&port, buf_data(set), buf_size(set) / size, size, compare_port) != NULL;
}

static void collect_span(struct policy *policy, const struct span *span)
{
    policy->inspects |= span_has_request_terms(span, PROTOCOL_TLS);
    if (span_has_request_terms(span, PROTOCOL_TLS) || span_has_request_terms(span, PROTOCOL_HTTP))
        port_set_add(&policy->name_ports, span->first, span->last);
    for (unsigned i = 0; i < span->rule_count; i++) {
        if (span->rules[i]->deny || span->rules[i]->deny_ech || span->rules[i]->limits)
            port_set_add(&policy->name_ports, span->first, span->last);
    }
    const struct rule *rule = span_rule(span, PROTOCOL_TCP);
    if (!rule || rule->deny)
        return;
    port_set_add(&policy->tcp_ports, span->first, span->last);
    struct tcp_host entry = {{span->first, span->last}, rule->host};
    if (rule_names_one_host(rule))
        buf_append(&policy->tcp_hosts, &entry, sizeof entry);
}

static void collect_credential(struct policy *policy, const struct credential *credential)
{
    struct rule_walk walk = {0};
    policy->inspects = true;
    for (const struct target *target;
         (target = credential_next_target(policy, credential, &walk));) {
        for (size_t i = 0; i < target->span_count; i++) {
            if (span_takes_credentials(&target->spans[i]))
                port_set_add(&policy->name_ports, target->spans[i].first, target->spans[i].last);
        }
    }
}

/* `tcp_hosts` has the entries with a single port, sorted by it, and then those with a range. */
enum {
    RANGE_KEY = UINT16_MAX + 1
};

static int sort_key(const struct tcp_host *entry)
{
    return entry->ports.first == entry->ports.last ? entry->ports.first : RANGE_KEY;
}

static int compare_hosts(const void *left, const void *right)
{
    const struct tcp_host *a = left, *b = right;
    return sort_key(a) != sort_key(b) ? sort_key(a) - sort_key(b) : strcmp(a->host, b->host);
}

int policy_collect_ports(struct policy *policy)
{
    size_t cursor[INDEX_MAX_LAYERS] = {0};
    for (const struct target *target; (target = index_next_target(&policy->indexes, cursor));) {
        for (size_t i = 0; target->marks_ports && i < target->span_count; i++)
            collect_span(policy, &target->spans[i]);
    }
    const struct credential *credential;
    for (size_t at = 0; (credential = policy_next_credential(policy, NULL, &at));)
        collect_credential(policy, credential);

    struct buf *hosts = &policy->tcp_hosts;
    size_t size = sizeof(struct tcp_host);
    if (hosts->memory)
        qsort(hosts->memory, buf_size(hosts) / size, size, compare_hosts);
    if (hosts->failed || port_set_sort(&policy->name_ports) < 0)
        return -ENOMEM;
    return port_set_sort(&policy->tcp_ports);
}

bool policy_port_needs_name(const struct policy *policy, uint16_t port)
{
    return port_set_has(&policy->name_ports, port);
}

bool policy_port_has_tcp_rule(const struct policy *policy, uint16_t port)
{
    return port_set_has(&policy->tcp_ports, port);
}

/* The first entry, from `low` on, whose key is at least `key`. */
static size_t seek(const struct tcp_host *hosts, size_t low, size_t high, int key)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sort_key(&hosts[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const char *policy_next_tcp_host(const struct policy *policy, uint16_t port, size_t *cursor)
{
    const struct tcp_host *hosts = (const void *)buf_data(&policy->tcp_hosts);
    size_t count = buf_size(&policy->tcp_hosts) / sizeof *hosts;
    *cursor = seek(hosts, *cursor, count, port);
    while (*cursor < count) {
        const struct tcp_host *entry = &hosts[(*cursor)++];
        if (port < entry->ports.first || port > entry->ports.last)
            *cursor = seek(hosts, *cursor, count, RANGE_KEY);
        else if (policy_judge_name(policy, entry->host, port, PROTOCOL_TCP, false).allow)
            return entry->host;
    }
    return NULL;
}
