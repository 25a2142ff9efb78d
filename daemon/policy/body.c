#include "policy/body.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/param.h>

#include "policy/rule.h"
#include "wire/json_body.h"

enum {
    SHOWN_NAME_BYTES = 128
};

/* GitLab and Gitea act on these: they merge, set a pipeline's input, or publish a repository. */
static const char *const acting_options[] = {"merge_request.*", "mr.*",   "ci.variable*",
                                             "ci.input*",       "repo.*", "secret_*",
                                             "security_*",      NULL};

enum body_kind rule_body_kind(const struct rule *rule)
{
    return rule ? rule->requests.body_kind : BODY_NONE;
}

const json_t *rule_body_terms(const struct rule *rule)
{
    return rule ? rule->requests.body : NULL;
}

bool rule_same_body_terms(const struct rule *one, const struct rule *other)
{
    return rule_body_kind(one) == rule_body_kind(other) &&
           json_equal(rule_body_terms(one), rule_body_terms(other));
}

bool policy_describes_bodies(const struct policy *policy, const struct rule *rule)
{
    return policy_mode(policy) == POLICY_OBSERVE || rule_asks(rule) ||
           (rule && rule->requests.inspect == CHOICE_YES);
}

/* In a ref's pattern, `*` stays within one part, and a final `**` does not. */
static bool matches(const json_t *patterns, const char *name, bool is_ref)
{
    size_t i;
    const json_t *each;
    json_array_foreach (patterns, i, each) {
        const char *pattern = json_string_value(each);
        int flags = is_ref ? FNM_PATHNAME : 0;
        if (pattern && is_ref && strstr(pattern, "**"))
            flags |= FNM_LEADING_DIR;
        if (pattern && fnmatch(pattern, name, flags) == 0)
            return true;
    }
    return false;
}

bool rule_lists_tool(const struct rule *rule, const char *tool)
{
    const json_t *terms = rule_body_terms(rule);
    return rule_body_kind(rule) != BODY_MCP ||
           matches(json_object_get(terms, "ask"), tool, false) ||
           matches(json_object_get(terms, "tools"), tool, false);
}

/* GitLab strips white space from each part of an option's name. */
static bool is_plain_option(const char *option)
{
    for (const char *c = option; *c && *c != '='; c++)
        if ((unsigned char)*c <= ' ')
            return false;
    return isalnum((unsigned char)*option);
}

/* The key that would have to allow this action, or NULL if it is allowed. */
static const char *find_lack(const struct rule *rule, const char *list, const char *name)
{
    const json_t *terms = rule_body_terms(rule), *patterns = json_object_get(terms, list);
    const json_t *refs = json_object_get(terms, "push");
    bool allowed;
    if (strcmp(list, "push") == 0 || strcmp(list, "delete") == 0) {
        if (!matches(refs, name, true))
            return "push";
        allowed = patterns != NULL;
    } else if (strcmp(list, "lfs") == 0) {
        return refs ? NULL : "push";
    } else if (strcmp(list, "tools") == 0) {
        allowed = rule_lists_tool(rule, name);
    } else if (strcmp(list, "options") == 0 && !patterns) {
        allowed = is_plain_option(name) && !text_matches_any(name, acting_options);
    } else {
        /* The rule's paths have already judged the repository. */
        allowed = strcmp(list, "repos") == 0 || (strcmp(list, "queries") == 0 && !patterns) ||
                  (rule_body_kind(rule) == BODY_GRAPHQL && strcmp(name, "__typename") == 0) ||
                  matches(patterns, name, false);
    }
    return allowed ? NULL : list;
}

static enum body_verdict judge_actions(const struct rule *rule, const struct body *body,
                                       struct buf *cause)
{
    enum body_verdict verdict = BODY_ALLOWED;
    const char *list, *name;
    json_t *names, *unused;
    json_object_foreach (body->actions, list, names) {
        json_object_foreach (names, name, unused) {
            const char *key = find_lack(rule, list, name);
            if (key) {
                buf_printf(cause, "`%s.%s` does not allow %s", body_kind_name(body->kind), key,
                           strcmp(list, "lfs") == 0 ? "an LFS " : "");
                size_t size = strcspn(name, strcmp(list, "options") == 0 ? "=" : "");
                text_escape(cause, name, MIN(size, SHOWN_NAME_BYTES));
                return BODY_DENIED;
            }
            if (matches(json_object_get(rule_body_terms(rule), "ask"), name, false))
                verdict = BODY_ASKS;
        }
    }
    return verdict;
}

/* A pattern that ends in `*` and matches the beginning of a string matches all of it. */
static bool matches_text(const char *pattern, const char *text)
{
    char start[JSON_WHOLE_TEXT_SIZE] = "";
    size_t size = strnlen(text, sizeof start), end = strlen(pattern);
    memcpy(start, text, MIN(size, sizeof start - 1));
    bool is_open = end > 0 && pattern[end - 1] == '*' && (end < 2 || pattern[end - 2] != '\\');
    return (size < sizeof start || is_open) && fnmatch(pattern, start, 0) == 0;
}

static bool is_among(const json_t *value, const json_t *values)
{
    const char *text = json_body_text(value);
    size_t i;
    const json_t *each;
    json_array_foreach (values, i, each)
        if (json_is_string(each) ? text && matches_text(json_string_value(each), text)
                                 : json_equal(each, value))
            return true;
    return false;
}

/* Takes the pointer's next segment, with its escapes undone (RFC 6901, 4). */
static const char *next_segment(const char *pointer, char segment[POINTER_SIZE])
{
    for (pointer++; *pointer && *pointer != '/'; pointer++)
        *segment++ = *(*pointer != '~' ? pointer : *++pointer == '1' ? "/" : "~");
    *segment = '\0';
    return pointer;
}

/*
 * Appends whatever some server could find at `segment` of `value`. Some take one value for a list
 * of one, or the reverse; so a key is also sought in each entry of a list.
 */
static bool step(json_t *found, json_t *value, const char *segment, bool is_last)
{
    bool any = strcmp(segment, "*") == 0, failed = false;
    bool is_index = *segment && !segment[strspn(segment, "0123456789")];
    if (json_is_array(value) && any)
        return json_array_extend(found, value) == 0;
    if (json_is_array(value) && is_index) {
        json_t *entry = json_array_get(value, strtoul(segment, NULL, 10));
        return !entry || json_array_append(found, entry) == 0;
    }
    if ((any || strcmp(segment, "0") == 0) && json_is_object(value) != is_last &&
        !json_is_null(value))
        failed |= json_array_append(found, value) != 0;
    const char *key;
    json_t *object, *member;
    for (size_t i = 0; (object = json_body_entry(value, i)); i++)
        json_object_foreach (object, key, member)
            if (any || json_body_keys_alike(key, segment))
                failed |= json_array_append(found, member) != 0;
    return !failed;
}

static bool holds_only(json_t *document, const char *pointer, const json_t *values)
{
    json_t *found = json_pack("[O]", document), *value;
    bool holds = found != NULL;
    size_t i;
    while (holds && *pointer) {
        char segment[POINTER_SIZE];
        pointer = next_segment(pointer, segment);
        json_t *parents = found;
        found = json_array();
        json_array_foreach (parents, i, value)
            holds &= step(found, value, segment, !*pointer);
        json_decref(parents);
    }
    json_array_foreach (found, i, value)
        holds = holds && is_among(value, values);
    json_decref(found);
    return holds;
}

enum body_verdict rule_judge_body(const struct rule *rule, const struct body *body,
                                  struct buf *cause)
{
    assert(body->kind != BODY_NONE && body->kind == rule_body_kind(rule));
    if (!body->document)
        return judge_actions(rule, body, cause);
    const char *pointer;
    json_t *values;
    json_object_foreach (rule->requests.body, pointer, values) {
        if (holds_only(body->document, pointer, values))
            continue;
        buf_append_text(cause, "`json` does not allow this value at ");
        text_escape(cause, pointer, strlen(pointer));
        buf_append_text(cause, json_array_size(values) ? ": to lift that, add it to the key's list"
                                                       : ": to lift that, remove the key");
        return BODY_DENIED;
    }
    return BODY_ALLOWED;
}
