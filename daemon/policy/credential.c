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
        else if (strcasecmp(before->header, credential->header) == 0)
            result = refuse(error, "%s: this credential and %s both set %.80s for %s: keep one",
                            credential->source, before->source, credential->header, host);
    }
    return result;
}

static int check_credential(const struct policy *policy, const struct credential *credential,
                            struct buf *error)
{
    const struct target *target = index_allowed_name(&policy->indexes, credential->host);
    bool is_sent = false;
    for (size_t i = 0; target && i < target->span_count; i++) {
        if (!span_takes_credentials(&target->spans[i]))
            continue;
        const struct rule *rule = span_rule(&target->spans[i], PROTOCOL_TLS);
        if (rule_opts_out(rule))
            return refuse(error, "%s: a credential needs inspection, but %s has `inspect: false`",
                          credential->source, rule->source);
        is_sent = true;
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
        for (size_t at = 0; at < credential->keep_count; at++)
            free(credential->keep[at]);
        free(credential->keep);
        free(set->entries[i].written_file);
    }
    free(set->entries);
}

static struct map_node *find_host(const struct credentials *set, const char *host)
{
    return map_find(&set->by_host, host, strlen(host));
}

static const struct credential *next_of_host(const struct credentials *set, const char *host,
                                             size_t *cursor)
{
    if (*cursor == 0) {
        struct map_node *node = find_host(set, host);
        if (!node)
            return NULL;
        *cursor = (size_t)(CONTAINER_OF(node, struct credential_entry, node) - set->entries);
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
