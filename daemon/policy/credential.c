/* Which hosts get a credential, and what of the client's own authentication may reach them. */
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"
#include "wire/secret_detect.h"

static int compare_entries(const void *left, const void *right)
{
    const struct credential_entry *a = left, *b = right;
    int order = strcmp(a->credential.host, b->credential.host);
    if (order == 0)
        order = strcasecmp(a->credential.header, b->credential.header);
    return order != 0 ? order : (a->number > b->number) - (a->number < b->number);
}

int credentials_index(struct credentials *set, struct buf *error)
{
    if (set->count > 0)
        qsort(set->entries, set->count, sizeof *set->entries, compare_entries);
    int result = 0;
    for (size_t i = 0; result == 0 && i < set->count; i++) {
        const struct credential *credential = &set->entries[i].credential;
        const struct credential *before = i > 0 ? &set->entries[i - 1].credential : NULL;
        const char *host = credential->host;
        if (!before || strcmp(before->host, host) != 0)
            result = map_insert(&set->by_host, &set->entries[i].node, host, strlen(host));
        else if (before->aws_services || credential->aws_services)
            result = refuse(
                error, "%s: this credential and %s are both for %s, and one has `aws`: keep one",
                credential->source, before->source, host);
        else if (strcasecmp(before->header, credential->header) == 0)
            result = refuse(error, "%s: this credential and %s both set %.80s for %s: keep one",
                            credential->source, before->source, credential->header, host);
    }
    return result;
}

const struct target *credential_next_target(const struct policy *policy,
                                            const struct credential *credential,
                                            struct rule_walk *walk)
{
    if (credential->host[0] != '*')
        return walk->part++ ? NULL : index_allowed_name(&policy->indexes, credential->host);
    for (const struct rule *rule; (rule = policy_next_rule(policy, walk));)
        if (!rule->deny && rule->host && wildcard_overlap(rule->host, credential->host))
            return index_target(&policy->indexes, rule);
    return NULL;
}

static int check_credential(const struct policy *policy, const struct credential *credential,
                            struct buf *error)
{
    bool is_sent = false;
    struct rule_walk walk = {0};
    for (const struct target *target;
         (target = credential_next_target(policy, credential, &walk));) {
        for (size_t i = 0; i < target->span_count; i++) {
            if (!span_takes_credentials(&target->spans[i]))
                continue;
            const struct rule *rule = span_rule(&target->spans[i], PROTOCOL_TLS);
            if (rule_opts_out(rule))
                return refuse(error,
                              "%s: a credential needs inspection, but %s has `inspect: false`",
                              credential->source, rule->source);
            is_sent = true;
        }
    }
    if (is_sent)
        return 0;
    return refuse(error,
                  "%s: a credential is sent only over TLS that postern reads, and no rule allows "
                  "that: add https://%s to `allow`, with no `protocol: tcp` rule for its port",
                  credential->source, credential->host);
}

int policy_check_credentials(const struct policy *policy, struct buf *error)
{
    int result = 0;
    const struct credential *each;
    for (size_t at = 0; result == 0 && (each = policy_next_credential(policy, NULL, &at));)
        result = check_credential(policy, each, error);
    return result;
}

static void free_words(char **words)
{
    for (char **word = words; word && *word; word++)
        free(*word);
    free(words);
}

void credentials_free(struct credentials *set)
{
    map_free(&set->by_host);
    for (size_t i = 0; i < set->count; i++) {
        struct credential *credential = &set->entries[i].credential;
        free(credential->source);
        free(credential->host);
        free(credential->header);
        free(credential->prefix);
        free(credential->username);
        free(credential->file);
        free(credential->env);
        free(credential->aws_profile);
        free_words(credential->command);
        free_words(credential->aws_services);
        for (size_t at = 0; at < credential->keep_count; at++)
            free(credential->keep[at]);
        free(credential->keep);
        free(set->entries[i].written_file);
    }
    free(set->entries);
}

/* The name itself, or else the nearest wildcard above it. */
static struct map_node *find_host(const struct credentials *set, const char *host)
{
    struct map_node *node = map_find(&set->by_host, host, strlen(host));
    bool has_wildcard = set->count > 0 && set->entries[0].credential.host[0] == '*';
    char pattern[PATTERN_SIZE] = "*";
    for (const char *dot = host; has_wildcard && !node && (dot = strchr(dot, '.')); dot++) {
        memcpy(pattern + 1, dot, strlen(dot) + 1);
        node = map_find(&set->by_host, pattern, 1 + strlen(dot));
    }
    return node;
}

static const struct credential *next_of_host(const struct credentials *set, const char *host,
                                             size_t *cursor)
{
    if (*cursor == 0) {
        struct map_node *node = find_host(set, host);
        if (!node)
            return NULL;
        *cursor = (size_t)(CONTAINER_OF(node, struct credential_entry, node) - set->entries);
        return &set->entries[(*cursor)++].credential; /* a wildcard has only the one */
    }
    if (*cursor >= set->count || strcmp(set->entries[*cursor].credential.host, host) != 0)
        return NULL;
    return &set->entries[(*cursor)++].credential;
}

const struct credential *policy_next_credential(const struct policy *policy, const char *host,
                                                size_t *cursor)
{
    const struct credentials *own = &policy->settings->credentials;
    const struct credentials *profile = &policy->profile->credentials;
    if (host)
        return next_of_host(find_host(own, host) ? own : profile, host, cursor);
    if (*cursor < own->count)
        return &own->entries[(*cursor)++].credential;
    while (*cursor - own->count < profile->count) {
        const struct credential *each = &profile->entries[(*cursor)++ - own->count].credential;
        if (!find_host(own, each->host))
            return each;
    }
    return NULL;
}

static void append_words(struct buf *out, const char *label, char *const *words)
{
    for (char *const *word = words; word && *word; word++) {
        const char *quote = !**word || strpbrk(*word, " '") ? "'" : "";
        buf_printf(out, "%s %s", word == words ? label : "", quote);
        for (const char *c = *word; *c; c++)
            if (*c == '\'')
                buf_append_text(out, "\\'");
            else
                text_escape(out, c, 1);
        buf_append_text(out, quote);
    }
}

/* Its arguments may hold a client's secret, so a digest stands for them. */
static void append_command(struct buf *out, char *const *command)
{
    struct buf words = {0};
    char *digest = NULL;
    append_words(&words, "", command);
    out->failed |= take_digest(&digest, &words) < 0;
    append_words(out, "the command", (char *[]){command[0], NULL});
    buf_printf(out, " (%.16s)", digest ? digest : "");
    free(digest);
}

void credential_name(struct buf *out, const struct credential *credential)
{
    const char *place = credential->file ? credential->file : credential->env;
    if (credential->aws_services)
        append_words(out, credential->aws_profile ? "the AWS keys of the profile" : "the AWS keys",
                     (char *[]){credential->aws_profile, NULL});
    if (credential->aws_services && (place || credential->command))
        buf_append_text(out, credential->command ? "the AWS keys from " : " in ");
    if (credential->command)
        append_command(out, credential->command);
    if (!place)
        return;
    buf_append_text(out, credential->file ? "the file " : "the variable ");
    text_escape(out, place, strlen(place));
}

void credential_describe_extras(struct buf *out, const struct credential *credential)
{
    append_words(out, " command", credential->command);
    if (credential->command)
        buf_printf(out, " refresh %llums", (unsigned long long)credential->refresh_ms);
    append_words(out, " aws", credential->aws_services);
    append_words(out, " profile", (char *[]){credential->aws_profile, NULL});
}

struct site {
    const struct policy *policy;
    const char *host;
};

static bool is_kept(const char *name, const void *context)
{
    const struct site *site = context;
    size_t cursor = 0;
    for (const struct credential *each;
         (each = policy_next_credential(site->policy, site->host, &cursor));) {
        /* An object's metadata may have any name. */
        if (each->aws_services && strncasecmp(name, "x-amz-meta-", strlen("x-amz-meta-")) == 0)
            return true;
        for (size_t i = 0; i < each->keep_count; i++) {
            if (http_names_alike(each->keep[i], name))
                return true;
        }
    }
    return false;
}

static bool is_brokered(const char *name, const struct site *site)
{
    size_t cursor = 0;
    for (const struct credential *each;
         (each = policy_next_credential(site->policy, site->host, &cursor));) {
        if (http_names_alike(each->header, name))
            return true;
    }
    return false;
}

bool policy_has_credential(const struct policy *policy, const char *host)
{
    return policy_next_credential(policy, host, &(size_t){0}) != NULL;
}

bool policy_find_client_key(const struct policy *policy, const char *host,
                            const struct http_head *request, struct buf *name)
{
    return policy_has_credential(policy, host) &&
           secret_in_target(&request->target, is_kept, &(struct site){policy, host}, name);
}

/* Returns whether all of them passed. */
static bool pass_subprotocols(struct buf *fields, struct http_field field)
{
    struct buf list = {0};
    bool all = secret_filter_subprotocols(&list, field.value);
    if (buf_size(&list) > 0)
        http_fields_add(fields, field.name, buf_text(&list));
    fields->failed |= list.failed;
    buf_free(&list);
    return all;
}

void policy_strip_client_auth(const struct policy *policy, const char *host, struct buf *fields,
                              struct buf *removed)
{
    if (!policy_has_credential(policy, host))
        return;
    const struct site site = {policy, host};
    struct buf passed = {.failed = fields->failed};
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        if (is_brokered(field.name, &site))
            continue;
        bool kept = is_kept(field.name, &site), passes = kept || !secret_in_header(field.name);
        if (!kept && http_names_alike(field.name, "sec-websocket-protocol"))
            passes = pass_subprotocols(&passed, field);
        else if (passes)
            http_fields_add(&passed, field.name, field.value);
        if (!passes && removed)
            buf_printf(removed, "%s%s", buf_size(removed) ? ", " : "removed the client's ",
                       field.name);
    }
    buf_free(fields);
    *fields = passed;
}
