/*
 * The hash is taken over the index, not the text: for each target and protocol, the longest runs of
 * ports with the same terms. Order, repeats, spelling, includes and replaced rules leave no trace,
 * except that rules about requests count in their order, since the first that matches decides.
 *
 * Each target, credential and entry of `files` and `env` is a line, and the lines are sorted. The
 * line with the mode sorts last, so the hash of the closed policy costs only one more line.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The one-shot digest loads OpenSSL's providers first, which costs `run` milliseconds to start. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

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

int target_describe(struct target *target)
{
    const struct rule *rule = target->rule;
    char range[CIDR_TEXT_SIZE];
    struct buf line = {0};
    buf_append_text(&line, rule->deny ? "deny " : "allow ");
    buf_append_text(&line, rule_target(rule, range));
    target->key_size = (unsigned)buf_size(&line);
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_DNS; protocol++)
        describe_runs(&line, target, protocol);
    buf_append_text(&line, "\n");
    target->line_size = (unsigned)buf_size(&line);
    return take_text(&target->line, &line);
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
    credential_describe_extras(out, credential);
    buf_append(out, "\n", 2);
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Returns the settings' lines, sorted and followed by NULL, or NULL. They are kept in `text`. */
static const char **describe_settings(struct buf *text, const struct policy *policy)
{
    size_t count = 0;
    const struct credential *credential;
    for (size_t at = 0; (credential = policy_next_credential(policy, NULL, &at)); count++)
        describe_credential(text, CONTAINER_OF(credential, struct credential_entry, credential));
    const struct access *entry;
    for (size_t i = 0; (entry = policy_access(policy, i)); i++, count++)
        buf_printf(text, "%s %zu:%s\n%c", access_key(entry->kind), strlen(entry->written),
                   entry->written, '\0');
    const char **lines = text->failed ? NULL : calloc(count + 1, sizeof *lines);
    if (!lines)
        return NULL;
    const char *line = (const char *)buf_data(text);
    for (size_t i = 0; i < count; i++, line += strlen(line) + 1)
        lines[i] = line;
    qsort(lines, count, sizeof *lines, compare_lines);
    return lines;
}

static int hash_last_line(char hash[SHA256_HEX_SIZE], SHA256_CTX context,
                          const struct policy *policy, enum policy_mode mode)
{
    struct buf line = {0};
    buf_printf(&line, "version 1 mode %s on_mismatch %s", policy_mode_name(mode),
               policy_reroutes(policy) ? "reroute" : "deny");
    if (policy_limits(policy)) {
        buf_append_text(&line, " ");
        limits_serialise(&line, policy_limits(policy));
    }
    buf_append_text(&line, "\n");
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256_Update(&context, buf_data(&line), buf_size(&line));
    SHA256_Final(digest, &context);
    text_hex(hash, digest, sizeof digest);
    int result = line.failed ? -ENOMEM : 0;
    buf_free(&line);
    return result;
}

int policy_compute_hashes(struct policy *policy, char closed_hash[SHA256_HEX_SIZE])
{
    struct buf text = {0};
    const char **lines = describe_settings(&text, policy);
    SHA256_CTX context;
    SHA256_Init(&context);
    size_t cursor[INDEX_MAX_LAYERS] = {0};
    for (const char **line = lines; line;) {
        const struct target *target = index_next_target(&policy->indexes, cursor);
        for (; *line && (!target || strcmp(*line, target->line) < 0); line++)
            SHA256_Update(&context, *line, strlen(*line));
        if (!target)
            break;
        SHA256_Update(&context, target->line, target->line_size);
    }
    int result = lines ? hash_last_line(policy->hash, context, policy, policy->mode) : -ENOMEM;
    free(lines);
    buf_free(&text);
    return result < 0 ? result : hash_last_line(closed_hash, context, policy, POLICY_CLOSED);
}
