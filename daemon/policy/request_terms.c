#include "policy/request_terms.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/policy.h"
#include "policy/rule.h"

static int compare_methods(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int compare_paths(const void *left, const void *right)
{
    const struct path *a = left, *b = right;
    return strcmp(a->readings[PATH_LITERAL], b->readings[PATH_LITERAL]);
}

/* Narrower than a token, so that "GET|HEAD" is not taken for one method. */
static bool is_method_char(char c, bool first)
{
    return isalpha((unsigned char)c) || c == '-' || c == '_' ||
           (!first && (isdigit((unsigned char)c) || c == '.'));
}

int rule_add_method(struct rule *rule, char *text, struct buf *cause)
{
    struct request_terms *terms = &rule->requests;
    size_t size = 0;
    for (; is_method_char(text[size], size == 0); size++)
        text[size] = (char)toupper((unsigned char)text[size]);
    if (strcmp(text, "*") == 0 || strcmp(text, "ANY") == 0 || strcmp(text, "ALL") == 0)
        return refuse(cause, "to allow every method, leave `methods` out");
    if (size == 0 || size >= HTTP_METHOD_SIZE || text[size] != '\0')
        return refuse(cause, "\"%.80s\" is not one method: write a list, as in [GET, HEAD]", text);
    if (policy_method_is_barred(text))
        return refuse(cause, "%s is never forwarded: remove it from `methods`", text);
    if (terms->method_count == RULE_MAX_METHODS)
        return refuse(cause, "`methods` has more than %d entries", RULE_MAX_METHODS);

    void *methods = grow(terms->methods, terms->method_count, sizeof *terms->methods);
    if (!methods)
        return -ENOMEM;
    terms->methods = methods;
    memcpy(terms->methods[terms->method_count++], text, size + 1);
    return 0;
}

int rule_add_path(struct rule *rule, char *text, struct buf *cause)
{
    struct request_terms *terms = &rule->requests;
    if (terms->path_count == SPAN_MAX_PATHS)
        return refuse(cause, "`paths` has more than %d entries", SPAN_MAX_PATHS);
    struct path *paths = grow(terms->paths, terms->path_count, sizeof *paths);
    if (!paths)
        return -ENOMEM;
    terms->paths = paths;
    paths[terms->path_count] = (struct path){0};
    return pattern_parse(&paths[terms->path_count++], text, cause);
}

static int set_choice(enum choice *choice, const char *key, const char *text, struct buf *cause)
{
    bool flag;
    if (!spelling_flag(&flag, text))
        return refuse(cause, "`%s` is true or false, not \"%.80s\"", key, text);
    *choice = flag ? CHOICE_YES : CHOICE_NO;
    return 0;
}

int rule_set_upgrade(struct rule *rule, char *text, struct buf *cause)
{
    return set_choice(&rule->requests.upgrade, "upgrade", text, cause);
}

int rule_set_inspect(struct rule *rule, char *text, struct buf *cause)
{
    return set_choice(&rule->requests.inspect, "inspect", text, cause);
}

int rule_set_ask(struct rule *rule, char *text, struct buf *cause)
{
    return set_choice(&rule->requests.ask, "ask", text, cause);
}

static void sort_methods(struct request_terms *terms)
{
    qsort(terms->methods, terms->method_count, sizeof *terms->methods, compare_methods);
    size_t kept = 1;
    for (size_t i = 1; i < terms->method_count; i++) {
        if (compare_methods(terms->methods[kept - 1], terms->methods[i]) != 0)
            memmove(terms->methods[kept++], terms->methods[i], sizeof *terms->methods);
    }
    terms->method_count = kept;
}

static void sort_paths(struct request_terms *terms)
{
    qsort(terms->paths, terms->path_count, sizeof *terms->paths, compare_paths);
    size_t kept = 1;
    for (size_t i = 1; i < terms->path_count; i++) {
        if (compare_paths(&terms->paths[kept - 1], &terms->paths[i]) != 0)
            terms->paths[kept++] = terms->paths[i];
        else
            path_free(&terms->paths[i]);
    }
    terms->path_count = kept;
}

void request_terms_serialise(struct buf *out, const struct request_terms *terms)
{
    for (size_t i = 0; i < terms->method_count; i++)
        buf_printf(out, " method=%s", terms->methods[i]);
    for (size_t i = 0; i < terms->path_count; i++) {
        buf_append_text(out, " path=");
        pattern_format(out, &terms->paths[i]);
    }
}

/* Every term must be written here: the policy's hash and the check for repeats rest on it. */
static int digest(struct request_terms *terms)
{
    struct buf text = {0};
    buf_append_text(&text, terms->upgrade == CHOICE_YES ? "inspect upgrade" : "inspect");
    if (terms->ask == CHOICE_YES)
        buf_append_text(&text, " ask");
    request_terms_serialise(&text, terms);
    if (terms->body) {
        buf_append_text(&text, " ");
        body_terms_describe(&text, terms);
    }
    return take_digest(&terms->digest, &text);
}

int request_terms_finish(struct request_terms *terms, struct buf *cause)
{
    bool needs_reading =
        request_terms_restrict(terms) || terms->upgrade != CHOICE_UNSET || terms->counted;
    if (terms->body && terms->inspect == CHOICE_NO)
        return refuse(cause, "`inspect: false` contradicts `%s`: remove one or the other",
                      body_kind_name(terms->body_kind));
    if (needs_reading && terms->inspect == CHOICE_NO)
        return refuse(cause, "`inspect: false` contradicts `methods`, `paths`, `upgrade`, `ask` "
                             "and the limits `requests` and `url`, which need requests to be "
                             "read: remove one or the other");
    if (terms->upgrade == CHOICE_NO && !request_terms_restrict(terms))
        return refuse(cause, "`upgrade: false` has no effect without `methods` or `paths`");
    if (terms->methods)
        sort_methods(terms);
    if (terms->paths)
        sort_paths(terms);
    return needs_reading || terms->inspect == CHOICE_YES ? digest(terms) : 0;
}

void request_terms_release(struct request_terms *terms)
{
    for (size_t i = 0; i < terms->path_count; i++)
        path_free(&terms->paths[i]);
    free(terms->paths);
    free(terms->methods);
    free(terms->digest);
    json_decref(terms->body);
}

bool request_terms_restrict(const struct request_terms *terms)
{
    return terms->method_count > 0 || terms->path_count > 0 || terms->ask == CHOICE_YES ||
           terms->body;
}

bool request_terms_match_method(const struct request_terms *terms, const char *method)
{
    return terms->method_count == 0 || bsearch(method, terms->methods, terms->method_count,
                                               sizeof *terms->methods, compare_methods);
}

bool request_terms_match_path(const struct request_terms *terms, const struct path *path)
{
    for (size_t i = 0; i < terms->path_count; i++) {
        if (pattern_matches(&terms->paths[i], path))
            return true;
    }
    return terms->path_count == 0;
}

bool request_terms_resemble(const struct request_terms *terms, const char *method,
                            const struct path *path)
{
    bool has_method = terms->method_count == 0, has_path = terms->path_count == 0;
    for (size_t i = 0; !has_method && i < terms->method_count; i++)
        has_method = strcasecmp(method, terms->methods[i]) == 0;
    for (size_t i = 0; has_method && !has_path && i < terms->path_count; i++)
        has_path = pattern_resembles(&terms->paths[i], path);
    return has_method && has_path;
}

bool request_terms_cover(const struct request_terms *wide, const struct request_terms *narrow)
{
    static char any[] = {'/', PATH_DOUBLE_STAR, '\0'};
    static const struct path any_path = {{any, any, any}};

    bool covers = narrow->method_count > 0 || wide->method_count == 0;
    for (size_t i = 0; covers && i < narrow->method_count; i++)
        covers = request_terms_match_method(wide, narrow->methods[i]);
    for (size_t i = 0; covers && i < narrow->path_count; i++)
        covers = request_terms_match_path(wide, &narrow->paths[i]);
    return covers && (narrow->path_count > 0 || request_terms_match_path(wide, &any_path));
}

bool request_terms_shadow(const struct request_terms *earlier, const struct request_terms *later)
{
    static char post[][HTTP_METHOD_SIZE] = {"POST"};
    struct request_terms posts = {
        .methods = post, .method_count = 1, .paths = later->paths, .path_count = later->path_count};
    return later->body && !earlier->body && earlier->ask != CHOICE_YES &&
           request_terms_match_method(later, *post) && request_terms_cover(earlier, &posts);
}

bool request_terms_refine(const struct request_terms *narrow, const struct request_terms *wide)
{
    if ((narrow->ask == CHOICE_YES) != (wide->ask == CHOICE_YES) || narrow->body || wide->body)
        return true;
    return narrow->upgrade == CHOICE_YES && wide->upgrade != CHOICE_YES &&
           request_terms_restrict(wide);
}

void request_terms_describe(struct buf *out, const struct request_terms *terms)
{
    bool is_git = terms->body_kind == BODY_GIT;
    if (terms->method_count == 0 && !is_git)
        buf_append_text(out, "any method");
    for (size_t i = 0; i < terms->method_count; i++)
        buf_printf(out, "%s%s", i > 0 ? ", " : "", terms->methods[i]);
    for (size_t i = 0; !is_git && i < terms->path_count; i++) {
        buf_append_text(out, i > 0 ? ", " : " ");
        pattern_format(out, &terms->paths[i]);
    }
    if (terms->body) {
        buf_append_text(out, is_git ? "" : " with ");
        body_terms_describe(out, terms);
    }
    if (terms->upgrade == CHOICE_YES)
        buf_append_text(out, " (with upgrades)");
    if (terms->ask == CHOICE_YES)
        buf_append_text(out, " (with approval)");
}
