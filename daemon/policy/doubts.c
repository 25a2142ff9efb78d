/*
 * Rules that are valid, and probably not what was meant. As an argument such a rule is refused. In
 * a file it draws a warning, since a policy that once loaded must always load.
 */
#include "base/suggest.h"
#include "policy/model.h"
#include "policy/report.h"
#include "policy/shipped.h"

static bool doubt_method(const char *method, struct buf *doubt)
{
    static const char *const usual[] = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"};
    struct suggestion near = {.typed = method};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        suggest_consider(&near, usual[i]);
    if (!near.best || near.distance == 0)
        return false;
    buf_printf(doubt, "%s is no usual method%s", method, suggest_text(&near, ""));
    return true;
}

/* With the default ports and protocols. */
static bool is_bare_host(const struct rule *rule)
{
    return rule->host && !rule->deny && rule->protocols == PROTOCOLS_WEB && rule->port_count == 2 &&
           port_is_web(rule->ports[0].first) && port_is_web(rule->ports[1].first) &&
           !rule->address_count;
}

bool doubts_find(const struct rule *rule, bool is_argument, struct buf *doubt)
{
    for (size_t i = 0; i < rule->requests.method_count; i++)
        if (doubt_method(rule->requests.methods[i], doubt))
            return true;
    if (!is_bare_host(rule) || !shipped_find(shipped_fragments, rule->host))
        return false;
    buf_printf(doubt,
               is_argument ? "that is a fragment's name (did you mean --include %s?); "
                           : "that is a fragment's name (did you mean `include: [%s]`?); ",
               rule->host);
    buf_printf(doubt, "for a host, write https://%s/", rule->host);
    return true;
}

void policy_list_doubts(const struct policy *policy, change_visitor *visit, void *context)
{
    for (size_t i = 0; i < policy->source.count; i++) {
        const struct buf *doubts = &policy->source.parts[i].file->content->doubts;
        const char *line = (const char *)buf_data(doubts), *end = line + buf_size(doubts);
        for (; !doubts->failed && line < end; line += strlen(line) + 1)
            visit(context, line);
    }
}
