/*
 * Rules arranged for look-up. Private to policy/.
 *
 * A target is one host pattern or one address range. Its ports are cut into spans at every point
 * where one of its rules starts or ends, so that the same rules hold throughout a span. A question
 * is then a hash look-up for each label or prefix length, and a binary search.
 */
#pragma once

#include "base/map.h"
#include "policy/rule.h"

enum {
    INDEX_MAX_OVERLAPS = 10000000
};

struct span {
    uint16_t first, last;
    unsigned rule_count;
    const struct rule **rules; /* the first that matches decides; none in a gap between rules */
    const struct rule_file *claimant; /* its includes' rules for this span are replaced */
};

struct target {
    struct map_node node;
    struct rule *rules, *last_rule;
    struct span *spans; /* sorted, with no port missing between the first and the last */
    size_t span_count;
    bool has_credentials;           /* for some host that it is the most specific pattern of */
    const struct rule *restriction; /* the first of its rules that restricts requests */
};

/* A zeroed index is empty. It owns its targets, and not their rules. */
struct index {
    struct map names;     /* keyed by "example.com", ".example.com" (a wildcard) or "" (for "*") */
    struct map ranges;    /* keyed by struct cidr */
    bool lengths[2][129]; /* the prefix lengths in `ranges`, for IPv4 and IPv6 */
};

/* Rules must come in order of precedence. */
int index_add(struct index *index, struct rule *rule);

/* Cuts the spans, after the last rule. On -EINVAL, `error` has the source and the cause. */
int index_build(struct index *index, struct buf *error);
void index_free(struct index *index);

/* The target of exactly this host pattern, or NULL. */
struct target *index_find_name(const struct index *index, const char *pattern);

/*
 * The targets that cover a host or an address, most specific first, one for each call and then
 * NULL. `*cursor` starts at zero.
 */
struct target *index_next_name(const struct index *index, const char *host, size_t *cursor);
const struct target *index_next_range(const struct index *index, const struct addr *address,
                                      size_t *cursor);

/* These take NULL, for no target or no span. */
const struct span *target_span(const struct target *target, uint16_t port);
const struct rule *span_rule(const struct span *span, enum protocol protocol);

/* The rules for `protocol` in order, one for each call and then NULL. `*cursor` starts at zero. */
const struct rule *span_next_rule(const struct span *span, enum protocol protocol,
                                  unsigned *cursor);
bool span_has_request_terms(const struct span *span, enum protocol protocol);

/* Whether it allows TLS, and no `protocol: tcp` rule lets that pass unread. */
bool span_takes_credentials(const struct span *span);
