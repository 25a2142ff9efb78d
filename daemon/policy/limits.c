#include "policy/limits.h"

#include <inttypes.h>
#include <string.h>

#include "base/suggest.h"
#include "policy/model.h"

#define KEYS_HINT "connections, requests, concurrent, upload, url and duration"

/* A key with no `parse` is a rate. Every member starts with a number that is zero unless set. */
static const struct limit_key {
    const char *name;
    size_t offset;
    int (*parse)(uint64_t *value, const char *text, struct buf *cause);
    void (*format)(struct buf *out, uint64_t value);
} limit_keys[] = {
    {"connections", offsetof(struct limits, connections), NULL, NULL},
    {"requests", offsetof(struct limits, requests), NULL, NULL},
    {"concurrent", offsetof(struct limits, concurrent), policy_parse_count, buf_append_number},
    {"upload", offsetof(struct limits, upload_bytes), policy_parse_size, policy_format_size},
    {"url", offsetof(struct limits, url_bytes), policy_parse_size, policy_format_size},
    {"duration", offsetof(struct limits, duration_ms), policy_parse_duration,
     policy_format_duration},
};

struct limits_reader {
    struct limits *limits;
    unsigned seen_keys;
};

static int read_value(struct document *document, const struct limit_key *key, struct limits *limits)
{
    size_t line = document_line(document);
    const char *text = document_scalar(document);
    if (!text)
        return document_fail(document, line, "`%s` takes one value", key->name);
    void *member = (char *)limits + key->offset;
    struct buf cause = {0};
    buf_printf(&cause, "`%s`: ", key->name);
    int result =
        key->parse ? key->parse(member, text, &cause) : policy_parse_rate(member, text, &cause);
    return document_report(document, line, result, &cause);
}

static int on_key(struct document *document, void *context)
{
    struct limits_reader *reader = context;
    const char *name = document_scalar(document);
    struct suggestion near = {.typed = name};
    for (size_t i = 0; name && i < COUNT_OF(limit_keys); i++) {
        suggest_consider(&near, limit_keys[i].name);
        if (strcasecmp(name, limit_keys[i].name) != 0)
            continue;
        int result = document_enter(document, limit_keys[i].name, &reader->seen_keys, i);
        return result < 0 ? result : read_value(document, &limit_keys[i], reader->limits);
    }
    /* In braces, YAML ends the value 1,000 at its comma, and takes the rest for a key. */
    bool is_digits = name && name[0] >= '0' && name[0] <= '9';
    return document_fail(document, document_line(document), "unknown key \"%.80s\"%s: %s",
                         name ? name : "", suggest_text(&near, ""),
                         is_digits ? "write numbers without commas" : "`limits` takes " KEYS_HINT);
}

int limits_read(struct limits *limits, struct document *document)
{
    size_t line = document_line(document);
    yaml_event_type_t type = document->event.type;
    if (type == YAML_SEQUENCE_START_EVENT || document_scalar(document))
        return document_fail(document, line, "`limits` takes keys, as in {upload: 5MB}");
    struct limits_reader reader = {.limits = limits};
    int result =
        type == YAML_MAPPING_START_EVENT ? document_each_key(document, on_key, &reader) : 0;
    if (result == 0 && !reader.seen_keys)
        return document_fail(document, line, "`limits` is empty: fill it or remove it");
    return result;
}

bool limits_need_requests(const struct limits *limits)
{
    return limits && (limits->requests.count || limits->url_bytes);
}

void limits_serialise(struct buf *out, const struct limits *limits)
{
    buf_printf(out,
               "limits %" PRIu64 "/%" PRIu64 " %" PRIu64 "/%" PRIu64 " %" PRIu64 " %" PRIu64
               " %" PRIu64 " %" PRIu64,
               limits->connections.count, limits->connections.period_ms, limits->requests.count,
               limits->requests.period_ms, limits->concurrent, limits->upload_bytes,
               limits->url_bytes, limits->duration_ms);
}

void limits_describe(struct buf *out, const struct limits *limits)
{
    const char *separator = "";
    for (size_t i = 0; limits && i < COUNT_OF(limit_keys); i++) {
        const struct limit_key *key = &limit_keys[i];
        const void *member = (const char *)limits + key->offset;
        if (*(const uint64_t *)member == 0)
            continue;
        buf_printf(out, "%s%s: ", separator, key->name);
        if (key->format)
            key->format(out, *(const uint64_t *)member);
        else
            policy_format_rate(out, *(const struct rate *)member);
        separator = ", ";
    }
}

/* As sorted runs, so that the way they were written leaves no trace. */
static void describe_ports(struct buf *out, struct rule *rule)
{
    rule->port_count = port_ranges_merge(rule->ports, rule->port_count);
    for (size_t i = 0; i < rule->port_count; i++)
        buf_printf(out, " %u-%u", rule->ports[i].first, rule->ports[i].last);
}

int rule_finish_limits(struct rule *rule, struct buf *cause)
{
    if (rule->deny)
        return refuse(cause, "`limits` belongs only in an allow rule");
    if ((rule->protocols & PROTOCOLS_DATAGRAM) &&
        (limits_need_requests(rule->limits) || rule->limits->connections.count ||
         rule->limits->concurrent))
        return refuse(cause,
                      "%s has no connections or requests, so its `limits` can be only "
                      "`upload` and `duration`",
                      rule_is_lookup(rule) ? "DNS" : "UDP");
    if (limits_need_requests(rule->limits) && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP)))
        return refuse(cause,
                      "%s is not read, so the limits `requests` and `url` cannot apply: use "
                      "`connections` and `upload`",
                      rule->host ? "a `protocol: tcp` stream" : "a stream to an address");

    char range[CIDR_TEXT_SIZE];
    struct buf text = {0};
    buf_printf(&text, "%s protocols=%u", rule_target(rule, range), rule->protocols);
    describe_ports(&text, rule);
    request_terms_serialise(&text, &rule->requests);
    return take_digest(&rule->identity, &text);
}

bool rule_same_limits(const struct rule *a, const struct rule *b)
{
    if (!a->limits || !b->limits)
        return a->limits == b->limits;
    return memcmp(a->limits, b->limits, sizeof *a->limits) == 0;
}

const struct limits *policy_limits(const struct policy *policy)
{
    static const struct limits none;
    const struct limits *limits = &policy->settings->limits;
    return memcmp(limits, &none, sizeof none) != 0 ? limits : NULL;
}

const struct limits *rule_limits(const struct rule *rule)
{
    return rule ? rule->limits : NULL;
}

const struct rule *policy_limited_rule(const struct policy *policy, size_t index)
{
    return rule_list_at(&policy->limited, index);
}

bool policy_limits_udp(const struct policy *policy)
{
    const struct rule *rule;
    for (size_t i = 0; (rule = policy_limited_rule(policy, i)); i++)
        if (rule->protocols & PROTOCOL_BIT(PROTOCOL_UDP))
            return true;
    return policy->settings->limits.upload_bytes || policy->settings->limits.duration_ms;
}

bool rule_names_one_host(const struct rule *rule)
{
    return rule && rule->host && !strchr(rule->host, '*');
}

const struct rule *policy_next_host_rule(const struct policy *policy, const char *host,
                                         struct rule_cursor *cursor)
{
    const struct target *target = index_allowed_name(&policy->indexes, host);
    for (; target && cursor->span < target->span_count; cursor->span++, cursor->rule = 0) {
        const struct span *span = &target->spans[cursor->span];
        while (cursor->rule < span->rule_count) {
            const struct rule *rule = span->rules[cursor->rule++];
            enum protocol protocol = PROTOCOL_TLS;
            while (!(rule->protocols & PROTOCOL_BIT(protocol)))
                protocol++;
            if (policy_judge_name(policy, host, span->first, protocol, false).allow)
                return rule;
        }
    }
    return NULL;
}

const char *rule_identity(const struct rule *rule)
{
    return rule->identity;
}
