/*
 * Learns `git`, `graphql` and `mcp`. A usage's `bodies` leads from a kind to a repository or a
 * path, from that to a key of the rule, and from that to a set of names. The log holds no values,
 * so `json` cannot be learned.
 */
#include <ctype.h>
#include <string.h>

#include "cli/log/learn.h"

enum {
    PLACES_MAX = 64,
    NAMES_MAX = 128,
};

static json_t *child_of(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

/* The workload chose it, so it must not act as a pattern. */
static bool is_literal(const char *text)
{
    for (const char *c = text; c && *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("/-._~+@", *c))
            return false;
    return text && *text;
}

/* Returns whether all of them could be kept. */
static bool add_names(json_t *set, const json_t *names, const char *suffix)
{
    size_t i, kept = 0;
    const json_t *name;
    json_array_foreach (names, i, name) {
        json_t *key =
            json_sprintf("%s%s", json_is_string(name) ? json_string_value(name) : "", suffix);
        if (is_literal(json_string_value(name)) && json_object_size(set) < NAMES_MAX)
            kept += json_object_set_new(set, json_string_value(key), json_true()) == 0;
        json_decref(key);
    }
    return kept == json_array_size(names);
}

enum body_kind learn_body_kind(const json_t *record)
{
    enum body_kind kind = BODY_GIT;
    while (kind < BODY_JSON && !json_object_get(record, body_kind_name(kind)))
        kind++;
    return kind;
}

bool learn_note_body(struct usage *usage, const json_t *record, const char *path)
{
    static const char *const lists[] = {"push", "options", "mutations", "subscriptions", "tools"};
    enum body_kind kind = learn_body_kind(record);
    if (kind == BODY_JSON)
        return false;
    const json_t *found = json_object_get(record, body_kind_name(kind));
    const char *place = kind == BODY_GIT
                            ? json_string_value(json_array_get(json_object_get(found, "repos"), 0))
                            : path;
    usage->bodies = usage->bodies ? usage->bodies : json_object();
    json_t *places = child_of(usage->bodies, body_kind_name(kind));
    bool fits = is_literal(place) &&
                (json_object_size(places) < PLACES_MAX || json_object_get(places, place));
    json_t *terms = fits ? child_of(places, place) : NULL;
    fits &= !field_flag(found, "cut");
    for (size_t i = 0; terms && i < COUNT_OF(lists); i++)
        if (json_object_get(found, lists[i]))
            fits &= add_names(child_of(terms, lists[i]), json_object_get(found, lists[i]), "");
    if (terms && json_object_get(found, "options"))
        fits &= add_names(child_of(terms, "options"), json_object_get(found, "options"), "=*");
    if (terms && json_object_get(found, "delete")) {
        fits &= add_names(child_of(terms, "push"), json_object_get(found, "delete"), "");
        json_object_set_new(terms, "delete", json_true());
    }
    usage->omitted += !fits;
    return true;
}

static json_t *make_rule(const struct usage *usage, enum body_kind kind, const char *place,
                         json_t *sets)
{
    json_t *terms = kind == BODY_GIT ? json_pack("{s[s]}", "repos", place) : json_object(), *value;
    const char *key;
    json_object_foreach (sets, key, value)
        json_object_set_new(terms, key, json_is_object(value) ? learn_keys_of(value) : json_true());
    if (kind == BODY_GIT)
        return json_pack("{so}", "git", terms);
    /* This rule takes all the path's requests, such as the GET that opens a stream. */
    json_object_foreach (usage->methods, key, value)
        json_object_del(value, place);
    return json_pack("{s[s] so}", "paths", place, body_kind_name(kind), terms);
}

json_t *learn_body_rules(const struct usage *usage)
{
    json_t *rules = json_array();
    for (enum body_kind kind = BODY_GIT; kind < BODY_JSON; kind++) {
        json_t *places = json_object_get(usage->bodies, body_kind_name(kind));
        json_t *names = learn_keys_of(places), *name;
        size_t i;
        json_array_foreach (names, i, name) {
            const char *place = json_string_value(name);
            /* Two rules for one path would not load. */
            if (kind != BODY_MCP ||
                !json_object_get(json_object_get(usage->bodies, "graphql"), place))
                json_array_append_new(
                    rules, make_rule(usage, kind, place, json_object_get(places, place)));
        }
        json_decref(names);
    }
    return rules;
}
