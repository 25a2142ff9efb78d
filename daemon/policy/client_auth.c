/* What of the client's own authentication may reach a host that has a credential. */
#include "policy/policy.h"
#include "wire/secret_detect.h"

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
