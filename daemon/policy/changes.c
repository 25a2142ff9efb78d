#include "policy/changes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

enum {
    LINE_MAX_BYTES = 256
};

struct entry {
    struct map_node node;
    char digest[SHA256_HEX_SIZE];
};

struct comparison {
    struct map seen;
    struct buf line, unshown; /* of the current item; both count for its identity */
    change_visitor *visit;    /* NULL while the other policy is read */
    void *context;
    int result;
};

static void show(struct comparison *comparison, const char *source)
{
    const struct buf *line = &comparison->line;
    bool cut = buf_size(line) > LINE_MAX_BYTES;
    struct buf shown = {0};
    text_escape(&shown, buf_data(line), cut ? LINE_MAX_BYTES : buf_size(line));
    buf_append_text(&shown, cut ? "..." : "");
    if (source) {
        buf_append_text(&shown, " (");
        text_escape(&shown, source, strnlen(source, LINE_MAX_BYTES));
        buf_append_text(&shown, ")");
    }
    comparison->visit(comparison->context, buf_text(&shown));
    buf_free(&shown);
}

static void end_item(struct comparison *comparison, const char *source)
{
    struct buf *all = &comparison->unshown;
    buf_append(all, buf_data(&comparison->line), buf_size(&comparison->line));
    struct entry *entry = all->failed || comparison->line.failed ? NULL : calloc(1, sizeof *entry);
    int result = entry ? text_sha256(entry->digest, buf_data(all), buf_size(all)) : -ENOMEM;
    bool fresh = result == 0 && !map_find(&comparison->seen, entry->digest, SHA256_HEX_SIZE);
    if (fresh)
        result = map_insert(&comparison->seen, &entry->node, entry->digest, SHA256_HEX_SIZE);
    if (!fresh || result < 0)
        free(entry);
    else if (comparison->visit)
        show(comparison, source);
    if (result < 0)
        comparison->result = result;
    buf_clear(&comparison->line);
    buf_clear(all);
}

static void describe_match(struct buf *line, const struct rule *rule)
{
    char range[CIDR_TEXT_SIZE];
    buf_printf(line, rule->cidr.addr.family == AF_INET6 ? "%s [%s]" : "%s %s",
               rule->deny ? "deny" : "allow", rule_target(rule, range));
    for (size_t i = 0; i < rule->port_count; i++) {
        buf_printf(line, "%c%u", i ? ',' : ':', rule->ports[i].first);
        if (rule->ports[i].last != rule->ports[i].first)
            buf_printf(line, "-%u", rule->ports[i].last);
    }
    char separator = ' ';
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_UDP; protocol++) {
        if (rule->protocols & PROTOCOL_BIT(protocol)) {
            buf_printf(line, "%c%s", separator, protocol_name(protocol));
            separator = ',';
        }
    }
}

static void describe_rule(struct comparison *comparison, const struct rule *rule)
{
    struct buf *line = &comparison->line;
    char range[CIDR_TEXT_SIZE];
    describe_match(line, rule);
    if (request_terms_restrict(&rule->requests)) {
        buf_append_text(line, " ");
        request_terms_describe(line, &rule->requests);
    } else if (rule->requests.digest) {
        buf_append_text(line, " inspect");
    } else if (rule_opts_out(rule)) {
        buf_append_text(line, " inspect: false");
    }
    buf_append_text(line, rule->requests.upgrade == CHOICE_YES ? " upgrade" : "");
    buf_append_text(line, rule_asks(rule) ? " ask" : "");
    buf_append_text(line, rule->deny_ech ? " ech: deny" : "");
    if (rule->limits) {
        buf_append_text(line, " ");
        limits_describe(line, rule->limits);
    }
    for (size_t i = 0; i < rule->address_count; i++)
        buf_printf(line, "%s%s", i ? "," : " at ", cidr_format(&rule->addresses[i], range));
    buf_append_text(&comparison->unshown, rule->requests.digest ? rule->requests.digest : "");
    end_item(comparison, rule->source);
}

static void describe_policy(struct comparison *comparison, const struct policy *policy)
{
    struct buf *line = &comparison->line;
    buf_printf(line, "mode %s", policy_mode_name(policy->mode));
    end_item(comparison, NULL);
    buf_printf(line, "on_mismatch %s", policy->reroutes ? "reroute" : "deny");
    end_item(comparison, NULL);
    if (policy_limits(policy)) {
        buf_append_text(line, "limits ");
        limits_describe(line, policy_limits(policy));
        end_item(comparison, NULL);
    }
    for (const struct rule *rule = policy->rules; rule; rule = rule->next)
        if (rule->in_force)
            describe_rule(comparison, rule);
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        buf_printf(line, "credential %s %s from %s", each->host, each->header,
                   each->file ? each->file : each->env);
        for (size_t i = 0; i < each->keep_count; i++)
            buf_printf(line, "%s%s", i == 0 ? " keep " : ",", each->keep[i]);
        buf_printf(&comparison->unshown, "%s\n%s", each->prefix,
                   each->username ? each->username : "");
        end_item(comparison, each->source);
    }
    for (size_t i = 0; i < policy->access_count; i++) {
        buf_printf(line, "%s %s", access_key(policy->access[i].kind), policy->access[i].written);
        end_item(comparison, policy->access[i].source);
    }
}

int policy_list_changes(const struct policy *policy, const struct policy *other,
                        change_visitor *visit, void *context)
{
    struct comparison comparison = {.context = context};
    describe_policy(&comparison, other);
    comparison.visit = visit;
    describe_policy(&comparison, policy);
    map_each (node, &comparison.seen)
        free(CONTAINER_OF(node, struct entry, node));
    map_free(&comparison.seen);
    buf_free(&comparison.line);
    buf_free(&comparison.unshown);
    return comparison.result;
}
