/*
 * Finds the patterns that match a name, most specific first (policy/wildcard.h).
 *
 * Each step is a hash look-up of a key made from the name, so the cost depends on the name and not
 * on the number of rules. The index has the stems of the patterns with an inner `*`: for
 * "a.b*c.example.com", the tail "c.example.com" and the label with its tail, "b*c.example.com".
 * Whole keys are tried only where both are found.
 */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/index.h"
#include "policy/wildcard.h"

static int add_stem(struct map *stems, struct map_node *node, const char *stem)
{
    size_t size = strlen(stem);
    return map_find(stems, stem, size) ? 0 : map_insert(stems, node, stem, size);
}

int index_add_stems(struct index *index, struct target *target)
{
    const char *host = target->rule->host, *star = host ? wildcard_inner(host) : NULL;
    if (!star)
        return 0;
    target->stems = calloc(2, sizeof *target->stems);
    if (!target->stems)
        return -ENOMEM;
    struct map *stems = &index->stems[target->rule->deny];
    const char *label = host + wildcard_label_start(host, (size_t)(star - host));
    int result = add_stem(stems, &target->stems[0], star + 1);
    return result < 0 ? result : add_stem(stems, &target->stems[1], label);
}

struct search {
    const struct index_stack *stack;
    enum side side;
    const char *host;
    size_t size;
    size_t skip; /* matches that earlier calls gave */
    const struct target *found;
};

static bool has_stem(const struct search *search, const char *stem, size_t size)
{
    for (size_t i = 0; i < search->stack->count; i++) {
        if (map_find(&search->stack->layers[i]->stems[search->side], stem, size))
            return true;
    }
    return false;
}

/* This and the next return whether the search is over. */
static bool try_key(struct search *search, const char *key, size_t size)
{
    const struct target *target = index_named(search->stack, search->side, key, size);
    if (target && search->skip-- == 0)
        search->found = target;
    return search->found != NULL;
}

/* Tries the patterns with an inner `*` whose tail is the host from `tail` on. */
static bool try_inner(struct search *search, size_t tail)
{
    const char *host = search->host;
    size_t tail_size = search->size - tail;
    if (!has_stem(search, host + tail, tail_size))
        return false;
    size_t label = wildcard_label_start(host, tail);
    for (size_t star = tail + 1; star-- > label;) {
        char key[PATTERN_SIZE];
        size_t size = star + 1 + tail_size;
        memcpy(key, host, star);
        key[star] = '*';
        memcpy(key + star + 1, host + tail, tail_size);
        if (!has_stem(search, key + label, size - label))
            continue;
        /* The whole key, and then each that a leading `*` would complete. */
        for (size_t start = 0; start == 0 || start < label; start++) {
            if ((start == 0 || key[start] == '.') && try_key(search, key + start, size - start))
                return true;
        }
    }
    return false;
}

const struct target *index_next_name(const struct index_stack *stack, enum side side,
                                     const char *host, size_t *cursor)
{
    struct search search = {stack, side, host, strlen(host), (*cursor)++, NULL};
    assert(search.size < PATTERN_SIZE);
    bool has_inner = false;
    for (size_t i = 0; i < stack->count; i++)
        has_inner |= stack->layers[i]->stems[side].count > 0;

    if (search.size > 0 && try_key(&search, host, search.size))
        return search.found;
    for (size_t tail = 0; tail <= search.size; tail++) {
        bool follows_label = host[tail] == '.' || tail == search.size;
        if ((has_inner && try_inner(&search, tail)) ||
            (follows_label && try_key(&search, host + tail, search.size - tail)))
            break;
    }
    return search.found;
}

const struct target *index_allowed_name(const struct index_stack *stack, const char *host)
{
    return index_next_name(stack, SIDE_ALLOW, host, &(size_t){0});
}
