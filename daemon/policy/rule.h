/* One entry of `allow` or `deny`. Private to policy/, but for what report.h shows of it. */
#pragma once

#include "base/buf.h"
#include "policy/limits.h"
#include "policy/request_terms.h"
#include "policy/spelling.h"
#include "policy/verdict.h"
#include "wire/addr.h"

#define PROTOCOL_BIT(protocol) (1U << (protocol))

enum {
    PROTOCOLS_WEB = PROTOCOL_BIT(PROTOCOL_TLS) | PROTOCOL_BIT(PROTOCOL_HTTP),
    PROTOCOLS_STREAM = PROTOCOLS_WEB | PROTOCOL_BIT(PROTOCOL_TCP),
    PROTOCOLS_ALL = PROTOCOLS_STREAM | PROTOCOL_BIT(PROTOCOL_UDP),
    PROTOCOLS_DATAGRAM = PROTOCOL_BIT(PROTOCOL_UDP) | PROTOCOL_BIT(PROTOCOL_DNS),
    RULE_MAX_ADDRESSES = 4096,
};

struct port_range {
    uint16_t first, last;
};

/* It never changes once its file is parsed, since several policies may share it. */
struct rule {
    struct rule *next;         /* in its file, which owns it */
    struct rule *next_special; /* the next for which rule_is_special() holds */
    char *source;
    bool deny;
    bool included; /* its file is an include */

    /* For `localhost` with no protocol: a shallow copy that allows any TCP. See localhost.c. */
    struct rule *widened;

    /* What it matches. */
    char *host; /* a pattern (policy/wildcard.h); NULL in a rule for `cidr` */
    struct cidr cidr;
    struct port_range *ports;
    size_t port_count;
    unsigned protocols; /* of PROTOCOL_BIT() */

    /* Its terms: what it demands of the connections that it matches. */
    struct cidr *addresses;
    size_t address_count;
    bool deny_ech;
    char *terms; /* their digest, equal for equivalent terms; NULL for the defaults */

    struct request_terms requests;

    struct limits *limits; /* NULL, like `identity`, where it has none */
    char *identity;
};

/*
 * These fill a rule from what a person typed. They may change `text`, and they explain -EINVAL in
 * `cause`. rule_set_string() takes a whole rule in one of the string forms.
 */
int rule_set_string(struct rule *rule, char *text, struct buf *cause);
int rule_set_host(struct rule *rule, char *text, struct buf *cause);
int rule_set_cidr(struct rule *rule, char *text, struct buf *cause);
int rule_set_protocol(struct rule *rule, char *text, struct buf *cause);
int rule_set_ech(struct rule *rule, char *text, struct buf *cause);
int rule_add_ports(struct rule *rule, char *text, struct buf *cause);
int rule_add_address(struct rule *rule, char *text, struct buf *cause);

/* Checks that the parts agree, and fills in the defaults. */
int rule_finish(struct rule *rule, struct buf *cause);

/*
 * False for the ordinary entry of a long list: a rule for a name that is neither "*" nor loopback,
 * with no inner `*`, UDP, `addresses`, `limits` or request terms. Most questions about a whole
 * policy skip those.
 */
bool rule_is_special(const struct rule *rule);

/* Whether it is a dns:// rule. Such a rule is indexed under port 53. */
bool rule_is_lookup(const struct rule *rule);

/* Its host pattern, or its range, which is written to `range`. */
const char *rule_target(const struct rule *rule, char range[CIDR_TEXT_SIZE]);

/* Frees what the rule holds, and not the rule. */
void rule_release(struct rule *rule);

/* Whether two rules for the same target mean the same. */
bool rule_equal(const struct rule *a, const struct rule *b);
bool rule_same_limits(const struct rule *a, const struct rule *b);

/* Checks that the rule can have its limits, and gives it its identity. */
int rule_finish_limits(struct rule *rule, struct buf *cause);

/* Whether the limits, which may be NULL, can be counted for one rule only by reading its requests.
 */
bool limits_need_requests(const struct limits *limits);

/* For a buf of const struct rule *. NULL is past the last. */
void rule_list_add(struct buf *list, const struct rule *rule);
const struct rule *rule_list_at(const struct buf *list, size_t index);
