/*
 * The root fields of a document (GraphQL, October 2021, sections 2.1 to 2.12). Arguments and nested
 * selections are split into tokens and skipped: a server runs nothing that it cannot parse.
 */
#include <ctype.h>

#include "wire/graphql.h"

#define DOCUMENT_MAX_BYTES MIB
#define INVALID "the GraphQL document is not valid"
#define AMBIGUOUS "servers differ on a string or comment of the GraphQL document: use a variable"

/* Any other token is its punctuation mark. */
enum {
    END = 0,
    NAME = 'a',
    LITERAL = '0',
    SPREAD = '.',
    NAME_SIZE_MAX = 256,
};

struct parser {
    const uint8_t *at, *end;
    int token;
    char name[NAME_SIZE_MAX]; /* of the last NAME */
    const char *fault;
};

static void fail(struct parser *parser, const char *fault)
{
    parser->fault = parser->fault ? parser->fault : fault;
    parser->at = parser->end;
    parser->token = END;
}

static bool skip(struct parser *parser, const char *text)
{
    size_t size = strlen(text);
    bool found = (size_t)(parser->end - parser->at) >= size && memcmp(parser->at, text, size) == 0;
    parser->at += found ? size : 0;
    return found;
}

static bool next_is_in(const struct parser *parser, const char *set)
{
    return parser->at < parser->end && *parser->at && strchr(set, *parser->at);
}

/* Lexers differ on which characters end a line. */
static void skip_comment(struct parser *parser)
{
    while (parser->at < parser->end && !skip(parser, "\n") && !skip(parser, "\r\n")) {
        if (skip(parser, "\u2028") || skip(parser, "\u2029") || skip(parser, "\xc2\x85") ||
            (*parser->at < ' ' && *parser->at != '\t'))
            fail(parser, AMBIGUOUS);
        else
            parser->at++;
    }
}

/* They also differ on a backslash before a quote here, and on a fourth quote. */
static void skip_block_string(struct parser *parser)
{
    while (!parser->fault && !skip(parser, "\"\"\"")) {
        if (parser->at == parser->end)
            fail(parser, INVALID);
        else if (skip(parser, "\\\"") || *parser->at++ == '\0')
            fail(parser, AMBIGUOUS);
    }
    if (next_is_in(parser, "\""))
        fail(parser, AMBIGUOUS);
}

static void skip_string(struct parser *parser)
{
    while (!parser->fault && !skip(parser, "\"")) {
        bool is_bad_escape = skip(parser, "\\") && !next_is_in(parser, "\"\\/bfnrtu");
        if (is_bad_escape || parser->at == parser->end ||
            (*parser->at < ' ' && *parser->at != '\t'))
            fail(parser, INVALID);
        else
            parser->at++;
    }
}

static void take_name(struct parser *parser)
{
    size_t size = 0;
    while (parser->at < parser->end && (isalnum(*parser->at) || *parser->at == '_') &&
           size < sizeof parser->name - 1)
        parser->name[size++] = (char)*parser->at++;
    parser->name[size] = '\0';
    parser->token = NAME;
    if (size == sizeof parser->name - 1)
        fail(parser, "a name in the GraphQL document has more than 254 bytes");
}

static void advance(struct parser *parser)
{
    for (;;) {
        if (skip(parser, "#"))
            skip_comment(parser);
        else if (next_is_in(parser, " \t\r\n,"))
            parser->at++;
        else if (!skip(parser, "\ufeff"))
            break;
    }
    parser->token = LITERAL;
    if (parser->at == parser->end)
        parser->token = END;
    else if (isalpha(*parser->at) || *parser->at == '_')
        take_name(parser);
    else if (skip(parser, "..."))
        parser->token = SPREAD;
    else if (skip(parser, "\"\"\""))
        skip_block_string(parser);
    else if (skip(parser, "\""))
        skip_string(parser);
    else if (next_is_in(parser, "!$&():=@[]{|}"))
        parser->token = *parser->at++;
    else if (next_is_in(parser, "0123456789+-."))
        parser->at++;
    else
        fail(parser, INVALID);
}

static bool take(struct parser *parser, int token)
{
    bool found = parser->token == token;
    if (found)
        advance(parser);
    return found;
}

static void expect(struct parser *parser, int token)
{
    if (!take(parser, token))
        fail(parser, INVALID);
}

static bool take_word(struct parser *parser, const char *word)
{
    return parser->token == NAME && strcmp(parser->name, word) == 0 && take(parser, NAME);
}

static void skip_group(struct parser *parser, int open, int close)
{
    for (size_t depth = take(parser, open); depth > 0 && !parser->fault; advance(parser)) {
        depth += parser->token == open;
        depth -= parser->token == close;
        if (parser->token == END)
            fail(parser, INVALID);
    }
}

static void skip_arguments_and_directives(struct parser *parser)
{
    skip_group(parser, '(', ')');
    while (take(parser, '@')) {
        expect(parser, NAME);
        skip_group(parser, '(', ')');
    }
}

/* In a set of selections, a field's name leads to true and a spread's to false. */
static void add_selection(struct parser *parser, json_t *set, const char *name, bool is_field)
{
    struct buf key = {0};
    buf_printf(&key, "%s%s", is_field ? "" : ".", name);
    if (json_object_set_new(set, buf_text(&key), json_boolean(is_field)) || key.failed)
        fail(parser, BODY_NO_MEMORY);
    buf_free(&key);
}

static void read_field(struct parser *parser, json_t *set)
{
    char name[NAME_SIZE_MAX];
    memcpy(name, parser->name, sizeof name);
    expect(parser, NAME);
    if (take(parser, ':')) {
        memcpy(name, parser->name, sizeof name);
        expect(parser, NAME);
    }
    add_selection(parser, set, name, true);
    skip_arguments_and_directives(parser);
    skip_group(parser, '{', '}');
}

/* An inline fragment's selections are its parent's. */
static void read_selections(struct parser *parser, json_t *set)
{
    skip_arguments_and_directives(parser);
    expect(parser, '{');
    for (size_t depth = 1; depth > 0 && !parser->fault;) {
        if (take(parser, '}')) {
            depth--;
        } else if (!take(parser, SPREAD)) {
            read_field(parser, set);
        } else if (parser->token == NAME && strcmp(parser->name, "on") != 0) {
            add_selection(parser, set, parser->name, false);
            advance(parser);
            skip_arguments_and_directives(parser);
        } else {
            if (take_word(parser, "on"))
                expect(parser, NAME);
            skip_arguments_and_directives(parser);
            expect(parser, '{');
            depth++;
        }
    }
}

static void read_fragment(struct parser *parser, json_t *fragments)
{
    if (json_object_get(fragments, parser->name))
        fail(parser, "two GraphQL fragments have one name");
    json_object_set_new(fragments, parser->name, json_object());
    json_t *set = json_object_get(fragments, parser->name);
    expect(parser, NAME);
    if (!take_word(parser, "on"))
        fail(parser, INVALID);
    expect(parser, NAME);
    read_selections(parser, set);
}

static const struct {
    const char *keyword, *list;
} types[] = {{"query", "queries"}, {"mutation", "mutations"}, {"subscription", "subscriptions"}};

static void read_operation(struct parser *parser, json_t *roots)
{
    size_t type = 0;
    if (parser->token != '{') {
        while (type < COUNT_OF(types) && !take_word(parser, types[type].keyword))
            type++;
        take(parser, NAME);
    }
    if (type == COUNT_OF(types))
        fail(parser, INVALID);
    read_selections(parser, json_array_get(roots, type));
}

/* Each fragment is visited once, so a cycle ends. */
static const char *add_fields(struct body *body, size_t type, json_t *root, json_t *fragments)
{
    json_t *queue = json_pack("[O]", root), *unvisited = json_copy(fragments), *is_field;
    const char *fault = queue && unvisited ? NULL : BODY_NO_MEMORY, *name;
    for (size_t i = 0; !fault && i < json_array_size(queue); i++) {
        json_object_foreach (json_array_get(queue, i), name, is_field) {
            json_t *fragment = json_object_get(unvisited, name + 1);
            if (json_is_true(is_field))
                fault = body_add_action(body, types[type].list, name, strlen(name));
            else if (!json_object_get(fragments, name + 1))
                fault = "the GraphQL document uses a fragment that it does not define";
            else if (fragment &&
                     (json_array_append(queue, fragment) || json_object_del(unvisited, name + 1)))
                fault = BODY_NO_MEMORY;
            if (fault)
                break;
        }
    }
    json_decref(queue);
    json_decref(unvisited);
    return fault;
}

const char *graphql_read_document(struct body *body, struct reader text)
{
    if (text.size > DOCUMENT_MAX_BYTES)
        return "a GraphQL document may have 1 MiB";
    struct parser parser = {.at = text.data, .end = text.data + text.size};
    json_t *roots = json_pack("[{}{}{}]"), *fragments = json_object();
    advance(&parser);
    do {
        if (take_word(&parser, "fragment"))
            read_fragment(&parser, fragments);
        else
            read_operation(&parser, roots);
    } while (parser.token != END);
    const char *fault = parser.fault;
    for (size_t type = 0; !fault && type < COUNT_OF(types); type++)
        fault = add_fields(body, type, json_array_get(roots, type), fragments);
    body_add_detail(body, "document", text.data, text.size);
    json_decref(roots);
    json_decref(fragments);
    return fault;
}
