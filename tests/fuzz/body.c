#include "tests/fuzz/body.h"

#include <errno.h>

static const struct rule *find_rule(const char *text)
{
    static struct policy *policy;
    struct buf error = {0};
    if (!policy)
        assert(policy_parse_grant(&policy, text, &error) == 0);
    return policy_judge_name(policy, "example.com", 443, PROTOCOL_TLS, false).rule;
}

static void check_printable(json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    assert(!text || is_printable(text, strlen(text), ""));
    free(text);
    json_decref(value);
}

bool trial_run(struct trial *trial, const char *text, const uint8_t *data, size_t size)
{
    const struct rule *rule = find_rule(text);
    *trial = (struct trial){.bytes = reader_make(data, size)};
    struct http_head *request = &trial->request;
    struct reader target = take_until(&trial->bytes, '\n');
    buf_append(&request->target, target.data, target.size);
    request->has_body = trial->bytes.size > 0;
    memcpy(request->method, request->has_body ? "POST" : "GET\0", sizeof "POST");
    http_fields_add(&request->fields, "Content-Type", "application/json");
    if (request->has_body && trial->bytes.data[0] == 0x1f)
        http_fields_add(&request->fields, "Content-Encoding", "gzip");
    if (http_finish_request(request) ||
        body_read(&trial->body, rule_body_kind(rule), request, trial->bytes, true))
        return false;

    struct buf cause = {0};
    trial->verdict = rule_judge_body(rule, &trial->body, &cause);
    check_explained(trial->verdict == BODY_DENIED ? -EINVAL : 0, &cause);
    check_printable(body_summary(&trial->body));
    check_printable(json_incref(trial->body.details));
    return true;
}

bool trial_names_only(const struct trial *trial, const char *list, const char *only)
{
    const json_t *names = json_object_get(trial->body.actions, list);
    return json_object_size(names) == (json_object_get(names, only) != NULL);
}

void trial_free(struct trial *trial)
{
    body_free(&trial->body);
    http_head_free(&trial->request);
}
