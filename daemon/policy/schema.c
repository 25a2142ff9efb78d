/* The keys of a policy file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "policy/model.h"

#define QUOTE_HINT "put an IPv6 rule in quotes, as in \"[2001:db8::7]:443\""

typedef int rule_setter(struct rule *rule, char *text, struct buf *cause);

static const struct rule_key {
    const char *name;
    rule_setter *set; /* NULL where it has keys of its own */
    enum body_kind body_kind;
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
    {.name = "git", .body_kind = BODY_GIT, .is_term = true},
    {.name = "graphql", .body_kind = BODY_GRAPHQL, .is_term = true},
    {.name = "mcp", .body_kind = BODY_MCP, .is_term = true},
    {.name = "json", .body_kind = BODY_JSON, .is_term = true},
    {.name = "limits"},
};

struct file_reader {
    struct file_content *content;
    bool is_include, is_shipped;
    struct rule **rules_end;
    struct include **includes_end;
    unsigned seen_keys;
};

struct rule_reader {
    struct rule *rule;
    unsigned seen_keys;
    const struct rule_key *key, *term; /* the current key, and any term among those seen */
    size_t value_count;
};

/* The file owns the rule from the start, so that no failure has to free it. */
static struct rule *add_rule(struct file_reader *reader, bool deny)
{
    struct rule *rule = calloc(1, sizeof *rule);
    if (!rule)
        return NULL;
    rule->included = reader->is_include;
    rule->deny = deny;
    *reader->rules_end = rule;
    reader->rules_end = &rule->next;
    reader->content->rule_count++;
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
    struct suggestion near = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(rule_keys); i++)
        suggest_consider(&near, rule_keys[i].name);
    return document_fail(
        document, line,
        "unknown key \"%.80s\"%s: a rule takes host, cidr, ports, protocol, "
        "addresses, ech, methods, paths, upgrade, inspect, ask, git, graphql, mcp, json and limits",
        name, suggest_text(&near, ""));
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
    if (key->body_kind) {
        reader->term = key;
        return body_terms_read(&reader->rule->requests, key->body_kind, document);
    }
    if (!key->set)
        return read_rule_limits(document, reader->rule);
    reader->value_count = 0;
    result = key->is_list ? document_each_item(document, on_rule_value, reader)
                          : on_rule_value(document, reader);
    /* An address rule may say `inspect: false`, since an address can be a sibling too. */
    bool opts_out = key->set == rule_set_inspect && rule_opts_out(reader->rule);
    if (key->is_term && (!opts_out || reader->rule->deny))
        reader->term = key;
    if (result == 0 && reader->value_count == 0)
        return document_fail(document, line, "`%s` is empty: fill it or remove it", key->name);
    return result;
}

static int check_term(const struct rule_reader *reader, struct buf *cause)
{
    if (reader->term && (reader->rule->deny || !reader->rule->host))
        return refuse(cause, "`%s` belongs only in an allow rule for a host name",
                      reader->term->name);
    return 0;
}

static int read_rule_mapping(struct document *document, struct rule *rule)
{
    size_t line = document_line(document);
    struct rule_reader reader = {.rule = rule};
    struct buf cause = {0};
    int result = document_each_key(document, on_rule_key, &reader);
    return result < 0 ? result
                      : document_report(document, line, check_term(&reader, &cause), &cause);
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
    struct rule *rule = add_rule(reader, deny);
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
    if (result == 0)
        result = document_report(document, line, rule_finish(rule, &cause), &cause);
    if (result == 0 && doubts_find(rule, false, &cause))
        buf_printf(&reader->content->doubts, "%s: %s%c", rule->source, buf_text(&cause), '\0');
    buf_free(&cause);
    return result < 0 ? result : siblings_note_denial(&reader->content->denied_domains, rule);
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
    return credentials_read(&reader->content->settings.credentials, document);
}

static int on_limits(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return limits_read(&reader->content->settings.limits, document);
}

static int on_files(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_files(&reader->content->settings, document);
}

static int on_env(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_env(&reader->content->settings, document);
}

static int on_command(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_command(&reader->content->settings, document);
}

static int on_quiet(struct document *document, void *context)
{
    struct file_reader *reader = context;
    return access_read_quiet(&reader->content->settings, document);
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
            reader->content->settings.mode = mode;
            return 0;
        }
    }
    return document_fail(document, document_line(document),
                         "`mode` is enforce, observe, ask or closed");
}

static int on_mismatch(struct document *document, void *context)
{
    struct file_reader *reader = context;
    reader->content->settings.reroutes = value_is(document, "reroute");
    if (reader->content->settings.reroutes || value_is(document, "deny"))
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
    {.name = "command", .read = on_command, .main_only = true},
    {.name = "quiet", .read = on_quiet, .main_only = true},
};

static int on_file_key(struct document *document, void *context)
{
    struct file_reader *reader = context;
    const char *name = document_scalar(document);
    size_t line = document_line(document), i = 0;
    struct suggestion near = {.typed = name};
    while (name && i < COUNT_OF(file_keys) && strcasecmp(name, file_keys[i].name) != 0)
        suggest_consider(&near, file_keys[i++].name);
    if (!name || i == COUNT_OF(file_keys))
        return document_fail(
            document, line,
            "unknown key \"%.80s\"%s: a policy takes version, mode, on_mismatch, "
            "include, allow, deny, credentials, limits, files, env, command and quiet",
            name ? name : "", suggest_text(&near, ""));

    const struct file_key *key = &file_keys[i];
    if (key->main_only && reader->is_include && !reader->is_shipped)
        return document_fail(document, line, "`%s` belongs in the main file, not in an include",
                             key->name);
    int result = document_enter(document, key->name, &reader->seen_keys, i);
    if (result < 0)
        return result;
    return key->is_list ? document_each_item(document, key->read, reader)
                        : key->read(document, reader);
}

static int read_argument_mapping(struct rule_reader *reader, const char *label, const char *text,
                                 struct buf *error)
{
    static const struct document_kind kind = {.noun = "rule", .is_argument = true};
    struct buf yaml = {0};
    buf_append_text(&yaml, text);
    int result =
        yaml.failed ? -ENOMEM : document_read(&kind, label, &yaml, error, on_rule_key, reader);
    buf_free(&yaml);
    return result;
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
    struct rule_reader reader = {.rule = rule};
    bool is_mapping = text[0] == '{';
    if (is_mapping && (result = read_argument_mapping(&reader, label, text, error)) < 0)
        return result;
    result = is_mapping ? check_term(&reader, &cause) : rule_set_string(rule, text, &cause);
    if (result == 0)
        result = rule_finish(rule, &cause);
    if (result == 0 && doubts_find(rule, true, &cause))
        result = -EINVAL;
    if (result == -EINVAL)
        buf_printf(error, "%.300s: %s", label, buf_text(&cause));
    buf_free(&cause);
    return result;
}

/* Rules as arguments, each ended by a NUL. `kind`, such as "--allow", begins their sources. */
static int read_arguments(struct file_reader *reader, const char *kind, const struct buf *text,
                          struct buf *error)
{
    int result = 0;
    for (size_t at = 0; result == 0 && at < buf_size(text);) {
        char *copy = strndup((const char *)buf_data(text) + at, buf_size(text) - at);
        struct rule *rule = copy ? add_rule(reader, false) : NULL;
        at += rule ? strlen(copy) + 1 : 0;
        result = rule ? read_argument(rule, kind, spelling_trim(copy), error) : -ENOMEM;
        free(copy);
    }
    return result;
}

static int read_content(const struct policy_file *file, struct file_content *content,
                        struct buf *error)
{
    static const struct document_kind kind = {.noun = "policy",
                                              .typical_key = "allow",
                                              .if_empty = "to allow nothing, write `version: 1`"};
    struct file_reader reader = {.content = content,
                                 .is_include = file->kind >= POLICY_FILE_INCLUDE,
                                 .is_shipped = file->kind >= POLICY_FILE_FRAGMENT,
                                 .rules_end = &content->rules,
                                 .includes_end = &content->includes};
    if (file->kind == POLICY_FILE_ALLOW)
        return read_arguments(&reader, "--allow", &file->text, error);
    if (file->kind == POLICY_FILE_GRANTS)
        return read_arguments(&reader, "grant", &file->text, error);
    int result = document_read(&kind, file->name, &file->text, error, on_file_key, &reader);
    return result < 0 ? result : credentials_index(&content->settings.credentials, error);
}

int schema_parse(struct policy_file *file, struct buf *error)
{
    if (file->content)
        return 0;
    struct file_content *content = calloc(1, sizeof *content);
    int result = content ? read_content(file, content, error) : -ENOMEM;
    if (result < 0) {
        schema_free(content);
        return result;
    }
    struct rule **end = &content->special_rules;
    for (struct rule *rule = content->rules; rule; rule = rule->next) {
        if (rule_is_special(rule)) {
            *end = rule;
            end = &rule->next_special;
        }
    }
    file->content = content;
    return 0;
}

void schema_free(struct file_content *content)
{
    if (!content)
        return;
    if (content->index)
        index_free(content->index);
    free(content->index);
    buf_free(&content->doubts);
    siblings_free_domains(&content->denied_domains);
    for (struct rule *rule = content->rules, *next; rule; rule = next) {
        next = rule->next;
        rule_release(rule);
        free(rule);
    }
    for (struct include *include = content->includes, *next; include; include = next) {
        next = include->next;
        free(include);
    }
    credentials_free(&content->settings.credentials);
    access_free(&content->settings);
    free(content);
}
