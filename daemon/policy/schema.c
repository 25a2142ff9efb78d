#include "policy/schema.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "policy/document.h"
#include "policy/limits_schema.h"
#include "policy/spelling.h"

#define QUOTE_HINT "put an IPv6 rule in quotes, as in \"[2001:db8::7]:443\""

typedef int rule_setter(struct rule *rule, char *text, struct buf *cause);

static const struct rule_key {
    const char *name;
    rule_setter *set; /* NULL for `limits`, which has keys of its own */
    bool is_list;
    bool is_term; /* only for an allow rule with a host */
} rule_keys[] = {
    {.name = "host", .set = rule_set_host},
    {.name = "cidr", .set = rule_set_cidr},
    {.name = "ports", .set = rule_add_ports, .is_list = true},
    {.name = "protocol", .set = rule_set_protocol},
    {.name = "addresses", .set = rule_add_address, .is_list = true, .is_term = true},
    {.name = "ech", .set = rule_set_ech, .is_term = true},
    {.name = "methods", .set = rule_add_method, .is_list = true, .is_term = true},
    {.name = "paths", .set = rule_add_path, .is_list = true, .is_term = true},
    {.name = "upgrade", .set = rule_set_upgrade, .is_term = true},
    {.name = "inspect", .set = rule_set_inspect, .is_term = true},
    {.name = "ask", .set = rule_set_ask, .is_term = true},
    {.name = "limits"},
};

struct file_reader {
    struct policy *policy;
    const struct rule_file *file;
    struct include **includes_end;
    unsigned seen_keys;
};

struct rule_reader {
    struct rule *rule;
    unsigned seen_keys;
    const struct rule_key *key, *term; /* the current key, and any term among those seen */
    size_t value_count;
};

/* The policy owns the rule from the start, so that no failure has to free it. */
static struct rule *add_rule(struct policy *policy, const struct rule_file *file, bool deny)
{
    struct rule *rule = calloc(1, sizeof *rule);
    if (!rule)
        return NULL;
    rule->file = file;
    rule->deny = deny;
    *policy->rules_end = rule;
    policy->rules_end = &rule->next;
    policy->rule_count++;
    return rule;
}

static int read_rule_limits(struct document *document, struct rule *rule)
{
    rule->limits = calloc(1, sizeof *rule->limits);
    return rule->limits ? limits_read(rule->limits, document) : -ENOMEM;
}

static int on_rule_value(struct document *document, void *context)
{
    struct rule_reader *reader = context;
    size_t line = document_line(document);
    char *text = document_scalar(document);
    if (!text)
        return document_fail(document, line, "`%s` takes %s", reader->key->name,
                             reader->key->is_list ? "a list of plain values" : "one value");
    reader->value_count++;
    struct buf cause = {0};
    return document_report(document, line, reader->key->set(reader->rule, text, &cause), &cause);
}

static int fail_rule_key(struct document *document, const char *name)
{
    size_t line = document_line(document);
    if (!name)
        return document_fail(document, line, "expected a key such as `host`; " QUOTE_HINT);
    if (strcasecmp(name, "credentials") == 0)
        return document_fail(document, line, "`credentials` is a list of its own, beside `allow`");
    if (strpbrk(name, ".:*"))
        return document_fail(document, line,
                             "unknown key \"%.80s\": write HOST:PORT with no space after the "
                             "colon, or `host: HOST` with other keys under it",
                             name);
    return document_fail(document, line,
                         "unknown key \"%.80s\": a rule takes host, cidr, ports, protocol, "
                         "addresses, ech, methods, paths, upgrade, inspect, ask and limits",
                         name);
}

static int on_rule_key(struct document *document, void *context)
{
    struct rule_reader *reader = context;
    const char *name = document_scalar(document);
    size_t line = document_line(document), i = 0;
    while (name && i < COUNT_OF(rule_keys) && strcasecmp(name, rule_keys[i].name) != 0)
        i++;
    if (!name || i == COUNT_OF(rule_keys))
        return fail_rule_key(document, name);

    const struct rule_key *key = reader->key = &rule_keys[i];
    int result = document_enter(document, key->name, &reader->seen_keys, i);
    if (result < 0)
        return result;
    if (!key->set)
        return read_rule_limits(document, reader->rule);
    reader->value_count = 0;
    result = key->is_list ? document_each_item(document, on_rule_value, reader)
                          : on_rule_value(document, reader);
    /* An address can be a sibling too. */
    bool opts_out = key->set == rule_set_inspect && rule_opts_out(reader->rule);
    if (key->is_term && (!opts_out || reader->rule->deny))
        reader->term = key;
    if (result == 0 && reader->value_count == 0)
        return document_fail(document, line, "`%s` is empty: fill it or remove it", key->name);
    return result;
}

static int read_rule_mapping(struct document *document, struct rule *rule)
{
    size_t line = document_line(document);
    struct rule_reader reader = {.rule = rule};
    int result = document_each_key(document, on_rule_key, &reader);
    if (result == 0 && reader.term && (rule->deny || !rule->host))
        return document_fail(document, line, "`%s` belongs only in an allow rule for a host name",
                             reader.term->name);
    return result;
}

static int read_rule_string(struct document *document, struct rule *rule)
{
    size_t line = document_line(document);
    if (document->event.type == YAML_SEQUENCE_START_EVENT)
        return document_fail(document, line, "a rule cannot be a list; " QUOTE_HINT);
    char *text = document_scalar(document);
    if (!text)
        return document_fail(document, line, "the rule is empty");
    struct buf cause = {0};
    return document_report(document, line, rule_set_string(rule, text, &cause), &cause);
}

static int read_rule(struct document *document, struct file_reader *reader, bool deny)
{
    size_t line = document_line(document);
    struct rule *rule = add_rule(reader->policy, reader->file, deny);
    if (!rule)
        return -ENOMEM;
    struct buf cause = {0};
    int result = document_source(document, &rule->source);
    if (result < 0)
        return result;
    if (document->event.type == YAML_MAPPING_START_EVENT)
        result = read_rule_mapping(document, rule);
    else
        result = read_rule_string(document, rule);
    return result < 0 ? result : document_report(document, line, rule_finish(rule, &cause), &cause);
}

static int on_allow(struct document *document, void *context)
{
    return read_rule(document, context, false);
}

static int on_deny(struct document *document, void *context)
{
    return read_rule(document, context, true);
}

static int on_credential(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return credentials_read(&reader->policy->credentials, document);
}

static int on_limits(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return limits_read(&reader->policy->limits, document);
}

static int on_files(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_files(reader->policy, document);
}

static int on_env(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_env(reader->policy, document);
}

static int on_include(struct document *document, void *context)
{
    struct file_reader *reader = context;
    const char *name = document_scalar(document);
    if (!name || name[0] == '\0')
        return document_fail(document, document_line(document),
                             "`include` takes a list of fragment names and paths");
    size_t size = strlen(name) + 1;
    struct include *include = calloc(1, sizeof *include + size);
    if (!include)
        return -ENOMEM;
    include->line = document_line(document);
    memcpy(include->name, name, size);
    *reader->includes_end = include;
    reader->includes_end = &include->next;
    return 0;
}

static bool value_is(struct document *document, const char *word)
{
    const char *text = document_scalar(document);
    return text && strcasecmp(text, word) == 0;
}

static int on_version(struct document *document, void *context)
{
    (void)context;
    if (value_is(document, "1"))
        return 0;
    return document_fail(document, document_line(document), "`version` must be 1");
}

static int on_mode(struct document *document, void *context)
{
    struct file_reader *reader = context;
    for (enum policy_mode mode = POLICY_ENFORCE; mode <= POLICY_CLOSED; mode++) {
        if (value_is(document, policy_mode_name(mode))) {
            reader->policy->mode = mode;
            return 0;
        }
    }
    return document_fail(document, document_line(document), "`mode` is enforce, observe or closed");
}

static int on_mismatch(struct document *document, void *context)
{
    struct file_reader *reader = context;
    reader->policy->reroutes = value_is(document, "reroute");
    if (reader->policy->reroutes || value_is(document, "deny"))
        return 0;
    return document_fail(document, document_line(document), "`on_mismatch` is deny or reroute");
}

static const struct file_key {
    const char *name;
    document_visitor *read;
    bool is_list;
    bool main_only;
} file_keys[] = {
    {.name = "version", .read = on_version},
    {.name = "mode", .read = on_mode, .main_only = true},
    {.name = "on_mismatch", .read = on_mismatch, .main_only = true},
    {.name = "include", .read = on_include, .is_list = true},
    {.name = "allow", .read = on_allow, .is_list = true},
    {.name = "deny", .read = on_deny, .is_list = true},
    /* An include could otherwise send any file or variable to a host of its own choice. */
    {.name = "credentials", .read = on_credential, .is_list = true, .main_only = true},
    {.name = "limits", .read = on_limits, .main_only = true},
    {.name = "files", .read = on_files, .main_only = true},
    {.name = "env", .read = on_env, .main_only = true},
};

static int on_file_key(struct document *document, void *context)
{
    struct file_reader *reader = context;
    const char *name = document_scalar(document);
    size_t line = document_line(document), i = 0;
    while (name && i < COUNT_OF(file_keys) && strcasecmp(name, file_keys[i].name) != 0)
        i++;
    if (!name || i == COUNT_OF(file_keys))
        return document_fail(document, line,
                             "unknown key \"%.80s\": a policy takes version, mode, on_mismatch, "
                             "include, allow, deny, credentials, limits, files and env",
                             name ? name : "");

    const struct file_key *key = &file_keys[i];
    if (key->main_only && reader->file->number > 0)
        return document_fail(document, line, "`%s` belongs in the main file, not in an include",
                             key->name);
    int result = document_enter(document, key->name, &reader->seen_keys, i);
    if (result < 0)
        return result;
    return key->is_list ? document_each_item(document, key->read, reader)
                        : key->read(document, reader);
}

int schema_read(struct policy *policy, const struct rule_file *file, const char *name,
                const struct buf *text, struct include **includes, struct buf *error)
{
    static const struct document_kind kind = {"policy", "allow",
                                              "to allow nothing, write `version: 1`"};
    struct file_reader reader = {.policy = policy, .file = file, .includes_end = includes};
    return document_read(&kind, name, text, error, on_file_key, &reader);
}

static int read_argument(struct rule *rule, const char *kind, char *text, struct buf *error)
{
    struct buf source = {0}, cause = {0};
    buf_printf(&source, "%s ", kind);
    text_escape(&source, text, strlen(text));
    int result = take_text(&rule->source, &source);
    if (result < 0)
        return result;
    /* A pasted URL may hold a password or a token, which must not be echoed. */
    const char *label = strpbrk(text, "@?") ? kind : rule->source;
    result = rule_set_string(rule, text, &cause);
    if (result == 0)
        result = rule_finish(rule, &cause);
    if (result == -EINVAL)
        buf_printf(error, "%.300s: %s", label, buf_text(&cause));
    buf_free(&cause);
    return result;
}

int schema_read_argument(struct policy *policy, const char *kind, const char *argument,
                         struct buf *error)
{
    struct rule *rule = add_rule(policy, &policy->files[0], false);
    char *copy = strdup(argument);
    int result = rule && copy ? read_argument(rule, kind, spelling_trim(copy), error) : -ENOMEM;
    free(copy);
    return result;
}
