/* What can be known of a connection from its port alone, before anything is read. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

void port_set_add(struct port_set *set, uint16_t first, uint16_t last)
{
    for (unsigned port = first; port <= last;) {
        size_t whole_bytes = port % 8 ? 0 : (last + 1 - port) / 8;
        if (whole_bytes > 0)
            memset(&set->bits[port / 8], 0xff, whole_bytes);
        else
            set->bits[port / 8] |= (uint8_t)(1U << port % 8);
        port += whole_bytes ? (unsigned)whole_bytes * 8 : 1;
    }
}

bool port_set_has(const struct port_set *set, uint16_t port)
{
    return set->bits[port / 8] >> port % 8 & 1;
}

static void collect_span(struct policy *policy, const struct span *span, bool has_credentials,
                         struct buf *tcp_hosts)
{
    bool inspected = span_has_request_terms(span, PROTOCOL_TLS) ||
                     (has_credentials && span_takes_credentials(span));
    policy->inspects |= inspected;
    if (inspected || span_has_request_terms(span, PROTOCOL_HTTP))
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
    if (rule->host[0] != '*')
        buf_append(tcp_hosts, &entry, sizeof entry);
}

static void collect_names(struct policy *policy, const struct map *names, struct buf *tcp_hosts)
{
    map_each (node, names) {
        const struct target *target = CONTAINER_OF(node, struct target, node);
        for (size_t i = 0; i < target->span_count; i++)
            collect_span(policy, &target->spans[i], target->has_credentials, tcp_hosts);
    }
}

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
    struct buf list = {0};
    collect_names(policy, &policy->allow.names, &list);
    collect_names(policy, &policy->deny.names, &list);
    policy->tcp_hosts = (struct tcp_host *)(void *)list.memory;
    policy->tcp_host_count = buf_size(&list) / sizeof(struct tcp_host);
    if (policy->tcp_host_count > 0)
        qsort(policy->tcp_hosts, policy->tcp_host_count, sizeof(struct tcp_host), compare_hosts);
    return list.failed ? -ENOMEM : 0;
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
static size_t seek(const struct policy *policy, size_t low, int key)
{
    for (size_t high = policy->tcp_host_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (sort_key(&policy->tcp_hosts[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const char *policy_next_tcp_host(const struct policy *policy, uint16_t port, size_t *cursor)
{
    *cursor = seek(policy, *cursor, port);
    while (*cursor < policy->tcp_host_count) {
        const struct tcp_host *entry = &policy->tcp_hosts[(*cursor)++];
        if (port < entry->ports.first || port > entry->ports.last)
            *cursor = seek(policy, *cursor, RANGE_KEY);
        else if (policy_judge_name(policy, entry->host, port, PROTOCOL_TCP, false).allow)
            return entry->host;
    }
    return NULL;
}
