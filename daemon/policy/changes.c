/* What differs between two policies. */
#include <errno.h>
#include <string.h>

#include "policy/model.h"
#include "policy/report.h"

enum {
    LINE_MAX_BYTES = 256
};

struct comparison {
    const struct policy *policy, *other;
    struct buf line; /* of the current change */
    change_visitor *visit;
    void *context;
};

static void show(struct comparison *comparison, const char *source)
{
    struct buf *line = &comparison->line;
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
    line->end = 0;
    line->failed |= shown.failed;
    buf_free(&shown);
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
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_DNS; protocol++) {
        if (rule->protocols & PROTOCOL_BIT(protocol)) {
            buf_printf(line, "%c%s", separator, protocol_name(protocol));
            separator = ',';
        }
    }
}

static void describe_rule(struct buf *line, const struct rule *rule)
{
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
}

static void compare_settings(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy, *other = comparison->other;
    const struct limits *limits = policy_limits(policy);
    if (policy->mode != other->mode) {
        buf_printf(&comparison->line, "mode %s", policy_mode_name(policy->mode));
        show(comparison, NULL);
    }
    if (policy_reroutes(policy) != policy_reroutes(other)) {
        buf_printf(&comparison->line, "on_mismatch %s",
                   policy_reroutes(policy) ? "reroute" : "deny");
        show(comparison, NULL);
    }
    if (limits && memcmp(limits, &other->settings->limits, sizeof *limits) != 0) {
        buf_append_text(&comparison->line, "limits ");
        limits_describe(&comparison->line, limits);
        show(comparison, NULL);
    }
}

static void compare_rules(struct comparison *comparison)
{
    const struct policy *policy = comparison->policy;
    struct rule_walk walk = {0};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (!index_holds_equal(&comparison->other->indexes, rule) &&
            index_holds(&policy->indexes, rule)) {
            describe_rule(&comparison->line, rule);
            show(comparison, rule->source);
        }
    }
}

static bool same_extras(const struct credential *one, const struct credential *other)
{
    struct buf own = {0}, others = {0};
    credential_describe_extras(&own, one);
    credential_describe_extras(&others, other);
    bool same = !own.failed && buf_equal(&own, &others);
    buf_free(&own);
    buf_free(&others);
    return same;
}

static bool has_credential(const struct policy *policy, const struct credential *wanted)
{
    const struct credential *each;
    for (size_t at = 0; (each = policy_next_credential(policy, wanted->host, &at));) {
        bool same =
            same_text(each->header, wanted->header) && same_text(each->file, wanted->file) &&
            same_text(each->env, wanted->env) && same_text(each->prefix, wanted->prefix) &&
            same_text(each->username, wanted->username) && each->keep_count == wanted->keep_count;
        for (size_t i = 0; same && i < each->keep_count; i++)
            same = same_text(each->keep[i], wanted->keep[i]);
        if (same && same_extras(each, wanted))
            return true;
    }
    return false;
}

static void compare_credentials(struct comparison *comparison)
{
    const struct credential *each;
    for (size_t at = 0; (each = policy_next_credential(comparison->policy, NULL, &at));) {
        if (has_credential(comparison->other, each))
            continue;
        buf_printf(&comparison->line, "credential %s %s", each->host, each->header);
        if (each->file || each->env)
            buf_printf(&comparison->line, " from %s", each->file ? each->file : each->env);
        credential_describe_extras(&comparison->line, each);
        for (size_t i = 0; i < each->keep_count; i++)
            buf_printf(&comparison->line, "%s%s", i == 0 ? " keep " : ",", each->keep[i]);
        show(comparison, each->source);
    }
}

/* The policy's first entry that is written like this one, or NULL. */
static const struct access *find_access(const struct policy *policy, const struct access *wanted)
{
    const struct access *each;
    for (size_t i = 0; (each = policy_access(policy, i)); i++) {
        if (each->kind == wanted->kind && strcmp(each->written, wanted->written) == 0)
            break;
    }
    return each;
}

static void compare_access(struct comparison *comparison)
{
    const struct access *each;
    for (size_t i = 0; (each = policy_access(comparison->policy, i)); i++) {
        if (find_access(comparison->other, each) || find_access(comparison->policy, each) != each)
            continue;
        buf_printf(&comparison->line, "%s %s", access_key(each->kind), each->written);
        show(comparison, each->source);
    }
}

int policy_list_changes(const struct policy *policy, const struct policy *other,
                        change_visitor *visit, void *context)
{
    struct comparison comparison = {policy, other, .visit = visit, .context = context};
    compare_settings(&comparison);
    compare_rules(&comparison);
    compare_credentials(&comparison);
    compare_access(&comparison);
    int result = comparison.line.failed ? -ENOMEM : 0;
    buf_free(&comparison.line);
    return result;
}
