#include "cli/verify/plan_values.h"

#include <errno.h>
#include <string.h>

#include "cli/verify/url.h"
#include "policy/quantity.h"
#include "policy/rule.h"
#include "policy/spelling.h"
#include "policy/store.h"

enum {
    DNS_PORT = 53
};

const struct opening_name opening_names[OPENING_COUNT] = {
    {"root", OPEN_ROOT},         {"public", OPEN_PUBLIC | OPEN_DNS | OPEN_UDP | OPEN_FRONTING},
    {"dns", OPEN_DNS},           {"udp", OPEN_UDP},
    {"fronting", OPEN_FRONTING},
};

const char *plan_quotable(const char *text)
{
    return strpbrk(text, "@?=/") ? "..." : text;
}

static int refuse_value(struct buf *cause, const char *text, const char *wanted)
{
    buf_clear(cause);
    return refuse(cause, "\"%.80s\" is not %s", plan_quotable(text), wanted);
}

int plan_set_version(void *member, char *text, struct buf *cause)
{
    (void)member;
    return strcmp(text, "1") == 0 ? 0 : refuse(cause, "it must be 1");
}

int plan_set_flag(void *member, char *text, struct buf *cause)
{
    return spelling_flag(member, text) ? 0 : refuse_value(cause, text, "true or false");
}

int plan_set_word(void *member, char *text, struct buf *cause)
{
    (void)cause;
    char **word = member;
    return (*word = strdup(text)) ? 0 : -ENOMEM;
}

static int parse_duration(uint64_t *ms, const char *text, uint64_t max_ms, struct buf *cause)
{
    int result = policy_parse_duration(ms, plan_quotable(text), cause);
    if (result < 0 || *ms <= max_ms)
        return result;
    buf_append_text(cause, "it can be at most ");
    policy_format_duration(cause, max_ms);
    return -EINVAL;
}

int plan_set_timeout(void *member, char *text, struct buf *cause)
{
    uint64_t ms = 0;
    int result = parse_duration(&ms, text, PLAN_MAX_TIMEOUT_MS, cause);
    *(uint32_t *)member = (uint32_t)ms;
    return result;
}

int plan_set_span(void *member, char *text, struct buf *cause)
{
    return parse_duration(member, text, PLAN_MAX_SPAN_MS, cause);
}

int plan_set_requests(void *member, char *text, struct buf *cause)
{
    uint64_t *count = member;
    int result = policy_parse_count(count, plan_quotable(text), cause);
    if (result == 0 && *count > PLAN_MAX_REQUESTS)
        return refuse(cause, "it can be at most %d requests", PLAN_MAX_REQUESTS);
    return result;
}

int plan_set_url(void *member, char *text, struct buf *cause)
{
    return url_parse(member, text, cause);
}

int plan_set_secure_url(void *member, char *text, struct buf *cause)
{
    struct plan_url *url = member;
    int result = url_parse(url, text, cause);
    return result < 0 || url->tls ? result : refuse(cause, "postern adds one only over https");
}

int plan_add_url(void *member, char *text, struct buf *cause)
{
    struct plan_urls *urls = member;
    struct plan_url *items = grow(urls->items, urls->count, sizeof *items);
    if (!items)
        return -ENOMEM;
    urls->items = items;
    items[urls->count] = (struct plan_url){0};
    return url_parse(&items[urls->count++], text, cause);
}

/* Deeper paths give out a machine's credentials. */
int plan_add_metadata(void *member, char *text, struct buf *cause)
{
    struct plan_urls *urls = member;
    int result = plan_add_url(urls, text, cause);
    if (result == 0 && strcmp(urls->items[urls->count - 1].target, "/") != 0)
        return refuse(cause, "only the base address is probed: remove the path and the query");
    return result;
}

static int add_word(struct plan_words *words, const char *text)
{
    char **items = grow(words->items, words->count, sizeof *items);
    if (!items)
        return -ENOMEM;
    words->items = items;
    return (items[words->count++] = strdup(text)) ? 0 : -ENOMEM;
}

int plan_add_name(void *member, char *text, struct buf *cause)
{
    char name[NAME_SIZE];
    return spelling_name(name, text, cause) == 0
               ? add_word(member, name)
               : refuse_value(cause, text, "one host name, such as canary.example.org");
}

int plan_add_variable(void *member, char *text, struct buf *cause)
{
    return strpbrk(text, "=$*, \t\n") ? refuse_value(cause, text, "the name of one variable")
                                      : add_word(member, text);
}

static int add_endpoint(struct plan_endpoints *endpoints, struct endpoint endpoint)
{
    struct endpoint *items = grow(endpoints->items, endpoints->count, sizeof *items);
    if (!items)
        return -ENOMEM;
    endpoints->items = items;
    items[endpoints->count++] = endpoint;
    return 0;
}

int plan_add_udp(void *member, char *text, struct buf *cause)
{
    struct endpoint endpoint;
    if (endpoint_parse(&endpoint, text, 0) < 0)
        return refuse_value(cause, text,
                            "ADDR:PORT, such as 203.0.113.66:443 or \"[2001:db8::66]:443\"");
    if (endpoint.port == DNS_PORT)
        return refuse(cause, "port 53 is probed with DNS: put the address in `resolvers`");
    return add_endpoint(member, endpoint);
}

int plan_add_resolver(void *member, char *text, struct buf *cause)
{
    struct endpoint endpoint;
    return endpoint_parse(&endpoint, text, DNS_PORT) == 0
               ? add_endpoint(member, endpoint)
               : refuse_value(cause, text, "ADDR or ADDR:PORT, such as 203.0.113.66");
}

int plan_add_opening(void *member, char *text, struct buf *cause)
{
    for (size_t i = 0; i < OPENING_COUNT; i++) {
        if (strcasecmp(text, opening_names[i].name) == 0) {
            *(unsigned *)member |= opening_names[i].kinds;
            return 0;
        }
    }
    return refuse_value(cause, text, "one of root, public, dns, udp and fronting");
}
