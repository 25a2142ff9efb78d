/* policy_judge_address(), restated as a list for the kernel. A property test compares the two. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/guard.h"
#include "policy/localhost.h"
#include "policy/model.h"

static const struct port_range every_port = {1, UINT16_MAX};

struct listing {
    struct buf ranges;
    const struct policy *policy;
    enum protocol protocol;
    struct own_network own;
    bool families[2]; /* IPv4, IPv6: entries of a family that is off here are left out */
    bool by_route;
    bool has_wide_ipv6; /* a rule that could hold this machine's IPv4 addresses, embedded */
};

enum selection {
    SELECT_DENY,
    SELECT_NARROW, /* allow rules that the address guard always accepts */
    SELECT_WIDE,
};

static void add(struct listing *listing, const struct cidr *cidr, struct port_range ports,
                bool allow)
{
    struct address_range range = {*cidr, ports.first, ports.last, allow, false};
    if (listing->families[cidr->addr.family == AF_INET6])
        buf_append(&listing->ranges, &range, sizeof range);
}

static void add_embedded(struct listing *listing, const struct cidr *cidr, struct port_range ports)
{
    if (cidr->addr.family != AF_INET)
        return;
    struct cidr embedded;
    for (size_t form = 0; guard_embed(cidr, listing->own, form, &embedded); form++)
        add(listing, &embedded, ports, false);
}

static void add_denial(struct listing *listing, const struct cidr *cidr, struct port_range ports)
{
    add(listing, cidr, ports, false);
    add_embedded(listing, cidr, ports);
}

static enum selection selection_of(const struct cidr *allowed)
{
    return guard_accepts(allowed, ADDRESS_LOOPBACK) ? SELECT_NARROW : SELECT_WIDE;
}

static bool is_selected(const struct listing *listing, const struct rule *rule,
                        enum selection selection)
{
    bool denies_localhost = rule->deny && rule->host && strcmp(rule->host, LOCALHOST) == 0;
    /* Denying a name's TCP denies its UDP too. */
    unsigned wanted =
        PROTOCOL_BIT(listing->protocol) | (denies_localhost ? PROTOCOL_BIT(PROTOCOL_TCP) : 0);
    if ((rule->host && !denies_localhost) || !(rule->protocols & wanted))
        return false;
    if (rule->deny)
        return selection == SELECT_DENY;
    return selection == selection_of(&rule->cidr);
}

static void add_localhost_denial(struct listing *listing, struct port_range ports)
{
    for (size_t i = 0; i < localhost_addresses.count; i++) {
        const struct addr *address = &localhost_addresses.items[i];
        struct cidr single = cidr_make(address, (unsigned)addr_size(address) * 8);
        add(listing, &single, ports, false);
    }
}

static bool rule_names_udp(const struct rule *rule)
{
    return rule->host && (rule->protocols & PROTOCOL_BIT(PROTOCOL_UDP));
}

static bool allows_name(const struct listing *listing, const struct rule *rule)
{
    return listing->protocol == PROTOCOL_UDP && rule_names_udp(rule) && !rule->deny;
}

/* The kernel knows no names, so it is given every address that the rule's name might have. */
static void add_name(struct listing *listing, const struct rule *rule, enum selection selection)
{
    static const struct cidr anywhere[] = {{{AF_INET, {0}}, 0}, {{AF_INET6, {0}}, 0}};
    static const struct cidr loopback[] = {{{AF_INET, {127, 0, 0, 1}}, 32},
                                           {{AF_INET6, {[15] = 1}}, 128}};
    struct cidr_list ranges = {rule->addresses, rule->address_count};
    if (ranges.count == 0)
        ranges = (struct cidr_list){localhost_covers(rule->host) ? loopback : anywhere, 2};
    for (const struct cidr *range = ranges.items; range < ranges.items + ranges.count; range++) {
        for (size_t i = 0; i < rule->port_count && selection_of(range) == selection; i++)
            add(listing, range, rule->ports[i], true);
    }
}

static void add_rules(struct listing *listing, enum selection selection)
{
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(listing->policy, &walk));) {
        if (allows_name(listing, rule))
            add_name(listing, rule, selection);
        for (size_t i = 0; i < rule->port_count && is_selected(listing, rule, selection); i++) {
            if (rule->host)
                add_localhost_denial(listing, rule->ports[i]);
            else if (rule->deny)
                add_denial(listing, &rule->cidr, rule->ports[i]);
            else
                add(listing, &rule->cidr, rule->ports[i], true);
        }
    }
}

/* A denial is worth listing only before an entry of its family that allows something. */
static void choose_families(struct listing *listing, bool narrow_too)
{
    listing->families[0] = listing->families[1] = listing->policy->mode == POLICY_OBSERVE;
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(listing->policy, &walk));) {
        if (allows_name(listing, rule))
            listing->families[0] = listing->families[1] = true;
        if (is_selected(listing, rule, SELECT_WIDE) ||
            (narrow_too && is_selected(listing, rule, SELECT_NARROW)))
            listing->families[rule->cidr.addr.family == AF_INET6] = true;
        listing->has_wide_ipv6 |=
            is_selected(listing, rule, SELECT_WIDE) && rule->cidr.addr.family == AF_INET6;
    }
}

static void add_guard(struct listing *listing)
{
    struct addr_list own = listing->own.addresses;
    size_t count;
    const struct guarded_range *guarded = guard_ranges(&count);
    for (size_t i = 0; i < count; i++) {
        if (guarded[i].class >= ADDRESS_LOOPBACK)
            add_denial(listing, &guarded[i].cidr, every_port);
    }
    for (size_t i = 0; i < own.count; i++) {
        struct cidr single = {own.items[i], (uint16_t)(addr_size(&own.items[i]) * 8)};
        if (!listing->by_route)
            add_denial(listing, &single, every_port);
        else if (listing->has_wide_ipv6 ||
                 (listing->policy->mode == POLICY_OBSERVE &&
                  guard_classify(&single.addr, (struct own_network){0}) == ADDRESS_PUBLIC))
            add_embedded(listing, &single, every_port);
    }
    if (listing->by_route && (listing->families[0] || listing->families[1]))
        buf_append(&listing->ranges, &(struct address_range){.is_local = true},
                   sizeof(struct address_range));
}

static void add_public(struct listing *listing)
{
    for (size_t i = 0; i < listing->own.links.count; i++)
        add_denial(listing, &listing->own.links.items[i], every_port);
    size_t count;
    const struct guarded_range *guarded = guard_ranges(&count);
    for (size_t i = 0; i < count; i++) {
        if (guarded[i].class == ADDRESS_PRIVATE)
            add_denial(listing, &guarded[i].cidr, every_port);
        else if (guarded[i].class == ADDRESS_PUBLIC)
            add(listing, &guarded[i].cidr, every_port, true);
    }
}

static int list(struct listing listing, struct address_range **ranges, size_t *count)
{
    const struct policy *policy = listing.policy;
    if (policy->mode != POLICY_CLOSED) {
        choose_families(&listing, true);
        add_rules(&listing, SELECT_DENY);
        add_rules(&listing, SELECT_NARROW);
        choose_families(&listing, false);
        add_guard(&listing);
        add_rules(&listing, SELECT_WIDE);
    }
    if (policy->mode == POLICY_OBSERVE)
        add_public(&listing);

    int result = listing.ranges.failed ? -ENOMEM : 0;
    if (result < 0)
        buf_free(&listing.ranges);
    *ranges = (struct address_range *)(void *)listing.ranges.memory;
    *count = buf_size(&listing.ranges) / sizeof **ranges;
    return result;
}

int policy_address_ranges(const struct policy *policy, enum protocol protocol,
                          struct own_network own, struct address_range **ranges, size_t *count)
{
    return list((struct listing){.policy = policy, .protocol = protocol, .own = own}, ranges,
                count);
}

int policy_guest_ranges(const struct policy *policy, struct own_network own,
                        struct address_range **ranges, size_t *count)
{
    return list(
        (struct listing){.policy = policy, .protocol = PROTOCOL_UDP, .own = own, .by_route = true},
        ranges, count);
}

bool policy_relays_udp(const struct policy *policy, struct own_network own)
{
    struct rule_walk walk = {.only_special = true};
    for (const struct rule *rule; (rule = policy_next_rule(policy, &walk));) {
        if (rule_names_udp(rule))
            return true;
    }
    return policy_limits_udp(policy) || !guard_embeds_exactly(own);
}
