#include "policy/index.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/limits_schema.h"
#include "policy/spelling.h"

static struct target *find(const struct map *map, const void *key, size_t size)
{
    struct map_node *node = map_find(map, key, size);
    return node ? CONTAINER_OF(node, struct target, node) : NULL;
}

static int add_to(struct map *map, const void *key, size_t size, struct rule *rule)
{
    struct target *target = find(map, key, size);
    if (target) {
        target->last_rule->next_of_target = rule;
        target->last_rule = rule;
        return 0;
    }
    target = calloc(1, sizeof *target);
    if (!target)
        return -ENOMEM;
    target->rules = target->last_rule = rule;
    int result = map_insert(map, &target->node, key, size);
    if (result < 0)
        free(target);
    return result;
}

int index_add(struct index *index, struct rule *rule)
{
    if (rule->host) {
        const char *key = rule->host + (rule->host[0] == '*');
        return add_to(&index->names, key, strlen(key), rule);
    }
    index->lengths[rule->cidr.addr.family == AF_INET6][rule->cidr.bits] = true;
    return add_to(&index->ranges, &rule->cidr, sizeof rule->cidr, rule);
}

static int compare_edges(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int cut_spans(struct target *target)
{
    struct buf list = {0};
    for (const struct rule *rule = target->rules; rule; rule = rule->next_of_target) {
        for (size_t i = 0; i < rule->port_count; i++) {
            int pair[] = {rule->ports[i].first, rule->ports[i].last + 1};
            buf_append(&list, pair, sizeof pair);
        }
    }
    int *edges = (int *)(void *)list.memory;
    size_t count = buf_size(&list) / sizeof *edges;
    if (edges && !list.failed && count > 1)
        target->spans = calloc(count - 1, sizeof *target->spans);
    if (edges && target->spans) {
        qsort(edges, count, sizeof *edges, compare_edges);
        for (size_t i = 1; i < count; i++) {
            if (edges[i] != edges[i - 1])
                target->spans[target->span_count++] = (struct span){
                    .first = (uint16_t)edges[i - 1], .last = (uint16_t)(edges[i] - 1)};
        }
    }
    buf_free(&list);
    return target->spans ? 0 : -ENOMEM;
}

/* The position of the first span that does not end before `port`. */
static size_t span_position(const struct target *target, uint16_t port)
{
    size_t low = 0, high = target->span_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (target->spans[middle].last < port)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool includes(const struct rule_file *file, const struct rule *rule)
{
    return file && rule->file->number > file->number && rule->file->number <= file->last_included;
}

/* Denials add up. For an address, TCP and UDP are replaced each on its own. */
static bool is_replaced(const struct span *span, const struct rule *rule)
{
    if (rule->deny)
        return false;
    if (rule->host)
        return includes(span->claimant, rule);
    for (unsigned i = 0; i < span->rule_count; i++) {
        if (span->rules[i]->protocols == rule->protocols && includes(span->rules[i]->file, rule))
            return true;
    }
    return false;
}

/* Whether `narrow` is worth putting before `wide`. A tcp rule would let its requests pass unread.
 */
static bool refines(const struct rule *narrow, const struct rule *wide)
{
    if ((wide->protocols & PROTOCOL_BIT(PROTOCOL_TCP)) ||
        request_terms_cover(&narrow->requests, &wide->requests))
        return false;
    return request_terms_refine(&narrow->requests, &wide->requests) ||
           !rule_same_limits(narrow, wide);
}

/* Two rules that share a port and a protocol must be the same, or each have a use. */
static int check_pair(const struct rule *earlier, const struct rule *rule, uint16_t port,
                      struct buf *error)
{
    if (!same_digest(earlier->terms, rule->terms))
        return refuse(
            error,
            "%s: this rule and %s both cover %s port %u, with different `addresses` "
            "or `ech`, which makes one of them pointless: keep one, or give both the same",
            rule->source, earlier->source, rule->host, port);
    const struct request_terms *first = &earlier->requests, *second = &rule->requests;
    char range[CIDR_TEXT_SIZE];
    if (same_digest(first->digest, second->digest) && !rule_same_limits(earlier, rule))
        return refuse(error,
                      "%s: this rule and %s both cover %s port %u, with different `limits`, which "
                      "makes one of them pointless: keep one",
                      rule->source, earlier->source, rule_target(rule, range), port);
    if (same_digest(first->digest, second->digest))
        return 0;
    if (request_terms_cover(first, second))
        return refuse(error,
                      "%s: this rule is pointless, since %s comes first and matches all its "
                      "requests to %s port %u: %s",
                      rule->source, earlier->source, rule->host, port,
                      refines(rule, earlier) ? "put this one first" : "keep one");
    if (request_terms_cover(second, first) && !refines(earlier, rule))
        return refuse(error,
                      "%s: this rule makes %s pointless, since it allows all its requests to %s "
                      "port %u, and more: keep one",
                      rule->source, earlier->source, rule->host, port);
    return 0;
}

/* What the rule adds to the cost of judging a request. */
static size_t weight(const struct rule *rule)
{
    if (!rule->requests.digest)
        return 0;
    return rule->requests.path_count > 0 ? rule->requests.path_count : 1;
}

/* Wide ranges over many narrow ones take quadratic time to place, which `budget` cuts short. */
static int spend(size_t *budget, size_t cost, const struct rule *rule, struct buf *error)
{
    if (*budget <= cost)
        return refuse(error, "%s: too many port ranges%s overlap: merge them", rule->source,
                      weight(rule) > 0 ? " and paths" : "");
    *budget -= cost;
    return 0;
}

static int span_add(struct span *span, struct rule *rule, size_t *budget, struct buf *error)
{
    if (is_replaced(span, rule))
        return 0;
    span->claimant = rule->file;

    unsigned unmatched = rule->protocols;
    size_t total = weight(rule);
    for (unsigned i = 0; i < span->rule_count; i++) {
        const struct rule *earlier = span->rules[i];
        if (!(earlier->protocols & rule->protocols))
            continue;
        int result = spend(budget, weight(earlier) * weight(rule), rule, error);
        if (result == 0)
            result = check_pair(earlier, rule, span->first, error);
        if (result < 0)
            return result;
        if (same_digest(earlier->requests.digest, rule->requests.digest))
            unmatched &= ~earlier->protocols;
        total += weight(earlier);
    }
    if (!unmatched)
        return 0;
    if (total > SPAN_MAX_PATHS)
        return refuse(error, "%s: %s port %u has more than %d paths: merge them with * or **",
                      rule->source, rule->host, span->first, SPAN_MAX_PATHS);

    const struct rule **rules = reallocarray(span->rules, span->rule_count + 1, sizeof(void *));
    if (!rules)
        return -ENOMEM;
    rules[span->rule_count++] = rule;
    span->rules = rules;
    rule->in_force = true;
    return 0;
}

static int place_rule(struct target *target, struct rule *rule, size_t *budget, struct buf *error)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        for (size_t at = span_position(target, rule->ports[i].first);
             at < target->span_count && target->spans[at].first <= rule->ports[i].last; at++) {
            int result = spend(budget, 1, rule, error);
            if (result == 0)
                result = span_add(&target->spans[at], rule, budget, error);
            if (result < 0)
                return result;
        }
    }
    return 0;
}

static int build_targets(struct map *map, size_t *budget, struct buf *error)
{
    map_each (node, map) {
        struct target *target = CONTAINER_OF(node, struct target, node);
        int result = cut_spans(target);
        for (struct rule *rule = target->rules; rule && result == 0; rule = rule->next_of_target)
            result = place_rule(target, rule, budget, error);
        if (result < 0)
            return result;
    }
    return 0;
}

int index_build(struct index *index, struct buf *error)
{
    size_t budget = INDEX_MAX_OVERLAPS;
    int result = build_targets(&index->names, &budget, error);
    return result < 0 ? result : build_targets(&index->ranges, &budget, error);
}

static void free_targets(struct map *map)
{
    map_each (node, map) {
        struct target *target = CONTAINER_OF(node, struct target, node);
        for (size_t i = 0; i < target->span_count; i++)
            free(target->spans[i].rules);
        free(target->spans);
        free(target);
    }
    map_free(map);
}

void index_free(struct index *index)
{
    free_targets(&index->names);
    free_targets(&index->ranges);
}

struct target *index_find_name(const struct index *index, const char *pattern)
{
    const char *key = pattern + (pattern[0] == '*');
    return find(&index->names, key, strlen(key));
}

struct target *index_next_name(const struct index *index, const char *host, size_t *cursor)
{
    for (size_t size = strlen(host); *cursor <= size;) {
        size_t at = (*cursor)++;
        if (at > 0 && at < size && host[at] != '.')
            continue;
        struct target *target = find(&index->names, host + at, size - at);
        if (target)
            return target;
    }
    return NULL;
}

const struct target *index_next_range(const struct index *index, const struct addr *address,
                                      size_t *cursor)
{
    for (size_t width = addr_size(address) * 8; *cursor <= width;) {
        size_t bits = width - (*cursor)++;
        if (!index->lengths[address->family == AF_INET6][bits])
            continue;
        struct cidr key = cidr_make(address, (unsigned)bits);
        const struct target *target = find(&index->ranges, &key, sizeof key);
        if (target)
            return target;
    }
    return NULL;
}

const struct span *target_span(const struct target *target, uint16_t port)
{
    if (!target)
        return NULL;
    size_t at = span_position(target, port);
    return at < target->span_count && target->spans[at].first <= port ? &target->spans[at] : NULL;
}

const struct rule *span_next_rule(const struct span *span, enum protocol protocol, unsigned *cursor)
{
    while (span && *cursor < span->rule_count) {
        const struct rule *rule = span->rules[(*cursor)++];
        if (rule->protocols & PROTOCOL_BIT(protocol))
            return rule;
    }
    return NULL;
}

const struct rule *span_rule(const struct span *span, enum protocol protocol)
{
    unsigned cursor = 0;
    return span_next_rule(span, protocol, &cursor);
}

/* A first rule without them would have made all others pointless. */
bool span_has_request_terms(const struct span *span, enum protocol protocol)
{
    const struct rule *rule = span_rule(span, protocol);
    return rule && rule->requests.digest;
}

bool span_takes_credentials(const struct span *span)
{
    return span_rule(span, PROTOCOL_TLS) && !span_rule(span, PROTOCOL_TCP);
}
