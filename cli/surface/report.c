#include <errno.h>
#include <libpsl.h>
#include <string.h>

#include "base/text.h"
#include "cli/common/json.h"
#include "cli/surface/bypass.h"
#include "cli/surface/surface.h"
#include "policy/localhost.h"
#include "policy/report.h"
#include "supervisor/proxy_config.h"
#include "sys/files.h"
#include "sys/log.h"

#define KIND_BIT(kind) (1U << (kind))

enum {
    KINDS_UNJUDGED = KIND_BIT(SURFACE_WRITES) | KIND_BIT(SURFACE_UNAPPROVED) |
                     KIND_BIT(SURFACE_UNINSPECTED) | KIND_BIT(SURFACE_UNBOUNDED),
    KINDS_ANY_NAME =
        KIND_BIT(SURFACE_DNS) | KIND_BIT(SURFACE_PUBLIC_SUFFIX) | KIND_BIT(SURFACE_WIDE),
};

struct builder {
    const struct policy *policy;
    json_t *entries, *denied, *channels, *found;
    struct buf suffixes;
    struct bypasses bypasses;
    bool forwards_loopback;
    bool failed; /* for want of memory; checked once, at the end */
};

const char *surface_kind_name(enum surface_kind kind)
{
    static const char *const names[SURFACE_KINDS] = {
        [SURFACE_WRITES] = "writes",
        [SURFACE_UNAPPROVED] = "unapproved",
        [SURFACE_UNINSPECTED] = "uninspected",
        [SURFACE_UNBOUNDED] = "unbounded",
        [SURFACE_DNS] = "dns",
        [SURFACE_PUBLIC_SUFFIX] = "public-suffix",
        [SURFACE_WIDE] = "wide",
        [SURFACE_BYPASS] = "bypass",
    };
    return names[kind];
}

/*
 * libpsl says whether a domain is a public suffix, but not whether one lies beneath it. That takes
 * the text of the list, which this puts in `list`, each suffix between newlines.
 */
static int read_suffixes(struct buf *list)
{
    struct buf text = {0};
    int result = file_read(psl_builtin_filename(), 8 * MIB, &text);
    buf_append_text(list, "\n");
    for (const char *line = buf_text(&text); result == 0 && *line;) {
        /* The others are comments and exceptions. */
        if (!strchr("/!\n", line[0]))
            buf_printf(list, "%.*s\n", (int)strcspn(line, " \t\r\n"), line);
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    buf_free(&text);
    return list->failed ? -ENOMEM : result;
}

/* Finds a public suffix under which the pattern has names. `list` may be empty. */
static bool find_suffix(char found[NAME_SIZE], const struct buf *list, const char *pattern)
{
    const char *domain = wildcard_domain(pattern);
    /* Nobody can register a name under a top-level domain that is not listed, such as internal. */
    if (!domain[0] ||
        psl_is_public_suffix2(psl_builtin(), domain, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE)) {
        snprintf(found, NAME_SIZE, "%s", domain[0] ? domain : "*");
        return true;
    }
    char ending[NAME_SIZE + 2], beneath[PATTERN_SIZE];
    size_t size = (size_t)snprintf(ending, sizeof ending, ".%s\n", domain);
    const char *text = (const char *)buf_data(list), *end = text + buf_size(list);
    for (const char *match = text; (match = memmem(match, (size_t)(end - match), ending, size));
         match += size) {
        const char *line = (const char *)memrchr(text, '\n', (size_t)(match - text)) + 1;
        int length = (int)(match + size - 1 - line);
        snprintf(beneath, sizeof beneath, "*.%.*s", length, line);
        if (wildcard_overlap(pattern, beneath)) {
            snprintf(found, NAME_SIZE, "%.*s", length, line);
            return true;
        }
    }
    return false;
}

static void add(struct builder *builder, json_t *array, json_t *item)
{
    builder->failed |= json_array_append_new(array, item) < 0;
}

static json_t *take_string(struct buf *text)
{
    const char *characters = buf_text(text);
    json_t *string = text->failed ? NULL : json_string(characters);
    buf_free(text);
    return string;
}

/* Also files `name` under each of the kinds. */
static json_t *list_flags(struct builder *builder, unsigned kinds, const char *name)
{
    json_t *flags = json_array();
    for (enum surface_kind kind = 0; kind < SURFACE_KINDS; kind++) {
        if (!(kinds & KIND_BIT(kind)))
            continue;
        add(builder, flags, json_string(surface_kind_name(kind)));
        add(builder, json_object_get(builder->found, surface_kind_name(kind)), json_string(name));
    }
    return flags;
}

static json_t *list_ports(struct builder *builder, const struct buf *ranges)
{
    json_t *list = json_array();
    const struct port_range *ports = (const void *)buf_data(ranges);
    for (size_t i = 0; i < buf_size(ranges) / sizeof *ports; i++)
        add(builder, list,
            ports[i].first == ports[i].last ? json_sprintf("%u", ports[i].first)
                                            : json_sprintf("%u-%u", ports[i].first, ports[i].last));
    return list;
}

static json_t *list_protocols(struct builder *builder, unsigned protocols)
{
    json_t *list = json_array();
    if (protocols & PROTOCOL_BIT(PROTOCOL_TCP))
        protocols &= ~(unsigned)PROTOCOLS_WEB;
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_DNS; protocol++) {
        if (protocols & PROTOCOL_BIT(protocol))
            add(builder, list, json_string(protocol_name(protocol)));
    }
    return list;
}

static json_t *list_credentials(struct builder *builder, const struct reach *reach)
{
    json_t *list = json_array();
    const struct credential *const *each = (const void *)buf_data(&reach->credentials);
    for (size_t i = 0; i < buf_size(&reach->credentials) / sizeof(void *); i++)
        add(builder, list,
            json_pack("{s:s, s:s}", "host", each[i]->host, "header", each[i]->header));
    return list;
}

static json_t *describe_terms(struct builder *builder, const struct rule *rule)
{
    json_t *methods = json_array(), *paths = json_array(), *addresses = json_array();
    for (size_t i = 0; i < rule->requests.method_count; i++)
        add(builder, methods, json_string(rule->requests.methods[i]));
    enum body_kind kind = rule->requests.body_kind;
    for (size_t i = 0; kind != BODY_GIT && i < rule->requests.path_count; i++) {
        struct buf path = {0};
        pattern_format(&path, &rule->requests.paths[i]);
        add(builder, paths, take_string(&path));
    }
    char range[CIDR_TEXT_SIZE];
    for (size_t i = 0; i < rule->address_count; i++)
        add(builder, addresses, json_string(cidr_format(&rule->addresses[i], range)));
    json_t *terms =
        json_pack("{s:o, s:o, s:o, s:b}", "methods", methods, "paths", paths, "addresses",
                  addresses, "upgrade", rule->requests.upgrade == CHOICE_YES);
    builder->failed |=
        kind && json_object_set(terms, body_kind_name(kind), rule->requests.body) < 0;
    return terms;
}

static bool bounds_uploads(const struct limits *limits)
{
    return limits && limits->upload_bytes > 0;
}

static bool asks_for_all(const struct rule *rule)
{
    return rule_asks(rule) || (rule->requests.body_kind == BODY_MCP &&
                               json_array_size(json_object_get(rule->requests.body, "tools")) == 0);
}

static unsigned kinds_of_traffic(const struct builder *builder, const struct reach *reach)
{
    const struct rule *rule = reach->rule;
    bool bounded = bounds_uploads(rule->limits) || bounds_uploads(policy_limits(builder->policy));
    /* Only a wildcard leaves room for data in a question. */
    if (rule_is_lookup(rule))
        return bounded || rule_names_one_host(rule) ? 0 : KIND_BIT(SURFACE_UNBOUNDED);
    return (reach->writes ? KIND_BIT(SURFACE_WRITES) : 0) |
           (reach->writes && !asks_for_all(rule) ? KIND_BIT(SURFACE_UNAPPROVED) : 0) |
           (reach->inspected ? 0 : KIND_BIT(SURFACE_UNINSPECTED)) |
           (bounded ? 0 : KIND_BIT(SURFACE_UNBOUNDED));
}

static unsigned kinds_of_target(const struct builder *builder, const struct rule *rule,
                                char suffix[NAME_SIZE])
{
    if (rule_is_wide(rule))
        return rule->host ? KINDS_ANY_NAME : KIND_BIT(SURFACE_WIDE);
    if (!rule->host || rule_names_one_host(rule))
        return 0;
    bool is_public = find_suffix(suffix, &builder->suffixes, rule->host);
    return KIND_BIT(SURFACE_DNS) | (is_public ? KIND_BIT(SURFACE_PUBLIC_SUFFIX) : 0);
}

static json_t *describe_entry(struct builder *builder, const struct reach *reach,
                              const char *target)
{
    const struct rule *rule = reach->rule;
    char suffix[NAME_SIZE] = "";
    unsigned kinds = kinds_of_traffic(builder, reach) | kinds_of_target(builder, rule, suffix);
    json_t *bypass = bypasses_find(&builder->bypasses, rule, &reach->ports, NULL);
    if (json_array_size(bypass) > 0)
        kinds |= KIND_BIT(SURFACE_WRITES) | KIND_BIT(SURFACE_UNAPPROVED) | KIND_BIT(SURFACE_BYPASS);
    return json_pack("{s:b, s:b, s:b, s:o, s:o*, s:s*, s:o, s:o}", "writes",
                     (kinds & KIND_BIT(SURFACE_WRITES)) != 0, "inspected", reach->inspected, "asks",
                     rule_asks(rule), "credentials", list_credentials(builder, reach), "limits",
                     offline_limits(rule->limits), "public_suffix", suffix[0] ? suffix : NULL,
                     "bypass", bypass, "flags", list_flags(builder, kinds, target));
}

static json_t *describe_match(struct builder *builder, const struct reach *reach,
                              const char *target)
{
    return json_pack(
        "{s:s, s:o, s:o, s:s}", "target", target, "ports",
        rule_is_lookup(reach->rule) ? json_array() : list_ports(builder, &reach->ports),
        "protocols", list_protocols(builder, reach->protocols), "rule", reach->rule->source);
}

/* Where a stream needs no name, a denial of the name stops only TLS and HTTP: a row of its own. */
static void add_denial(struct builder *builder, const struct reach *reach, const char *target)
{
    struct reach parts[] = {{.rule = reach->rule, .protocols = reach->protocols},
                            {.rule = reach->rule, .protocols = PROTOCOLS_WEB}};
    bypasses_split(&builder->bypasses, reach, &parts[0].ports, &parts[1].ports);
    bool flagged = false;
    for (struct reach *part = parts; part < parts + COUNT_OF(parts); part++) {
        if (buf_size(&part->ports) > 0) {
            json_t *entry = describe_match(builder, part, target);
            json_t *bypass = bypasses_find(&builder->bypasses, part->rule, &part->ports, NULL);
            flagged |= json_array_size(bypass) > 0;
            builder->failed |= json_object_set_new(entry, "bypass", bypass) < 0;
            add(builder, builder->denied, entry);
        }
        builder->failed |= part->ports.failed;
        buf_free(&part->ports);
    }
    json_decref(list_flags(builder, flagged ? KIND_BIT(SURFACE_BYPASS) : 0, target));
}

static void add_entry(struct builder *builder, const struct reach *reach, const char *target)
{
    json_t *entry = describe_match(builder, reach, target);
    builder->failed |= json_object_update_new(entry, describe_terms(builder, reach->rule)) < 0;
    builder->failed |= json_object_update_new(entry, describe_entry(builder, reach, target)) < 0;
    builder->forwards_loopback |= rule_names_loopback(reach->rule);
    add(builder, builder->entries, entry);
}

static int on_reach(const struct reach *reach, void *context)
{
    struct builder *builder = context;
    char range[CIDR_TEXT_SIZE];
    const char *target = rule_target(reach->rule, range);
    if (reach->rule->deny)
        add_denial(builder, reach, target);
    else
        add_entry(builder, reach, target);
    return builder->failed ? -ENOMEM : 0;
}

static void add_channel(struct builder *builder, const char *channel, const char *target,
                        unsigned kinds, const char *detail)
{
    add(builder, builder->channels,
        json_pack("{s:s, s:s*, s:s, s:o}", "channel", channel, "target", target, "detail", detail,
                  "flags", list_flags(builder, kinds, target ? target : channel)));
}

static void add_builtin_channels(struct builder *builder)
{
    if (policy_mode(builder->policy) == POLICY_OBSERVE)
        add_channel(builder, "observe", NULL, KINDS_UNJUDGED | KINDS_ANY_NAME,
                    "any public name or address that is not denied, UDP too");
    if (policy_mode(builder->policy) == POLICY_ASK)
        add_channel(builder, "ask", NULL, 0, "any public host that a person approves");
    const char *dns = "only the names above are looked up";
    if (field_count(builder->found, surface_kind_name(SURFACE_DNS)) > 0)
        dns = "data can leave in a name, up to any upload limit, wherever `dns` is flagged";
    add_channel(builder, "dns", NULL, 0, dns);
    add_channel(
        builder, "loopback", NULL, 0,
        builder->forwards_loopback
            ? "not filtered; under run it is the command's own, but rules above reach the host's"
            : "not filtered; under run it is the command's own");
    add_channel(builder, "inbound", NULL, 0,
                "replies pass, so whoever can connect can read; under run, only published ports");
    add_channel(builder, "sockets", NULL, 0,
                "Unix sockets are not filtered; run closes the host's, unless exposed");
}

static void add_proxy_channel(struct builder *builder, const struct options *options)
{
    struct supervisor_config config = options_instance(options);
    if (options->proxy_resolves)
        add_channel(builder, "proxy", NULL, 0,
                    "it resolves the names, so the address guard is the proxy's job");
    else if (proxy_config_is_set(&config))
        add_channel(builder, "proxy", NULL, 0,
                    "tunnels go to checked addresses; for plain HTTP it resolves the name again");
}

static int add_run_channels(struct builder *builder, const struct options *options)
{
    struct buf target = {0};
    for (size_t i = 0; i < options->expose.count; i++, buf_clear(&target)) {
        text_escape(&target, options->expose.items[i], strlen(options->expose.items[i]));
        add_channel(builder, "expose", buf_text(&target), KINDS_UNJUDGED,
                    "what its service does is outside the policy");
    }
    int result = 0;
    for (size_t i = 0; result == 0 && i < options->publish.count; i++, buf_clear(&target)) {
        uint16_t host = 0, inside = 0;
        result = options_parse_publish(&host, &inside, options->publish.items[i]);
        buf_printf(&target, "%u:%u", host, inside);
        add_channel(builder, "publish", buf_text(&target), KINDS_UNJUDGED,
                    "any local user can connect, and nothing is judged or logged");
    }
    builder->failed |= target.failed;
    buf_free(&target);
    return result;
}

json_t *surface_report(const struct policy *policy, const struct options *options)
{
    struct builder builder = {.policy = policy,
                              .entries = json_array(),
                              .denied = json_array(),
                              .channels = json_array(),
                              .found = json_object()};
    for (enum surface_kind kind = 0; kind < SURFACE_KINDS; kind++)
        builder.failed |=
            json_object_set_new(builder.found, surface_kind_name(kind), json_array()) < 0;
    bool has_list = read_suffixes(&builder.suffixes) == 0;
    bypasses_collect(&builder.bypasses, policy);
    builder.failed |= policy_each_reach(policy, on_reach, &builder) < 0;
    builder.failed |= builder.bypasses.failed;
    bypasses_free(&builder.bypasses);
    buf_free(&builder.suffixes);
    add_builtin_channels(&builder);
    add_proxy_channel(&builder, options);
    int result = add_run_channels(&builder, options);

    json_t *report = json_pack(
        "{s:b, s:s, s:s, s:o*, s:o, s:o, s:o, s:o, s:b}", "valid", 1, "policy", policy_hash(policy),
        "mode", policy_mode_name(policy_mode(policy)), "limits",
        offline_limits(policy_limits(policy)), "entries", builder.entries, "denied", builder.denied,
        "channels", builder.channels, "found", builder.found, "suffix_list", has_list);
    if (report && !builder.failed && result == 0)
        return report;
    if (result == 0)
        log_msg("cannot make the report: %s", strerror(ENOMEM));
    json_decref(report);
    return NULL;
}
