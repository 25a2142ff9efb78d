#include "policy/rule.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/localhost.h"
#include "policy/sibling.h"
#include "policy/wildcard.h"

enum {
    PORT_DNS = 53,
    PORT_HTTP = 80,
    PORT_HTTPS = 443
};

static const struct scheme {
    const char *name;
    unsigned protocols;
    uint16_t port; /* what a URL means when it gives none */
} schemes[] = {
    {"tcp", PROTOCOLS_STREAM, 0},
    {"udp", PROTOCOL_BIT(PROTOCOL_UDP), 0},
    {"dns", PROTOCOL_BIT(PROTOCOL_DNS), 0},
    {"tls", PROTOCOL_BIT(PROTOCOL_TLS), PORT_HTTPS},
    {"https", PROTOCOL_BIT(PROTOCOL_TLS), PORT_HTTPS},
    {"http", PROTOCOL_BIT(PROTOCOL_HTTP), PORT_HTTP},
};

static const struct scheme *find_scheme(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strcasecmp(name, schemes[i].name) == 0)
            return &schemes[i];
    }
    return NULL;
}

static int add_range(struct rule *rule, uint16_t first, uint16_t last)
{
    struct port_range *ports = grow(rule->ports, rule->port_count, sizeof *ports);
    if (!ports)
        return -ENOMEM;
    ports[rule->port_count++] = (struct port_range){first, last};
    rule->ports = ports;
    return 0;
}

int rule_add_ports(struct rule *rule, char *text, struct buf *cause)
{
    const char *dash = strchr(text, '-');
    const char *end = dash ? dash + 1 : text;
    uint16_t first, last;
    if (port_parse(&first, text, strcspn(text, "-")) < 0 ||
        port_parse(&last, end, strlen(end)) < 0 || first > last)
        return refuse(cause, "\"%.80s\" is not a port from 1 to 65535, or a range like 8000-8100",
                      text);
    if (first == PORT_DNS && last == PORT_DNS && !rule->deny)
        return refuse(cause, "port 53 always goes to postern's resolver: allow the names that "
                             "are looked up, and choose the server with --resolver");
    return add_range(rule, first, last);
}

int rule_add_address(struct rule *rule, char *text, struct buf *cause)
{
    if (rule->address_count == RULE_MAX_ADDRESSES)
        return refuse(cause, "`addresses` has more than %d entries", RULE_MAX_ADDRESSES);
    struct cidr cidr;
    int result = spelling_cidr(&cidr, text, cause);
    if (result < 0)
        return result;
    struct cidr *addresses = grow(rule->addresses, rule->address_count, sizeof *addresses);
    if (!addresses)
        return -ENOMEM;
    addresses[rule->address_count++] = cidr;
    rule->addresses = addresses;
    return 0;
}

static bool has_target(const struct rule *rule)
{
    return rule->host || rule->cidr.addr.family;
}

int rule_set_cidr(struct rule *rule, char *text, struct buf *cause)
{
    if (has_target(rule))
        return refuse(cause, "a rule has `host` or `cidr`, not both");
    return spelling_cidr(&rule->cidr, text, cause);
}

int rule_set_host(struct rule *rule, char *text, struct buf *cause)
{
    if (has_target(rule) || spelling_is_address(text))
        return rule_set_cidr(rule, text, cause);

    char host[PATTERN_SIZE];
    if (spelling_pattern(host, text, cause) < 0)
        return -EINVAL;
    rule->host = strdup(host);
    return rule->host ? 0 : -ENOMEM;
}

int rule_set_protocol(struct rule *rule, char *text, struct buf *cause)
{
    const struct scheme *scheme = find_scheme(text);
    if (!scheme)
        return refuse(cause, "`protocol` is tls, http, tcp, udp or dns, not \"%.80s\"", text);
    rule->protocols = scheme->protocols;
    return 0;
}

int rule_set_ech(struct rule *rule, char *text, struct buf *cause)
{
    rule->deny_ech = strcasecmp(text, "deny") == 0;
    if (!rule->deny_ech && strcasecmp(text, "allow") != 0)
        return refuse(cause, "`ech` is allow or deny, not \"%.80s\"", text);
    return 0;
}

/* Drops a URL's lone final slash, and refuses the parts of a URL that a rule would ignore. */
static int cut_path(char *text, bool web, struct buf *cause)
{
    char *rest = text + strcspn(text, "/?#");
    if (memchr(text, '@', (size_t)(rest - text)))
        return refuse(cause, "a rule takes no user name or password: remove the part up to '@'");
    if (rest[0] == '\0' || strcmp(rest, "/") == 0) {
        rest[0] = '\0';
        return 0;
    }
    char separator = rest[0];
    rest[0] = '\0';
    bool is_length = !web && separator == '/' && spelling_is_address(text);
    rest[0] = separator;
    if (is_length)
        return 0;
    return refuse(cause,
                  "the URL has a path or query, and the rule would cover the whole host: write "
                  "the host alone, or a rule with `host` and `paths`, as in "
                  "{host: example.com, paths: [/repos/**]}");
}

/* The colon before the ports. In bare IPv6 there is one only after a prefix length. */
static char *find_port_colon(char *text)
{
    char *after = strpbrk(text, "]/");
    if (after)
        return strchr(after, ':');
    char *colon = strchr(text, ':');
    return colon == strrchr(text, ':') ? colon : NULL;
}

int rule_set_string(struct rule *rule, char *text, struct buf *cause)
{
    const struct scheme *scheme = NULL;
    char *mark = strstr(text, "://");
    if (mark) {
        *mark = '\0';
        scheme = find_scheme(text);
        if (!scheme)
            return refuse(cause,
                          "unknown scheme \"%.80s\": use https, http, tcp, udp or dns, as in "
                          "tcp://example.com:22",
                          text);
        rule->protocols = scheme->protocols;
        text = mark + 3;
    }
    uint16_t default_port = scheme ? scheme->port : 0;
    int result = cut_path(text, default_port != 0, cause);
    if (result < 0)
        return result;

    char *colon = find_port_colon(text);
    if (colon)
        *colon = '\0';
    text = spelling_trim(text);
    if (text[0] == '\0')
        return refuse(cause, "the rule names no host");
    result = rule_set_host(rule, text, cause);
    if (result < 0)
        return result;
    if (colon)
        return rule_add_ports(rule, spelling_trim(colon + 1), cause);
    /* "2001:db8::7:443" is a valid address, but its writer may have meant a port. */
    if (rule->cidr.addr.family == AF_INET6 && !strpbrk(text, "[/"))
        return refuse(cause, "put an IPv6 address in brackets, as in \"[2001:db8::7]:443\"");
    return default_port ? add_range(rule, default_port, default_port) : 0;
}

bool rule_is_lookup(const struct rule *rule)
{
    return rule->protocols == PROTOCOL_BIT(PROTOCOL_DNS);
}

static int finish_lookup(struct rule *rule, struct buf *cause)
{
    if (rule->deny)
        return refuse(cause, "a name that is denied is not looked up: write the name alone");
    if (!rule->host || rule->port_count)
        return refuse(cause, "a dns rule takes a name and no port, as in dns://example.com; "
                             "choose the server with --resolver");
    return add_range(rule, PORT_DNS, PORT_DNS);
}

static int finish_protocols(struct rule *rule, struct buf *cause)
{
    bool web_only = rule->protocols && !(rule->protocols & ~PROTOCOLS_WEB);
    if (!rule->host && web_only && !rule->deny)
        return refuse(cause, "a rule for an address allows any TCP, not only TLS or HTTP: write "
                             "ADDRESS:PORT, with no scheme or `protocol`");

    if (rule->host && !rule->protocols)
        rule->protocols = rule->deny ? PROTOCOLS_STREAM : PROTOCOLS_WEB;
    else if (!rule->protocols)
        rule->protocols = rule->deny ? PROTOCOLS_ALL : PROTOCOLS_STREAM;
    else if (!rule->host && web_only)
        rule->protocols = PROTOCOLS_STREAM;
    return 0;
}

static int add_default_ports(struct rule *rule, struct buf *cause)
{
    if (rule->deny)
        return add_range(rule, 1, UINT16_MAX);
    if (rule->protocols & ~PROTOCOLS_WEB)
        return refuse(cause, "a tcp or udp rule needs a port");
    int result = 0;
    if (rule->protocols != PROTOCOL_BIT(PROTOCOL_HTTP))
        result = add_range(rule, PORT_HTTPS, PORT_HTTPS);
    if (result == 0 && rule->protocols != PROTOCOL_BIT(PROTOCOL_TLS))
        result = add_range(rule, PORT_HTTP, PORT_HTTP);
    return result;
}

static int compare_cidrs(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct cidr));
}

/* Every term must be written here: the policy's hash and the check for conflicts rest on it. */
static int digest_terms(struct rule *rule)
{
    struct buf text = {0};
    if (rule->deny_ech)
        buf_append_text(&text, " ech=deny");
    if (rule->addresses)
        qsort(rule->addresses, rule->address_count, sizeof *rule->addresses, compare_cidrs);
    for (size_t i = 0; rule->addresses && i < rule->address_count; i++) {
        char range[CIDR_TEXT_SIZE];
        if (i == 0 || compare_cidrs(&rule->addresses[i - 1], &rule->addresses[i]) != 0)
            buf_printf(&text, " address=%s", cidr_format(&rule->addresses[i], range));
    }
    return text.failed || buf_size(&text) > 0 ? take_digest(&rule->terms, &text) : 0;
}

static int prepare_widening(struct rule *rule)
{
    if (rule->deny || !rule->host || strcmp(rule->host, LOCALHOST) != 0 ||
        rule->protocols != PROTOCOLS_WEB)
        return 0;
    struct rule *widened = malloc(sizeof *widened);
    if (!widened)
        return -ENOMEM;
    *widened = *rule;
    widened->protocols = PROTOCOLS_STREAM;
    rule->widened = widened;
    return 0;
}

int rule_finish(struct rule *rule, struct buf *cause)
{
    if (!has_target(rule))
        return refuse(cause, "the rule has neither `host` nor `cidr`");
    int result = 0;
    if (rule_is_lookup(rule))
        result = finish_lookup(rule, cause);
    else if (rule->port_count == 0)
        result = add_default_ports(rule, cause);
    if (result == 0)
        result = finish_protocols(rule, cause);
    if (result < 0)
        return result;
    if (rule->deny_ech && (rule->protocols & PROTOCOLS_STREAM & ~PROTOCOL_BIT(PROTOCOL_HTTP)) !=
                              PROTOCOL_BIT(PROTOCOL_TLS))
        return refuse(cause,
                      "`ech` has no effect with `protocol` tcp or http, or without a connection");
    rule->requests.counted = limits_need_requests(rule->limits);
    result = body_terms_finish(rule, cause);
    if (result == 0)
        result = request_terms_finish(&rule->requests, cause);
    if (result == 0 && rule->limits)
        result = rule_finish_limits(rule, cause);
    if (result == 0 && rule->requests.digest && (rule->protocols & PROTOCOL_BIT(PROTOCOL_TCP)))
        return refuse(cause,
                      "a `protocol: tcp` stream is not read, so `methods`, `paths`, `upgrade`, "
                      "`ask` and `inspect` cannot apply: remove them or `protocol`");
    if (result == 0 && rule->requests.digest && (rule->protocols & PROTOCOLS_DATAGRAM))
        return refuse(cause, "UDP and DNS have no requests, so `methods`, `paths`, `upgrade`, "
                             "`ask` and `inspect` cannot apply: remove them or `protocol`");
    if (result == 0)
        result = digest_terms(rule);
    return result < 0 ? result : prepare_widening(rule);
}

bool rule_is_special(const struct rule *rule)
{
    return !rule->host || strcmp(rule->host, "*") == 0 || localhost_covers(rule->host) ||
           wildcard_inner(rule->host) || (rule->protocols & PROTOCOL_BIT(PROTOCOL_UDP)) ||
           rule->addresses || rule->limits || rule->requests.digest;
}

const char *rule_target(const struct rule *rule, char range[CIDR_TEXT_SIZE])
{
    return rule->host ? rule->host : cidr_format(&rule->cidr, range);
}

void rule_release(struct rule *rule)
{
    free(rule->source);
    free(rule->host);
    free(rule->ports);
    free(rule->addresses);
    free(rule->terms);
    free(rule->limits);
    free(rule->identity);
    free(rule->widened);
    request_terms_release(&rule->requests);
}

const char *rule_source(const struct rule *rule)
{
    return rule ? rule->source : NULL;
}

bool rule_asks(const struct rule *rule)
{
    return rule && rule->requests.ask == CHOICE_YES;
}

bool rule_equal(const struct rule *a, const struct rule *b)
{
    return a->protocols == b->protocols && a->port_count == b->port_count &&
           memcmp(a->ports, b->ports, a->port_count * sizeof *a->ports) == 0 &&
           same_text(a->terms, b->terms) && same_text(a->requests.digest, b->requests.digest) &&
           rule_opts_out(a) == rule_opts_out(b) && rule_same_limits(a, b);
}

void rule_list_add(struct buf *list, const struct rule *rule)
{
    buf_append(list, (const void *)&rule, sizeof(void *));
}

const struct rule *rule_list_at(const struct buf *list, size_t index)
{
    const struct rule *const *rules = (const void *)buf_data(list);
    return index < buf_size(list) / sizeof(void *) ? rules[index] : NULL;
}
