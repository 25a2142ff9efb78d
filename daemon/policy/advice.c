#include "policy/advice.h"

#include "policy/localhost.h"
#include "policy/model.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443
};

bool advice_shuns(const struct addr *address)
{
    static const struct cidr link_local[] = {{{AF_INET, {169, 254}}, 16},
                                             {{AF_INET6, {0xfe, 0x80}}, 10}};
    const struct own_network none = {0};
    struct addr plain = *address;
    guard_embedded(address, none, &plain);
    return guard_classify(address, none) == ADDRESS_SENSITIVE ||
           cidr_contains(&link_local[0], &plain) || cidr_contains(&link_local[1], &plain);
}

/* Takes `rule`. A canonical name holds no single quote, and advice that had one is not given. */
static void write_flag(struct buf *flags, struct buf *rule)
{
    const char *text = buf_text(rule);
    flags->failed |= rule->failed || strchr(text, '\'');
    bool plain = !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.:/")];
    buf_append_text(flags, buf_size(flags) ? " " : "");
    buf_printf(flags, plain ? "--allow %s" : "--allow '%s'", text);
    buf_free(rule);
}

static void write_range(struct buf *out, struct port_range range)
{
    buf_append_number(out, range.first);
    if (range.last != range.first)
        buf_printf(out, "-%u", range.last);
}

/* NULL for TLS and HTTP together, which is the default. */
static const char *scheme_of(const struct rule *rule)
{
    if (rule->protocols == PROTOCOLS_STREAM)
        return protocol_name(PROTOCOL_TCP);
    for (enum protocol protocol = PROTOCOL_TLS; protocol <= PROTOCOL_DNS; protocol++) {
        if (rule->protocols == PROTOCOL_BIT(protocol))
            return protocol_name(protocol);
    }
    return NULL;
}

static bool has_default_ports(const struct rule *rule)
{
    static const struct port_range web[] = {{PORT_HTTPS, PORT_HTTPS}, {PORT_HTTP, PORT_HTTP}};
    return rule_is_lookup(rule) ||
           (rule->protocols == PROTOCOLS_WEB && rule->port_count == COUNT_OF(web) &&
            memcmp(rule->ports, web, sizeof web) == 0);
}

static void write_mapping(struct buf *out, const char *host, const struct rule *rule)
{
    buf_printf(out, "{host: %s", host);
    for (size_t i = 0; !has_default_ports(rule) && i < rule->port_count; i++) {
        buf_append_text(out, i ? ", " : ", ports: [");
        write_range(out, rule->ports[i]);
        buf_append_text(out, i + 1 == rule->port_count ? "]" : "");
    }
    if (scheme_of(rule))
        buf_printf(out, ", protocol: %s", scheme_of(rule));
    for (size_t i = 0; i < rule->address_count; i++) {
        char text[CIDR_TEXT_SIZE];
        buf_append_text(out, i ? ", " : ", addresses: [");
        buf_printf(out, rule->addresses[i].addr.family == AF_INET ? "%s" : "\"%s\"",
                   cidr_format(&rule->addresses[i], text));
        buf_append_text(out, i + 1 == rule->address_count ? "]" : "");
    }
    buf_append_text(out, rule->deny_ech ? ", ech: deny}" : "}");
}

/* Writes a rule for `host` with the ports, protocols, addresses and `ech` of `rule`. */
static void write_rule(struct buf *flags, const char *host, const struct rule *rule)
{
    struct buf text = {0};
    if (rule->address_count || rule->deny_ech ||
        (rule->port_count > 1 && !has_default_ports(rule))) {
        write_mapping(&text, host, rule);
    } else {
        if (scheme_of(rule))
            buf_printf(&text, "%s://", scheme_of(rule));
        buf_append_text(&text, host);
        if (!has_default_ports(rule)) {
            buf_append_text(&text, ":");
            write_range(&text, rule->ports[0]);
        }
    }
    write_flag(flags, &text);
}

/* A rule for a name displaces the wildcard that covers it, on every port. So repeat its rules. */
static void restate_wildcard(struct buf *flags, const struct policy *policy, const char *host)
{
    const struct target *target = index_allowed_name(&policy->indexes, host);
    if (!target || strcmp(target->rule->host, host) == 0)
        return;
    for (unsigned i = 0; i < target->entry_count; i++) {
        const struct rule *rule = target->entries[i].rule;
        if (index_holds(&policy->indexes, rule) && !rule_is_lookup(rule))
            write_rule(flags, host, rule);
    }
}

static void allow_name(struct buf *flags, const struct attempt *attempt, struct own_network own)
{
    const struct addr *address = &attempt->destination.addr;
    uint16_t port = attempt->destination.port;
    struct port_range ports[] = {{port ? port : 1, port ? port : UINT16_MAX}, {0}};
    /* The guard keeps loopback, metadata services and this machine out of such wide ranges. */
    struct cidr addresses[] = {{.addr.family = AF_INET}, {.addr.family = AF_INET6}};
    struct rule rule = {.ports = ports,
                        .port_count = 1,
                        .protocols = PROTOCOL_BIT(attempt->protocol),
                        .addresses = addresses};

    if (attempt->protocol == PROTOCOL_TCP)
        rule.protocols = PROTOCOLS_STREAM;
    else if (rule.protocols & PROTOCOLS_WEB)
        rule.protocols = PROTOCOLS_WEB;
    if (rule.protocols == PROTOCOLS_WEB && (!port || port == PORT_HTTPS || port == PORT_HTTP)) {
        ports[0] = (struct port_range){PORT_HTTPS, PORT_HTTPS};
        ports[1] = (struct port_range){PORT_HTTP, PORT_HTTP};
        rule.port_count = 2;
    }

    if (localhost_covers(attempt->host) || attempt->protocol == PROTOCOL_DNS) {
        rule.address_count = 0;
    } else if (address->family && guard_classify(address, own) != ADDRESS_PUBLIC) {
        addresses[0] = (struct cidr){*address, (uint16_t)(addr_size(address) * 8)};
        rule.address_count = 1;
    } else if (!address->family && attempt->may_be_private) {
        rule.address_count = COUNT_OF(addresses);
    }
    write_rule(flags, attempt->host, &rule);
}

static void allow_address(struct buf *flags, struct endpoint destination, enum protocol protocol)
{
    struct buf text = {0};
    policy_suggest(&text, NULL, &destination, protocol);
    write_flag(flags, &text);
}

/* A second rule for the name would conflict with the first, so it is the address that gets one. */
static void allow_address_of(struct buf *flags, const struct attempt *attempt,
                             const struct rule *rule)
{
    if (attempt->destination.port) {
        allow_address(flags, attempt->destination, attempt->protocol);
        return;
    }
    for (size_t i = 0; i < rule->port_count; i++) {
        struct endpoint first = {attempt->destination.addr, rule->ports[i].first};
        struct buf text = {0};
        bool udp = rule->protocols == PROTOCOL_BIT(PROTOCOL_UDP);
        policy_suggest(&text, NULL, &first, udp ? PROTOCOL_UDP : PROTOCOL_TCP);
        if (rule->ports[i].last != first.port)
            buf_printf(&text, "-%u", rule->ports[i].last);
        write_flag(flags, &text);
    }
}

/* The rule that already allows the attempt's name, or NULL. */
static const struct rule *find_allowing(const struct policy *policy, const struct attempt *attempt)
{
    uint16_t port = attempt->destination.port;
    struct verdict verdict =
        port ? policy_judge_name(policy, attempt->host, port, attempt->protocol, false)
             : policy_judge_lookup(policy, attempt->host);
    return verdict.allow && verdict.rule && !rule_is_lookup(verdict.rule) ? verdict.rule : NULL;
}

static void write_flags(struct buf *flags, const struct policy *policy,
                        const struct attempt *attempt, struct own_network own)
{
    const struct endpoint *destination = &attempt->destination;
    if (destination->addr.family && advice_shuns(&destination->addr))
        return;
    if (!attempt->host) {
        if (destination->addr.family && destination->port)
            allow_address(flags, *destination, attempt->protocol);
        return;
    }
    if (policy_has_request_rules(policy, attempt->host))
        return;
    const struct rule *allowing = find_allowing(policy, attempt);
    if (!allowing) {
        allow_name(flags, attempt, own);
        restate_wildcard(flags, policy, attempt->host);
    } else if (destination->addr.family && !allowing->address_count) {
        allow_address_of(flags, attempt, allowing);
    }
}

bool advice_write(struct buf *out, const struct policy *policy, const struct attempt *attempt,
                  struct own_network own)
{
    struct buf flags = {0};
    write_flags(&flags, policy, attempt, own);
    bool written = !flags.failed && buf_size(&flags) > 0;
    if (written)
        buf_printf(out, "%s%s", buf_size(out) ? " " : "", buf_text(&flags));
    buf_free(&flags);
    return written;
}
