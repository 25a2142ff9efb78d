#include "policy/index.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/sibling.h"
#include "policy/wildcard.h"

/* How a target is looked up. */
struct key {
    enum side side;
    bool is_range;
    const void *bytes;
    size_t size;
};

static struct key key_of(const struct rule *rule)
{
    if (!rule->host)
        return (struct key){rule->deny, true, &rule->cidr, sizeof rule->cidr};
    const char *name = wildcard_key(rule->host);
    return (struct key){rule->deny, false, name, strlen(name)};
}

static struct target *find(const struct index *index, struct key key)
{
    const struct map *maps = key.is_range ? index->ranges : index->names;
    struct map_node *node = map_find(&maps[key.side], key.bytes, key.size);
    return node ? CONTAINER_OF(node, struct target, node) : NULL;
}

static const struct target *find_topmost(const struct index_stack *stack, struct key key)
{
    const struct target *target = NULL;
    for (size_t i = stack->count; !target && i > 0; i--)
        target = find(stack->layers[i - 1], key);
    return target;
}

struct target *index_find(const struct index *index, const struct rule *rule)
{
    return find(index, key_of(rule));
}

bool index_intersects(const struct index *index, const struct index *other)
{
    for (size_t i = 0; i < index->count; i++) {
        if (index_find(other, index->sorted[i]->rule))
            return true;
    }
    return false;
}

int index_claim(struct index *index, const struct rule *rule)
{
    struct key key = key_of(rule);
    if (find(index, key))
        return 0;
    struct target **sorted = grow(index->sorted, index->count, sizeof(void *));
    if (!sorted)
        return -ENOMEM;
    index->sorted = sorted;
    struct target *target = calloc(1, sizeof *target);
    if (!target)
        return -ENOMEM;
    target->rule = rule;
    sorted[index->count++] = target;
    struct map *maps = key.is_range ? index->ranges : index->names;
    int result = map_insert(&maps[key.side], &target->node, key.bytes, key.size);
    return result < 0 ? result : index_add_stems(index, target);
}

int index_add(struct index *index, const struct rule *rule, struct policy_place place)
{
    struct target *target = index_find(index, rule);
    if (!target)
        return 0;
    struct target_entry *entries = grow(target->entries, target->entry_count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    entries[target->entry_count++] = (struct target_entry){rule, place};
    target->entries = entries;
    target->marks_ports |=
        rule->host && (rule->deny || rule->deny_ech || rule->limits || rule->requests.digest ||
                       rule->widened || (rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP)));
    return 0;
}

static int compare_edges(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int cut_spans(struct target *target)
{
    struct buf list = {0};
    for (unsigned at = 0; at < target->entry_count; at++) {
        const struct rule *rule = target->entries[at].rule;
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

/* Whether `narrow` has a use before `wide`. Not before a tcp rule, which lets it pass unread. */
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
    if (!same_text(earlier->terms, rule->terms))
        return refuse(
            error,
            "%s: this rule and %s both cover %s port %u, with different `addresses` "
            "or `ech`, which makes one of them pointless: keep one, or give both the same",
            rule->source, earlier->source, rule->host, port);
    const struct request_terms *first = &earlier->requests, *second = &rule->requests;
    char range[CIDR_TEXT_SIZE];
    if (same_text(first->digest, second->digest) && !rule_same_limits(earlier, rule))
        return refuse(error,
                      "%s: this rule and %s both cover %s port %u, with different `limits`, which "
                      "makes one of them pointless: keep one",
                      rule->source, earlier->source, rule_target(rule, range), port);
    if (same_text(first->digest, second->digest))
        return 0;
    if (request_terms_cover(first, second))
        return refuse(error,
                      "%s: this rule is pointless, since %s comes first and matches all its "
                      "requests to %s port %u: %s",
                      rule->source, earlier->source, rule->host, port,
                      refines(rule, earlier) ? "put this one first" : "keep one");
    if (request_terms_shadow(first, second))
        return refuse(error,
                      "%s: `%s` is pointless, since %s comes first and allows any POST there: put "
                      "this one first",
                      rule->source, body_kind_name(second->body_kind), earlier->source);
    if (request_terms_cover(second, first) && !refines(earlier, rule))
        return refuse(error,
                      "%s: this rule makes %s pointless, since it allows all its requests to %s "
                      "port %u, and more: keep one",
                      rule->source, earlier->source, rule->host, port);
    return 0;
}

/* What the rule adds to the cost of judging a request. */
static size_t path_cost(const struct rule *rule)
{
    if (!rule->requests.digest)
        return 0;
    return rule->requests.path_count > 0 ? rule->requests.path_count : 1;
}

/* Wide ranges over many narrow ones take quadratic time to place, which `budget` cuts short. */
static int spend(int64_t *budget, size_t cost, const struct rule *rule, struct buf *error)
{
    if (*budget <= (int64_t)cost)
        return refuse(error, "%s: too many port ranges%s overlap: merge them", rule->source,
                      path_cost(rule) > 0 ? " and paths" : "");
    *budget -= (int64_t)cost;
    return 0;
}

/*
 * A file's allow rules replace those of its includes, while denials add up. TCP and UDP are
 * replaced each on its own. An address rule that only repeats another replaces nothing.
 */
static int span_add(struct span *span, struct target_entry entry, int64_t *budget,
                    struct buf *error)
{
    const struct rule *rule = entry.rule;
    struct policy_place *replacing = &span->replacing[!(rule->protocols & PROTOCOLS_STREAM)];
    bool is_included = entry.place.number == POLICY_PLACE_PROFILE
                           ? replacing->last_included > 0
                           : entry.place.number <= replacing->last_included;
    if (!rule->deny && entry.place.number > replacing->number && is_included)
        return 0;
    if (rule->host)
        *replacing = entry.place;

    unsigned unmatched = rule->protocols;
    size_t total = path_cost(rule);
    for (unsigned i = 0; i < span->rule_count; i++) {
        const struct rule *earlier = span->rules[i];
        if (!(earlier->protocols & rule->protocols))
            continue;
        int result = spend(budget, path_cost(earlier) * path_cost(rule), rule, error);
        if (result == 0)
            result = check_pair(earlier, rule, span->first, error);
        if (result < 0)
            return result;
        if (same_text(earlier->requests.digest, rule->requests.digest))
            unmatched &= ~earlier->protocols;
        total += path_cost(earlier);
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
    *replacing = entry.place;
    return 0;
}

static bool span_has(const struct span *span, const struct rule *rule, bool or_equal)
{
    for (unsigned i = 0; i < span->rule_count; i++) {
        if (span->rules[i] == rule || (or_equal && rule_equal(span->rules[i], rule)))
            return true;
    }
    return false;
}

static bool target_holds(const struct target *target, const struct rule *rule, bool or_equal)
{
    for (size_t i = 0; target && i < rule->port_count; i++) {
        for (size_t at = span_position(target, rule->ports[i].first);
             at < target->span_count && target->spans[at].first <= rule->ports[i].last; at++) {
            if (span_has(&target->spans[at], rule, or_equal))
                return true;
        }
    }
    return false;
}

static int place_rule(struct target *target, struct target_entry entry, int64_t *budget,
                      struct buf *error)
{
    const struct rule *rule = entry.rule;
    for (size_t i = 0; i < rule->port_count; i++) {
        for (size_t at = span_position(target, rule->ports[i].first);
             at < target->span_count && target->spans[at].first <= rule->ports[i].last; at++) {
            int result = spend(budget, 1, rule, error);
            if (result == 0)
                result = span_add(&target->spans[at], entry, budget, error);
            if (result < 0)
                return result;
        }
    }
    if (!target->restriction && rule_restricts(rule) && target_holds(target, rule, false))
        target->restriction = rule;
    return 0;
}

static int build_target(struct target *target, int64_t *budget, struct buf *error)
{
    int64_t before = *budget;
    int result = cut_spans(target);
    for (unsigned i = 0; result == 0 && i < target->entry_count; i++)
        result = place_rule(target, target->entries[i], budget, error);
    target->overlaps = (unsigned)(before - *budget);
    return result < 0 ? result : target_describe(target);
}

/* What the layers leave of INDEX_MAX_OVERLAPS. The targets that `top` hides, if any, cost nothing.
 */
static int64_t overlaps_left(const struct index_stack *stack, const struct index *top,
                             enum side side)
{
    int64_t left = INDEX_MAX_OVERLAPS;
    for (size_t layer = 0; layer < stack->count; layer++) {
        left -= stack->layers[layer]->overlaps[side];
        for (size_t i = 0; top && i < top->count; i++) {
            const struct rule *rule = top->sorted[i]->rule;
            const struct target *hidden = index_find(stack->layers[layer], rule);
            left += hidden && rule->deny == side ? hidden->overlaps : 0;
        }
    }
    return left;
}

/* The space after the key sorts before any character of a longer key. */
static int compare_targets(const struct target *a, const struct target *b)
{
    return strncmp(a->line, b->line, a->key_size + 1);
}

static int compare_sorted(const void *a, const void *b)
{
    return compare_targets(*(struct target *const *)a, *(struct target *const *)b);
}

int index_build(struct index *index, const struct index_stack *below, struct buf *error)
{
    int64_t budgets[] = {overlaps_left(below, index, SIDE_ALLOW),
                         overlaps_left(below, index, SIDE_DENY)};
    for (size_t i = 0; i < index->count; i++) {
        struct target *target = index->sorted[i];
        enum side side = target->rule->deny;
        int result = build_target(target, &budgets[side], error);
        if (result < 0)
            return result;
        index->overlaps[side] += target->overlaps;
    }
    if (index->count > 0)
        qsort(index->sorted, index->count, sizeof(void *), compare_sorted);
    return 0;
}

void index_free(struct index *index)
{
    for (size_t at = 0; at < index->count; at++) {
        struct target *target = index->sorted[at];
        for (size_t i = 0; i < target->span_count; i++)
            free(target->spans[i].rules);
        free(target->spans);
        free(target->entries);
        free(target->line);
        free(target->stems);
        free(target);
    }
    free(index->sorted);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        map_free(&index->names[side]);
        map_free(&index->stems[side]);
        map_free(&index->ranges[side]);
    }
}

bool index_stack_push(struct index_stack *stack, const struct index *index)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        if (overlaps_left(stack, NULL, side) <= index->overlaps[side])
            return false;
    }
    stack->layers[stack->count++] = index;
    return true;
}

void index_stack_note(struct index_stack *stack, const struct rule *rule)
{
    if (!rule->host)
        stack->lengths[rule->deny][rule->cidr.addr.family == AF_INET6][rule->cidr.bits] = true;
}

bool index_stack_has(const struct index_stack *stack, const struct index *index)
{
    for (size_t i = 0; i < stack->count; i++) {
        if (stack->layers[i] == index)
            return true;
    }
    return false;
}

bool index_stack_has_other(const struct index_stack *stack, const struct index *index,
                           const struct rule *rule)
{
    for (size_t i = 0; i < stack->count; i++) {
        if (stack->layers[i] != index && index_find(stack->layers[i], rule))
            return true;
    }
    return false;
}

const struct target *index_target(const struct index_stack *stack, const struct rule *rule)
{
    return find_topmost(stack, key_of(rule));
}

bool index_holds(const struct index_stack *stack, const struct rule *rule)
{
    return target_holds(index_target(stack, rule), rule, false);
}

bool index_holds_equal(const struct index_stack *stack, const struct rule *rule)
{
    return target_holds(index_target(stack, rule), rule, true);
}

const struct target *index_named(const struct index_stack *stack, enum side side, const char *key,
                                 size_t size)
{
    return find_topmost(stack, (struct key){side, false, key, size});
}

const struct target *index_next_range(const struct index_stack *stack, enum side side,
                                      const struct addr *address, size_t *cursor)
{
    for (size_t width = addr_size(address) * 8; *cursor <= width;) {
        size_t bits = width - (*cursor)++;
        if (!stack->lengths[side][address->family == AF_INET6][bits])
            continue;
        struct cidr range = cidr_make(address, (unsigned)bits);
        const struct target *target =
            find_topmost(stack, (struct key){side, true, &range, sizeof range});
        if (target)
            return target;
    }
    return NULL;
}

const struct target *index_next_target(const struct index_stack *stack,
                                       size_t cursor[INDEX_MAX_LAYERS])
{
    const struct target *first = NULL;
    size_t first_layer = 0;
    for (size_t i = 0; i < stack->count; i++) {
        if (cursor[i] == stack->layers[i]->count)
            continue;
        const struct target *target = stack->layers[i]->sorted[cursor[i]];
        int order = first ? compare_targets(target, first) : -1;
        if (order == 0)
            cursor[first_layer]++; /* hidden */
        if (order <= 0) {
            first = target;
            first_layer = i;
        }
    }
    cursor[first_layer] += first != NULL;
    return first;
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

/* The first rule tells: one without request terms would have made the others pointless. */
bool span_has_request_terms(const struct span *span, enum protocol protocol)
{
    const struct rule *rule = span_rule(span, protocol);
    return rule && rule->requests.digest;
}

bool span_takes_credentials(const struct span *span)
{
    return span_rule(span, PROTOCOL_TLS) && !span_rule(span, PROTOCOL_TCP);
}
