/*
 * The hash is taken over the index, not the text: for each target and protocol, the longest runs of
 * ports with the same terms. Order, repeats, spelling, includes and replaced rules leave no trace,
 * except that rules about requests count in their order, since the first that matches decides.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/limits_schema.h"
#include "policy/model.h"

static void describe_terms(struct buf *out, const struct span *span, enum protocol protocol)
{
    const struct rule *rule = span_rule(span, protocol);
    buf_append_text(out, rule->terms ? rule->terms : "");
    for (unsigned at = 0; (rule = span_next_rule(span, protocol, &at));) {
        if (rule->requests.digest || span_has_request_terms(span, protocol))
            buf_printf(out, "+%s", rule->requests.digest ? rule->requests.digest : "any");
        /* The identity tells one budget for two ports from one for each. */
        if (rule->limits) {
            buf_printf(out, "+%s ", rule->identity);
            limits_serialise(out, rule->limits);
        }
        if (!rule->requests.digest)
            break;
    }
}

static bool has_terms(const struct span *span, enum protocol protocol, struct buf *terms)
{
    if (!span_rule(span, protocol))
        return false;
    struct buf own = {0};
    describe_terms(&own, span, protocol);
    terms->failed |= own.failed;
    bool same = buf_size(&own) == buf_size(terms) &&
                memcmp(buf_data(&own), buf_data(terms), buf_size(terms)) == 0;
    buf_free(&own);
    return same;
}

static void describe_runs(struct buf *out, const struct target *target, enum protocol protocol)
{
    for (size_t at = 0; at < target->span_count; at++) {
        if (!span_rule(&target->spans[at], protocol))
            continue;
        struct buf terms = {0};
        describe_terms(&terms, &target->spans[at], protocol);
        buf_append_text(out, " ");
        buf_append_text(out, protocol_name(protocol));
        buf_append_text(out, ":");
        buf_append_number(out, target->spans[at].first);
        while (at + 1 < target->span_count && has_terms(&target->spans[at + 1], protocol, &terms))
            at++;
        buf_append_text(out, "-");
        buf_append_number(out, target->spans[at].last);
        buf_append_text(out, ":");
        buf_append(out, buf_data(&terms), buf_size(&terms));
        out->failed |= terms.failed;
        buf_free(&terms);
    }
}

static void describe_target(struct buf *out, const struct target *target)
{
    const struct rule *rule = target->rules;
    char range[CIDR_TEXT_SIZE];
    buf_append_text(out, rule->deny ? "deny " : "allow ");
    buf_append_text(out, rule_target(rule, range));
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_UDP; protocol++)
        describe_runs(out, target, protocol);
    buf_append(out, "", 1);
}

/* The file counts as it was written, so that the hash does not depend on where the policy is. */
static void describe_credential(struct buf *out, const struct credential_entry *entry)
{
    const struct credential *credential = &entry->credential;
    buf_printf(out, "credential %s ", credential->host);
    for (const char *c = credential->header; *c; c++)
        buf_printf(out, "%c", tolower((unsigned char)*c));
    const char *parts[] = {credential->prefix, credential->username, entry->written_file,
                           credential->env};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i])
            buf_printf(out, " %zu:%zu:%s", i, strlen(parts[i]), parts[i]);
    }
    for (size_t i = 0; i < credential->keep_count; i++)
        buf_printf(out, " keep:%s", credential->keep[i]);
    buf_append(out, "", 1);
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* `lines` holds `count` C strings, end to end. */
static int hash_sorted(char hash[SHA256_HEX_SIZE], const struct buf *lines, size_t count)
{
    const char **sorted = lines->failed ? NULL : calloc(count, sizeof *sorted);
    if (!sorted)
        return -ENOMEM;
    const char *line = (const char *)lines->memory + lines->start;
    for (size_t i = 0; i < count; i++, line += strlen(line) + 1)
        sorted[i] = line;
    qsort(sorted, count, sizeof *sorted, compare_lines);

    struct buf text = {0};
    for (size_t i = 0; i < count; i++) {
        buf_append_text(&text, sorted[i]);
        buf_append_text(&text, "\n");
    }
    int result = text.failed ? -ENOMEM : text_sha256(hash, buf_data(&text), buf_size(&text));
    buf_free(&text);
    free(sorted);
    return result;
}

int policy_compute_hash(struct policy *policy)
{
    const struct map *maps[] = {&policy->allow.names, &policy->allow.ranges, &policy->deny.names,
                                &policy->deny.ranges};
    struct buf lines = {0};
    buf_printf(&lines, "version 1 mode %s on_mismatch %s", policy_mode_name(policy->mode),
               policy->reroutes ? "reroute" : "deny");
    if (policy_limits(policy)) {
        buf_append_text(&lines, " ");
        limits_serialise(&lines, &policy->limits);
    }
    buf_append(&lines, "", 1);
    size_t count = 1;
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        map_each (node, maps[i])
            describe_target(&lines, CONTAINER_OF(node, struct target, node));
        count += maps[i]->count;
    }
    for (size_t i = 0; i < policy->credentials.count; i++, count++)
        describe_credential(&lines, &policy->credentials.entries[i]);
    for (size_t i = 0; i < policy->access_count; i++, count++) {
        const struct access *entry = &policy->access[i];
        buf_printf(&lines, "%s %zu:%s%c", access_key(entry->kind), strlen(entry->written),
                   entry->written, '\0');
    }
    int result = hash_sorted(policy->hash, &lines, count);
    buf_free(&lines);
    return result;
}
