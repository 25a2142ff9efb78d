/* The keys `git`, `graphql`, `mcp` and `json`. Each is kept as JSON, with its lists sorted. */
#include <errno.h>
#include <stdlib.h>

#include "base/suggest.h"
#include "policy/model.h"
#include "wire/json_body.h"

enum {
    ENTRIES_MAX = 256,
    REPOS_MAX = 128,
    KEYS_MAX = 4,
};

static const struct {
    const char *keys[KEYS_MAX + 1], *example;
} kinds[BODY_KINDS] = {
    [BODY_GIT] = {{"repos", "push", "delete", "options"},
                  "{repos: [acme/app], push: [\"refs/heads/agent/**\"]}"},
    [BODY_GRAPHQL] = {{"queries", "mutations", "subscriptions"}, "{mutations: [createIssue]}"},
    [BODY_MCP] = {{"tools", "ask"}, "{tools: [search], ask: [create_issue]}"},
    [BODY_JSON] = {{NULL}, "{/model: [small, large]}"},
};

struct terms_reader {
    struct request_terms *terms;
    const char *kind, *key;
    json_t *list;
};

static int compare_values(const json_t *one, const json_t *other)
{
    if (json_typeof(one) != json_typeof(other))
        return json_typeof(one) < json_typeof(other) ? -1 : 1;
    if (json_is_string(one))
        return strcmp(json_string_value(one), json_string_value(other));
    return (json_real_value(one) > json_real_value(other)) -
           (json_real_value(one) < json_real_value(other));
}

static int insert(json_t *list, json_t *value)
{
    if (!value)
        return -ENOMEM;
    size_t at = 0;
    while (at < json_array_size(list) && compare_values(json_array_get(list, at), value) < 0)
        at++;
    if (json_equal(json_array_get(list, at), value)) {
        json_decref(value);
        return 0;
    }
    return json_array_insert_new(list, at, value) ? -ENOMEM : 0;
}

/* Drops what a repository's URL has around its name. */
static char *trim_repo(char *text)
{
    text += strspn(text, "/");
    size_t size = strlen(text);
    size -= size > 0 && text[size - 1] == '/';
    size -= size > 4 && memcmp(text + size - 4, ".git", 4) == 0 ? 4 : 0;
    text[size] = '\0';
    return text;
}

static const char *name_fault(const char *key, const char *text)
{
    const char *stars = strstr(text, "**");
    if (!*text)
        return "has an empty entry";
    if (strcmp(key, "options") != 0 && strpbrk(text, " ,|"))
        return "takes a list, as in [one, two]";
    if (strcmp(key, "repos") == 0 && strpbrk(text, ":@?#"))
        return "takes a repository's path, as in acme/app, with no scheme or host";
    if (strcmp(key, "push") != 0)
        return NULL;
    if (strncmp(text, "refs/", 5) != 0)
        return "takes whole refs, as in refs/heads/main or \"refs/tags/v*\"";
    return stars && (stars[2] || stars[-1] != '/') ? "takes ** only as a ref's last part" : NULL;
}

static int on_name(struct document *document, void *context)
{
    struct terms_reader *reader = context;
    char *text = document_scalar(document);
    if (text && strcmp(reader->key, "repos") == 0)
        text = trim_repo(text);
    const char *fault = text ? name_fault(reader->key, text) : "takes a list of plain values";
    if (!fault && document->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        spelling_flag(&(bool){false}, text))
        fault = "takes names, not true or false: write [\"*\"] for all, or [] for none";
    if (!fault && json_array_size(reader->list) == ENTRIES_MAX)
        fault = "has more than 256 entries";
    if (fault)
        return document_fail(document, document_line(document), "`%s.%s` %s", reader->kind,
                             reader->key, fault);
    return insert(reader->list, json_string(text));
}

/* Unquoted, a number, true, false and null are what they are in JSON. */
static int on_value(struct document *document, void *context)
{
    struct terms_reader *reader = context;
    const yaml_event_t *event = &document->event;
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.length >= JSON_WHOLE_TEXT_SIZE ||
        json_array_size(reader->list) == ENTRIES_MAX)
        return document_fail(
            document, document_line(document),
            "a key of `json` takes a list of up to 256 plain values, of up to 255 bytes");
    const char *text = document_exact(document);
    json_t *value = text ? NULL : json_null();
    if (text && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        value = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    return insert(reader->list, value ? value : json_string(text));
}

static bool is_pointer(const char *text)
{
    for (const char *mark = text; (mark = strchr(mark, '~')); mark++)
        if (mark[1] != '0' && mark[1] != '1')
            return false;
    for (const char *star = text + 1; text[0] && (star = strchr(star, '*')); star++)
        if (star[-1] != '/' || (star[1] && star[1] != '/'))
            return false;
    return text[0] == '/' && strlen(text) < POINTER_SIZE;
}

static int find_key(struct document *document, struct terms_reader *reader, const char **name)
{
    enum body_kind kind = reader->terms->body_kind;
    size_t line = document_line(document);
    if (kind == BODY_JSON)
        return is_pointer(*name) && json_object_size(reader->terms->body) < ENTRIES_MAX
                   ? 0
                   : document_fail(document, line,
                                   "`json` takes up to 256 JSON pointers, as in /tools/*/type, and "
                                   "not \"%.80s\"",
                                   *name);
    struct suggestion near = {.typed = *name};
    for (const char *const *key = kinds[kind].keys; *key; key++) {
        suggest_consider(&near, *key);
        if (strcasecmp(*name, *key) == 0) {
            *name = *key;
            return 0;
        }
    }
    return document_fail(document, line, "unknown key \"%.80s\"%s: write `%s: %s`", *name,
                         suggest_text(&near, ""), reader->kind, kinds[kind].example);
}

static int read_delete(struct document *document, json_t *terms)
{
    const char *text = document_scalar(document);
    bool flag;
    if (!text || !spelling_flag(&flag, text))
        return document_fail(document, document_line(document), "`git.delete` is true or false");
    return json_object_set_new(terms, "delete", json_boolean(flag)) ? -ENOMEM : 0;
}

static int on_key(struct document *document, void *context)
{
    struct terms_reader *reader = context;
    json_t *terms = reader->terms->body;
    const char *name = document_scalar(document);
    size_t line = document_line(document);
    name = name ? name : "";
    int result = find_key(document, reader, &name);
    if (result < 0)
        return result;
    if (json_object_get(terms, name))
        return document_fail(document, line, "`%.80s` is repeated", name);
    if (json_object_set_new(terms, name, reader->list = json_array()))
        return -ENOMEM;
    bool is_json = reader->terms->body_kind == BODY_JSON;
    reader->key = is_json ? "" : name;
    if ((result = document_next(document)) < 0)
        return result;
    if (strcmp(reader->key, "delete") == 0)
        return read_delete(document, terms);
    if (document->event.type == YAML_SCALAR_EVENT && !document_exact(document))
        return document_fail(document, line, "a key of `%s` has no value: for none, write []",
                             reader->kind);
    return document_each_item(document, is_json ? on_value : on_name, reader);
}

int body_terms_read(struct request_terms *terms, enum body_kind kind, struct document *document)
{
    struct terms_reader reader = {.terms = terms, .kind = body_kind_name(kind)};
    size_t line = document_line(document);
    if (terms->body)
        return document_fail(document, line,
                             "a rule has one of `git`, `graphql`, `mcp` and `json`: write a rule "
                             "for each, with its own `paths`");
    if (document->event.type != YAML_MAPPING_START_EVENT)
        return document_fail(document, line, "`%s` takes keys, as in `%s: %s`", reader.kind,
                             reader.kind, kinds[kind].example);
    terms->body_kind = kind;
    terms->body = json_object();
    return terms->body ? document_each_key(document, on_key, &reader) : -ENOMEM;
}

/* A git rule matches the paths of its repositories, and no others. */
static int add_repo_paths(struct rule *rule, const char *repo, struct buf *cause)
{
    static const char *const ends[] = {"info/refs", "git-upload-pack", "git-receive-pack",
                                       "info/lfs/**"};
    size_t forms = repo[strlen(repo) - 1] == '*' ? 1 : 2;
    int result = 0;
    for (size_t i = 0; result == 0 && i < forms * COUNT_OF(ends); i++) {
        struct buf text = {0};
        char *path = NULL;
        buf_printf(&text, "/%s%s/%s", repo, i % forms ? ".git" : "", ends[i / forms]);
        if ((result = take_text(&path, &text)) == 0)
            result = rule_add_path(rule, path, cause);
        free(path);
    }
    return result;
}

static int finish_git(struct rule *rule, struct buf *cause)
{
    json_t *terms = rule->requests.body, *repos = json_object_get(terms, "repos"), *repo;
    if (rule->requests.methods || rule->requests.paths)
        return refuse(cause, "`git` chooses its own methods and paths: put `methods` and `paths` "
                             "in a rule of their own");
    if (json_array_size(repos) == 0 || json_array_size(repos) > REPOS_MAX)
        return refuse(cause,
                      "`git.repos` lists from 1 to %d repositories, such as acme/app or "
                      "\"*/*\"",
                      REPOS_MAX);
    if (json_is_false(json_object_get(terms, "delete")))
        json_object_del(terms, "delete");
    if (json_array_size(json_object_get(terms, "push")) == 0)
        json_object_del(terms, "push");
    if (json_object_get(terms, "delete") && !json_object_get(terms, "push"))
        return refuse(cause, "`git.delete` has no effect without `git.push`");
    size_t i;
    int result = 0;
    json_array_foreach (repos, i, repo)
        result = result ? result : add_repo_paths(rule, json_string_value(repo), cause);
    return result;
}

int body_terms_finish(struct rule *rule, struct buf *cause)
{
    struct request_terms *terms = &rule->requests;
    if (terms->body && terms->upgrade == CHOICE_YES)
        return refuse(cause, "`upgrade: true` would let messages pass that `%s` cannot read",
                      body_kind_name(terms->body_kind));
    if (terms->body_kind == BODY_JSON && json_object_size(terms->body) == 0)
        return refuse(cause, "`json` is empty: fill it or remove it");
    return terms->body_kind == BODY_GIT ? finish_git(rule, cause) : 0;
}

void body_terms_describe(struct buf *out, const struct request_terms *terms)
{
    char *text = json_dumps(terms->body, JSON_SORT_KEYS | JSON_ENSURE_ASCII);
    out->failed |= !text;
    buf_printf(out, "%s: %s", body_kind_name(terms->body_kind), text ? text : "");
    free(text);
}
