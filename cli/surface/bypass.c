#include "cli/surface/bypass.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/common/json.h"
#include "policy/localhost.h"
#include "policy/sibling.h"

enum {
    PORT_HTTPS = 443,
    MAX_LISTED = 4,
};

enum way_kind {
    WAY_STREAM,
    WAY_QUIC,
    WAY_OPT_OUT,
};

static const char *const details[] = {
    [WAY_STREAM] = "what names no host, such as SSH, reaches it at an address of this rule",
    [WAY_QUIC] = "HTTP/3 reaches it unread at an address of this rule",
    [WAY_OPT_OUT] =
        "a request can name it on a shared server, since this rule has `inspect: false`",
};

struct way {
    enum way_kind kind;
    const struct rule *rule; /* NULL for observe mode */
    struct port_range ports;
};

static const struct port_range *ranges_of(const struct buf *ports, size_t *count)
{
    *count = buf_size(ports) / sizeof(struct port_range);
    return (const void *)buf_data(ports);
}

static bool overlaps(const struct buf *ports, struct port_range other)
{
    size_t count;
    const struct port_range *ranges = ranges_of(ports, &count);
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].first <= other.last && other.first <= ranges[i].last)
            return true;
    }
    return false;
}

static const struct port_range https = {PORT_HTTPS, PORT_HTTPS};

static void add_way(struct bypasses *all, enum way_kind kind, const struct rule *rule,
                    struct port_range ports)
{
    struct way way = {kind, rule, ports};
    buf_append(&all->ways, &way, sizeof way);
    if (kind == WAY_STREAM)
        buf_append(&all->stream_ports, &ports, sizeof ports);
}

static bool stays_local(const struct rule *rule)
{
    return rule->address_count == 0 && rule_names_loopback(rule);
}

static int on_reach(const struct reach *reach, void *context)
{
    struct bypasses *all = context;
    const struct rule *rule = reach->rule;
    if (rule->deny || stays_local(rule))
        return 0;
    size_t count;
    const struct port_range *ports = ranges_of(&reach->ports, &count);
    for (size_t i = 0; (reach->protocols & PROTOCOL_BIT(PROTOCOL_TCP)) && i < count; i++)
        add_way(all, WAY_STREAM, rule, ports[i]);
    if ((reach->protocols & PROTOCOL_BIT(PROTOCOL_UDP)) && overlaps(&reach->ports, https))
        add_way(all, WAY_QUIC, rule, https);
    if (!(reach->protocols & PROTOCOL_BIT(PROTOCOL_TLS)) || reach->inspected)
        return 0;
    if (rule_opts_out(rule))
        add_way(all, WAY_OPT_OUT, rule, https);
    bool is_front = rule->host && !(rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP));
    if (is_front && !json_object_get(all->fronts, sibling_domain(rule->host)))
        return json_object_set_new(all->fronts, sibling_domain(rule->host),
                                   json_string(rule->source));
    return 0;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct port_range *a = left, *b = right;
    return a->first - b->first;
}

void bypasses_collect(struct bypasses *all, const struct policy *policy)
{
    *all = (struct bypasses){.fronts = json_object()};
    if (policy_mode(policy) == POLICY_OBSERVE)
        add_way(all, WAY_STREAM, NULL, (struct port_range){1, UINT16_MAX});
    all->failed = policy_each_reach(policy, on_reach, all) < 0 || all->ways.failed ||
                  all->stream_ports.failed;
    size_t count = buf_size(&all->stream_ports) / sizeof(struct port_range);
    if (count > 0)
        qsort(all->stream_ports.memory, count, sizeof(struct port_range), compare_ranges);
}

void bypasses_free(struct bypasses *all)
{
    buf_free(&all->ways);
    buf_free(&all->stream_ports);
    json_decref(all->fronts);
}

static bool is_denied_name(const struct rule *rule)
{
    return rule->deny && rule->host && !localhost_covers(rule->host);
}

static bool leads_round(const struct way *way, const struct rule *rule, const struct buf *ports,
                        const struct addr *address)
{
    if (address && way->rule && !way->rule->host && !cidr_contains(&way->rule->cidr, address))
        return false;
    if (rule->deny)
        return way->kind != WAY_OPT_OUT && overlaps(ports, way->ports);
    /* A server may answer a request for its bare address with the restricted site. */
    return way->kind != WAY_STREAM ||
           (way->rule && !way->rule->host && overlaps(ports, way->ports));
}

static void list_way(struct bypasses *all, json_t *list, const char *source, const char *detail)
{
    const json_t *last = json_array_get(list, json_array_size(list) - 1);
    if (strcmp(field_text(last, "rule"), source) != 0)
        all->failed |= json_array_append_new(
                           list, json_pack("{s:s, s:s}", "rule", source, "detail", detail)) < 0;
}

static const char *find_front(const struct bypasses *all, const char *host)
{
    for (const char *key = host;; key += strcspn(key, "."), key += *key == '.') {
        const char *source = json_string_value(json_object_get(all->fronts, key));
        if (source || !key[0])
            return source;
    }
}

json_t *bypasses_find(struct bypasses *all, const struct rule *rule, const struct buf *ports,
                      const struct addr *address)
{
    json_t *list = json_array();
    if (!is_denied_name(rule) && !rule_restricts(rule))
        return list;
    const char *front = rule->deny ? find_front(all, rule->host) : NULL;
    if (front && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TLS)) && overlaps(ports, https))
        list_way(all, list, front,
                 "a request can name it inside this rule's TLS, unless that has `inspect: true`");
    const struct way *ways = (const void *)buf_data(&all->ways);
    size_t count = buf_size(&all->ways) / sizeof *ways;
    for (size_t i = 0; i < count && json_array_size(list) < MAX_LISTED; i++) {
        if (leads_round(&ways[i], rule, ports, address))
            list_way(all, list, ways[i].rule ? ways[i].rule->source : "mode: observe",
                     details[ways[i].kind]);
    }
    return list;
}

/* Ranges come in order, and one that adjoins the last becomes part of it. */
static void append_range(struct buf *ports, unsigned first, unsigned last)
{
    struct port_range range = {(uint16_t)first, (uint16_t)last};
    struct port_range *end = buf_size(ports) ? (void *)(ports->memory + ports->end) : NULL;
    if (first > last)
        return;
    if (end && end[-1].last + 1U == first)
        end[-1].last = range.last;
    else
        buf_append(ports, &range, sizeof range);
}

void bypasses_split(const struct bypasses *all, const struct reach *denial, struct buf *closed,
                    struct buf *open)
{
    size_t count, stream_count;
    const struct port_range *ports = ranges_of(&denial->ports, &count);
    const struct port_range *streams = ranges_of(&all->stream_ports, &stream_count);
    if (!is_denied_name(denial->rule) || !(denial->protocols & PROTOCOL_BIT(PROTOCOL_TCP)))
        stream_count = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned next = ports[i].first;
        for (size_t at = 0; at < stream_count; at++) {
            unsigned first = MAX(next, streams[at].first);
            unsigned last = MIN(ports[i].last, streams[at].last);
            if (first > last)
                continue;
            append_range(closed, next, first - 1);
            append_range(open, first, last);
            next = last + 1;
        }
        append_range(closed, next, ports[i].last);
    }
}
