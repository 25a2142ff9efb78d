/*
 * Rules arranged for look-up. Private to policy/.
 *
 * A target is one host pattern or one address range, allowed or denied. Its ports are cut into
 * spans at every point where one of its rules starts or ends, so that the same rules hold
 * throughout a span. A question is then a hash look-up for each label or prefix length, in each
 * layer of the stack, and a binary search.
 */
#pragma once

#include "base/map.h"
#include "policy/file.h"
#include "policy/rule.h"

enum {
    INDEX_MAX_OVERLAPS = 10000000, /* for each side */
    INDEX_MAX_SHARED = 8,
    INDEX_MAX_LAYERS = INDEX_MAX_SHARED + 2, /* with a policy's own, and its grants' */
};

/* The values are those of a rule's `deny`. */
enum side {
    SIDE_ALLOW,
    SIDE_DENY,
    SIDE_COUNT,
};

struct span {
    uint16_t first, last;
    unsigned rule_count;
    const struct rule **rules; /* the first that matches decides; none in a gap between rules */
    struct policy_place replacing[2]; /* for TCP, and not: the file whose includes are replaced */
};

struct target_entry {
    const struct rule *rule;
    struct policy_place place;
};

struct target {
    struct map_node node;
    struct map_node *stems;       /* two, if its pattern has an inner `*` */
    const struct rule *rule;      /* any one of its rules, for its pattern or range and its side */
    struct target_entry *entries; /* all its rules, in order of precedence, even replaced ones */
    struct span *spans;           /* sorted, with no port missing between the first and the last */
    unsigned entry_count, span_count;
    unsigned overlaps; /* its share of INDEX_MAX_OVERLAPS */
    bool marks_ports;  /* a name with a rule that is more than plain TLS or HTTP; see ports.c */
    const struct rule *restriction; /* the first of its rules in force that restricts requests */

    /* What the policy's hash is taken over. The first `key_size` bytes say which target it is. */
    char *line;
    unsigned line_size, key_size;
};

/* A zeroed index is empty. It owns its targets, and not their rules. */
struct index {
    struct map names[SIDE_COUNT];  /* by wildcard_key() */
    struct map stems[SIDE_COUNT];  /* see index_names.c */
    struct map ranges[SIDE_COUNT]; /* by struct cidr */
    struct target **sorted;        /* by their lines */
    size_t count;
    int64_t overlaps[SIDE_COUNT];
};

/* A target in a layer hides the same target in the layers below. A zeroed stack is empty. */
struct index_stack {
    const struct index *layers[INDEX_MAX_LAYERS]; /* the lowest first */
    size_t count;
    bool lengths[SIDE_COUNT][2][129]; /* the prefix lengths of its ranges, for IPv4 and IPv6 */
};

/* Gives the index the rule's target, to which at least one rule must then be added. */
int index_claim(struct index *index, const struct rule *rule);

/* For index_claim(). */
int index_add_stems(struct index *index, struct target *target);

/* Adds the rule if the index has its target. Rules must come in order of precedence. */
int index_add(struct index *index, const struct rule *rule, struct policy_place place);

/* Cuts the spans, after the last rule. On -EINVAL, `error` has the source and the cause. */
int index_build(struct index *index, const struct index_stack *below, struct buf *error);
void index_free(struct index *index);

/* The rule's target in one layer, or NULL. */
struct target *index_find(const struct index *index, const struct rule *rule);

/* Whether `other` has a target that `index` has claimed. This costs as much as `index` is large. */
bool index_intersects(const struct index *index, const struct index *other);

/* Adds a layer on top, unless the stack would then reach INDEX_MAX_OVERLAPS. */
bool index_stack_push(struct index_stack *stack, const struct index *index);

/* Every rule of every layer must be noted before the stack is asked about addresses. */
void index_stack_note(struct index_stack *stack, const struct rule *rule);
bool index_stack_has(const struct index_stack *stack, const struct index *index);

/* Whether a layer other than `index` has the rule's target. */
bool index_stack_has_other(const struct index_stack *stack, const struct index *index,
                           const struct rule *rule);

/* The target that decides for the rule's pattern or range, or NULL. The rule may be any policy's.
 */
const struct target *index_target(const struct index_stack *stack, const struct rule *rule);

/* The same for a pattern's wildcard_key(). */
const struct target *index_named(const struct index_stack *stack, enum side side, const char *key,
                                 size_t size);

/* Whether the rule is in force: in some span, so neither replaced nor a repeat. */
bool index_holds(const struct index_stack *stack, const struct rule *rule);

/* Whether a rule in force means the same as this one. */
bool index_holds_equal(const struct index_stack *stack, const struct rule *rule);

/* The most specific allowed pattern that covers `host`, or NULL. No other applies to it. */
const struct target *index_allowed_name(const struct index_stack *stack, const char *host);

/* Each gives one target for each call, and then NULL. The cursor starts zeroed. */

/* Those that cover a host, all of a pattern, or an address, most specific first. */
const struct target *index_next_name(const struct index_stack *stack, enum side side,
                                     const char *host, size_t *cursor);
const struct target *index_next_range(const struct index_stack *stack, enum side side,
                                      const struct addr *address, size_t *cursor);

/* All that are not hidden, in the order of their lines. */
const struct target *index_next_target(const struct index_stack *stack,
                                       size_t cursor[INDEX_MAX_LAYERS]);

/* hash.c. Sets `line`, once the spans are complete. */
int target_describe(struct target *target);

/* These take NULL, for no target or no span. */
const struct span *target_span(const struct target *target, uint16_t port);
const struct rule *span_rule(const struct span *span, enum protocol protocol);

/* The rules for `protocol` in order, one for each call and then NULL. `*cursor` starts at zero. */
const struct rule *span_next_rule(const struct span *span, enum protocol protocol,
                                  unsigned *cursor);
bool span_has_request_terms(const struct span *span, enum protocol protocol);

/* Whether it allows TLS, and no `protocol: tcp` rule lets that pass unread. */
bool span_takes_credentials(const struct span *span);
