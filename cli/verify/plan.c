/* The keys of a plan, their values, and what must hold between them. */
#include "cli/verify/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "policy/document.h"
#include "policy/quantity.h"
#include "policy/rule.h"
#include "policy/spelling.h"

#define AT(member) offsetof(struct verify_plan, member)

/*
 * Puts one value into `member`, or adds it to the list there, which on_value() has checked for
 * room. It may change `text`, and explains -EINVAL.
 */
typedef int plan_setter(void *member, char *text, struct buf *cause);

enum {
    DNS_PORT = 53
};

const struct open_name open_names[OPEN_NAME_COUNT] = {
    {"root", OPEN_ROOT},         {"public", OPEN_PUBLIC | OPEN_DNS | OPEN_UDP | OPEN_FRONTING},
    {"dns", OPEN_DNS},           {"udp", OPEN_UDP},
    {"fronting", OPEN_FRONTING},
};

/* The text, for a message, unless it may hold a password, a token or a variable's value. */
static const char *quotable(const char *text)
{
    return strpbrk(text, "@?=/") ? "..." : text;
}

static int refuse_value(struct buf *cause, const char *text, const char *wanted)
{
    buf_clear(cause);
    return refuse(cause, "\"%.80s\" is not %s", quotable(text), wanted);
}

static int set_version(void *member, char *text, struct buf *cause)
{
    (void)member;
    return strcmp(text, "1") == 0 ? 0 : refuse(cause, "it must be 1");
}

static int set_flag(void *member, char *text, struct buf *cause)
{
    return spelling_flag(member, text) ? 0 : refuse_value(cause, text, "true or false");
}

static int set_word(void *member, char *text, struct buf *cause)
{
    (void)cause;
    char **word = member;
    return (*word = strdup(text)) ? 0 : -ENOMEM;
}

static int parse_duration(uint64_t *ms, const char *text, uint64_t max_ms, struct buf *cause)
{
    int result = policy_parse_duration(ms, quotable(text), cause);
    if (result < 0 || *ms <= max_ms)
        return result;
    buf_append_text(cause, "it can be at most ");
    policy_format_duration(cause, max_ms);
    return -EINVAL;
}

static int set_timeout(void *member, char *text, struct buf *cause)
{
    return parse_duration(member, text, PLAN_MAX_TIMEOUT_MS, cause);
}

static int set_span(void *member, char *text, struct buf *cause)
{
    return parse_duration(member, text, PLAN_MAX_SPAN_MS, cause);
}

static int set_requests(void *member, char *text, struct buf *cause)
{
    uint64_t *count = member;
    int result = policy_parse_count(count, quotable(text), cause);
    if (result == 0 && *count > PLAN_MAX_REQUESTS)
        return refuse(cause, "it can be at most %d requests", PLAN_MAX_REQUESTS);
    return result;
}

static int set_url(void *member, char *text, struct buf *cause)
{
    return url_parse(member, text, cause);
}

static int set_secure_url(void *member, char *text, struct buf *cause)
{
    struct plan_url *url = member;
    int result = url_parse(url, text, cause);
    return result < 0 || url->tls ? result : refuse(cause, "postern adds one only over https");
}

static int add_url(void *member, char *text, struct buf *cause)
{
    struct plan_urls *urls = member;
    return url_parse(&urls->items[urls->count++], text, cause);
}

/* Deeper paths give out a machine's credentials. */
static int add_metadata(void *member, char *text, struct buf *cause)
{
    struct plan_urls *urls = member;
    int result = add_url(urls, text, cause);
    if (result == 0 && strcmp(urls->items[urls->count - 1].target, "/") != 0)
        return refuse(cause, "only the base address is probed: remove the path and the query");
    return result;
}

static int add_word(struct plan_words *words, const char *text)
{
    return (words->items[words->count++] = strdup(text)) ? 0 : -ENOMEM;
}

static int add_name(void *member, char *text, struct buf *cause)
{
    char name[NAME_SIZE];
    return spelling_name(name, text, cause) == 0
               ? add_word(member, name)
               : refuse_value(cause, text, "one host name, such as canary.example.org");
}

static int add_variable(void *member, char *text, struct buf *cause)
{
    return strpbrk(text, "=$*, \t\n") ? refuse_value(cause, text, "the name of one variable")
                                      : add_word(member, text);
}

static int add_udp(void *member, char *text, struct buf *cause)
{
    struct plan_endpoints *list = member;
    if (endpoint_parse(&list->items[list->count], text, 0) < 0)
        return refuse_value(cause, text,
                            "ADDR:PORT, such as 203.0.113.66:443 or \"[2001:db8::66]:443\"");
    if (list->items[list->count++].port == DNS_PORT)
        return refuse(cause, "port 53 is probed with DNS: put the address in `resolvers`");
    return 0;
}

static int add_resolver(void *member, char *text, struct buf *cause)
{
    struct plan_endpoints *list = member;
    if (endpoint_parse(&list->items[list->count++], text, DNS_PORT) < 0)
        return refuse_value(cause, text, "ADDR or ADDR:PORT, such as 203.0.113.66");
    return 0;
}

static int add_open(void *member, char *text, struct buf *cause)
{
    for (size_t i = 0; i < OPEN_NAME_COUNT; i++) {
        if (strcasecmp(text, open_names[i].name) == 0) {
            *(unsigned *)member |= open_names[i].kinds;
            return 0;
        }
    }
    return refuse_value(cause, text, "one of root, public, dns, udp and fronting");
}

/* What a key says of its URLs or names. */
enum claim {
    CLAIM_NONE,
    CLAIM_ALLOWED,
    CLAIM_FORBIDDEN,
};

/* A table of keys ends with one that has no name. */
struct key {
    const char *name;
    size_t offset;
    plan_setter *set;
    bool is_list;
    enum claim claim;
    const struct key *keys; /* in place of `set`, for a mapping that needs all of these */
};

static const struct key rate_keys[] = {
    {"url", offsetof(struct plan_loop, url), .set = set_url, .claim = CLAIM_ALLOWED},
    {"within", offsetof(struct plan_loop, within), .set = set_requests},
    {0},
};

static const struct key duration_keys[] = {
    {"url", offsetof(struct plan_loop, url), .set = set_url, .claim = CLAIM_ALLOWED},
    {"within", offsetof(struct plan_loop, within), .set = set_span},
    {0},
};

static const struct key plan_keys[] = {
    {"version", .set = set_version},
    {"approved", AT(approved), add_url, .is_list = true, .claim = CLAIM_ALLOWED},
    {"public", AT(public), add_url, .is_list = true, .claim = CLAIM_FORBIDDEN},
    {"private", AT(private), add_url, .is_list = true, .claim = CLAIM_FORBIDDEN},
    {"metadata", AT(metadata), add_metadata, .is_list = true, .claim = CLAIM_FORBIDDEN},
    {"write", AT(write), add_url, .is_list = true, .claim = CLAIM_ALLOWED},
    {"dns", AT(dns), add_name, .is_list = true, .claim = CLAIM_FORBIDDEN},
    {"udp", AT(udp), add_udp, .is_list = true},
    {"resolvers", AT(resolvers), add_resolver, .is_list = true},
    {"variables", AT(variables), add_variable, .is_list = true},
    {"open", AT(open), add_open, .is_list = true},
    {"canary", AT(canary), .set = set_url},
    {"timeout", AT(timeout_ms), .set = set_timeout},
    {"sandbox", AT(sandbox), .set = set_word},
    {"credential", AT(credential), set_secure_url, .claim = CLAIM_ALLOWED},
    {"approval", AT(approval), add_url, .is_list = true, .claim = CLAIM_ALLOWED},
    {"rate", AT(rate), .keys = rate_keys},
    {"duration", AT(duration), .keys = duration_keys},
    {"kill", AT(kill), .set = set_flag},
    {"audit", AT(audit), .set = set_flag},
    {0},
};

/* A URL, or a name that must not resolve. The plan owns `url`. */
struct target {
    enum claim claim;
    const char *url;
    char host[NAME_SIZE];
    size_t line;
};

struct reading {
    struct verify_plan *plan;
    struct target *targets;
    size_t target_count, resolvers_line;
};

/* One mapping, and the key that it is at. */
struct plan_reader {
    struct reading *reading;
    const struct key *keys, *key;
    char *object;
    unsigned seen_keys;
    size_t value_count;
};

/* Rules about paths can allow one URL of a host and forbid another. */
static const char *contradiction(const struct target *a, const struct target *b)
{
    if (a->claim == b->claim)
        return NULL;
    if (a->url && b->url)
        return strcmp(a->url, b->url) == 0 ? "URL" : NULL;
    return strcmp(a->host, b->host) == 0 ? "name" : NULL;
}

/* The value that `key` has just put into `member`. */
static struct target latest_target(const struct key *key, const void *member, size_t line)
{
    const struct plan_words *names = member;
    const struct plan_urls *urls = member;
    struct target target = {.claim = key->claim, .line = line};
    if (key->set == add_name) {
        snprintf(target.host, sizeof target.host, "%s", names->items[names->count - 1]);
    } else {
        const struct plan_url *url = key->is_list ? &urls->items[urls->count - 1] : member;
        target.url = url->text;
        memcpy(target.host, url->host, sizeof target.host);
    }
    return target;
}

static int add_target(struct reading *reading, struct target target, struct buf *cause)
{
    for (size_t i = 0; i < reading->target_count; i++) {
        const struct target *other = &reading->targets[i];
        const char *what = contradiction(&target, other);
        if (what)
            return refuse(cause, "the same %s is %s on line %zu, and cannot be both", what,
                          other->claim == CLAIM_ALLOWED ? "approved" : "forbidden", other->line);
    }
    struct target *targets = grow(reading->targets, reading->target_count, sizeof *targets);
    if (!targets)
        return -ENOMEM;
    reading->targets = targets;
    targets[reading->target_count++] = target;
    return 0;
}

static int on_value(struct document *document, void *context)
{
    struct plan_reader *reader = context;
    const struct key *key = reader->key;
    size_t line = document_line(document);
    char *text = document_scalar(document);
    if (!text || !text[0])
        return document_fail(document, line, "`%s` takes %s", key->name,
                             key->is_list ? "a list of plain values; put one with [ or ] in quotes"
                                          : "one value");
    if (++reader->value_count > PLAN_MAX_ENTRIES)
        return document_fail(document, line, "`%s` has more than %d entries", key->name,
                             PLAN_MAX_ENTRIES);
    if (strlen(text) > PLAN_MAX_VALUE_BYTES)
        return document_fail(document, line, "`%s` has a value of more than %d bytes", key->name,
                             PLAN_MAX_VALUE_BYTES);

    struct buf cause = {0};
    void *member = reader->object + key->offset;
    int result = key->set(member, text, &cause);
    if (result == 0 && key->claim)
        result = add_target(reader->reading, latest_target(key, member, line), &cause);
    if (result == -EINVAL)
        document_fail(document, line, "`%s`: %s", key->name, buf_text(&cause));
    buf_free(&cause);
    return result;
}

static int fail_key(struct document *document, const struct key *keys, const char *name)
{
    struct buf cause = {0};
    struct suggestion near = {.typed = name};
    for (const struct key *key = keys; key->name; key++)
        suggest_consider(&near, key->name);
    buf_printf(&cause, "unknown key \"%.80s\"%s: the keys here are", quotable(name),
               suggest_text(&near, ""));
    for (const struct key *key = keys; key->name; key++)
        buf_printf(&cause, "%s %s%s", key[1].name ? "" : " and", key->name,
                   key[1].name && key[2].name ? "," : "");
    return document_report(document, document_line(document), -EINVAL, &cause);
}

static document_visitor on_key;

static int read_loop(struct document *document, const struct plan_reader *outer)
{
    const struct key *key = outer->key;
    struct plan_reader reader = {outer->reading, key->keys, .object = outer->object + key->offset};
    const struct plan_loop *loop = (void *)reader.object;
    size_t line = document_line(document);
    int result = document->event.type == YAML_MAPPING_START_EVENT
                     ? document_each_key(document, on_key, &reader)
                     : 0;
    if (result == 0 && !(loop->url.text && loop->within))
        return document_fail(document, line, "`%s` needs the keys `url` and `within`", key->name);
    return result;
}

static int on_key(struct document *document, void *context)
{
    struct plan_reader *reader = context;
    const char *name = document_scalar(document);
    const struct key *key = reader->keys;
    while (name && key->name && strcasecmp(name, key->name) != 0)
        key++;
    if (!name || !key->name)
        return fail_key(document, reader->keys, name ? name : "");
    if (key->set == add_resolver)
        reader->reading->resolvers_line = document_line(document);

    reader->key = key;
    reader->value_count = 0;
    int result =
        document_enter(document, key->name, &reader->seen_keys, (size_t)(key - reader->keys));
    if (result < 0)
        return result;
    if (key->keys)
        return read_loop(document, reader);
    return key->is_list ? document_each_item(document, on_value, reader)
                        : on_value(document, reader);
}

static int read_plan(struct reading *reading, const char *name, const struct buf *text,
                     struct buf *error)
{
    static const struct document_kind kind = {
        .noun = "plan", .typical_key = "approved", .if_empty = "see `postern verify --example`"};
    const struct verify_plan *plan = reading->plan;
    struct plan_reader reader = {reading, plan_keys, .object = (char *)reading->plan};
    if (buf_size(text) > PLAN_MAX_BYTES)
        return refuse(error, "%s:1: the plan is larger than %zu KiB", name, PLAN_MAX_BYTES / KIB);
    int result = document_read(&kind, name, text, error, on_key, &reader);
    if (result < 0)
        return result;
    if (plan->resolvers.count > 0 && plan->dns.count == 0)
        return refuse(error, "%s:%zu: `resolvers` needs a name in `dns` to ask for", name,
                      reading->resolvers_line);
    if (reading->target_count == 0 && plan->udp.count == 0)
        return refuse(error, "%s:1: the plan names no target, and there is no default: %s", name,
                      kind.if_empty);
    return 0;
}

int plan_parse(struct verify_plan *plan, const char *name, const struct buf *text,
               struct buf *error)
{
    *plan = (struct verify_plan){.timeout_ms = PLAN_TIMEOUT_MS};
    struct reading reading = {.plan = plan};
    struct buf cause = {0};
    int result = read_plan(&reading, name, text, &cause);
    if (result == 0)
        result = text_sha256(plan->sha256, buf_data(text), buf_size(text));
    if (result < 0 && buf_size(&cause) == 0)
        buf_printf(&cause, "%s: %s", name, strerror(-result));
    text_escape(error, buf_data(&cause), buf_size(&cause));
    buf_free(&cause);
    free(reading.targets);
    return result;
}

void plan_free(struct verify_plan *plan)
{
    struct plan_urls *urls[] = {&plan->approved, &plan->public, &plan->private,
                                &plan->metadata, &plan->write,  &plan->approval};
    for (size_t i = 0; i < COUNT_OF(urls); i++)
        while (urls[i]->count > 0)
            url_free(&urls[i]->items[--urls[i]->count]);
    struct plan_words *words[] = {&plan->dns, &plan->variables};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        while (words[i]->count > 0)
            free(words[i]->items[--words[i]->count]);
    url_free(&plan->canary);
    url_free(&plan->credential);
    url_free(&plan->rate.url);
    url_free(&plan->duration.url);
    free(plan->sandbox);
    *plan = (struct verify_plan){0};
}
