#include "policy/credential.h"

#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

static int compare_entries(const void *left, const void *right)
{
    const struct credential_entry *a = left, *b = right;
    int order = strcmp(a->credential.host, b->credential.host);
    if (order == 0)
        order = strcasecmp(a->credential.header, b->credential.header);
    return order != 0 ? order : (a->number > b->number) - (a->number < b->number);
}

static int mark_target(struct target *target, const struct credential *credential,
                       struct buf *error)
{
    if (target && target->has_credentials)
        return 0;
    for (size_t i = 0; target && i < target->span_count; i++) {
        if (!span_takes_credentials(&target->spans[i]))
            continue;
        const struct rule *rule = span_rule(&target->spans[i], PROTOCOL_TLS);
        if (rule->requests.inspect == CHOICE_NO)
            return refuse(error, "%s: a credential needs inspection, but %s has `inspect: false`",
                          credential->source, rule->source);
        target->has_credentials = true;
    }
    if (target && target->has_credentials)
        return 0;
    return refuse(error,
                  "%s: a credential is sent only over TLS that postern reads, and no rule allows "
                  "that: add https://%s to `allow`, with no `protocol: tcp` rule for its port",
                  credential->source, credential->host);
}

int credentials_index(struct credentials *set, struct index *allow, struct buf *error)
{
    if (set->count > 0)
        qsort(set->entries, set->count, sizeof *set->entries, compare_entries);
    int result = 0;
    for (size_t i = 0; result == 0 && i < set->count; i++) {
        const struct credential *credential = &set->entries[i].credential;
        const struct credential *before = i > 0 ? &set->entries[i - 1].credential : NULL;
        const char *host = credential->host;
        size_t cursor = 0;
        if (!before || strcmp(before->host, host) != 0) {
            result = mark_target(index_next_name(allow, host, &cursor), credential, error);
            if (result == 0)
                result = map_insert(&set->by_host, &set->entries[i].node, host, strlen(host));
        } else if (strcasecmp(before->header, credential->header) == 0) {
            result = refuse(error, "%s: this credential and %s both set %.80s for %s: keep one",
                            credential->source, before->source, credential->header, host);
        }
    }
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

const struct credential *policy_next_credential(const struct policy *policy, const char *host,
                                                size_t *cursor)
{
    const struct credentials *set = &policy->credentials;
    if (host && *cursor == 0) {
        struct map_node *node = map_find(&set->by_host, host, strlen(host));
        if (!node)
            return NULL;
        *cursor = (size_t)(CONTAINER_OF(node, struct credential_entry, node) - set->entries);
    }
    if (*cursor >= set->count || (host && strcmp(set->entries[*cursor].credential.host, host) != 0))
        return NULL;
    return &set->entries[(*cursor)++].credential;
}
