/* The address guard: which addresses a rule must name, and how exactly, before they are reached. */
#pragma once

#include "wire/addr.h"

/* In order of strictness. */
enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,   /* any range that holds it will do */
    ADDRESS_LOOPBACK,  /* only a range within loopback */
    ADDRESS_SENSITIVE, /* only that exact address */
};

struct guarded_range {
    struct cidr cidr;
    enum address_class class;
};

/*
 * What the guard cannot know from an address alone. The caller owns the lists. An entry can only
 * make the guard stricter, so a resolver that lies about NAT64 opens nothing.
 */
struct own_network {
    struct addr_list addresses; /* this machine's */
    struct cidr_list links;     /* the prefixes on its links */
    struct cidr_list nat64;     /* the network's own prefixes (RFC 7050), of RFC 6052's lengths */
};

enum address_class guard_classify(const struct addr *address, struct own_network own);

/* Whether `cidr`, which holds an address of this class, names it exactly enough. */
bool guard_accepts(const struct cidr *cidr, enum address_class class);

/* Finds the IPv4 address that an IPv6 address stands for, if it stands for one. */
bool guard_embedded(const struct addr *address, struct own_network own, struct addr *ipv4);

/* The IPv4 address that follows a prefix of so many bits. */
void guard_nat64_extract(const struct addr *address, unsigned bits, struct addr *ipv4);

/* The IPv6 ranges that stand for `ipv4`, one for each `form` from zero, and then false. */
bool guard_embed(const struct cidr *ipv4, struct own_network own, size_t form, struct cidr *ipv6);

/*
 * Whether those ranges hold every address that guard_embedded() finds. They do not if an IPv4
 * address ends after the reserved octet, which is zero in a range and which a translator may
 * ignore.
 */
bool guard_embeds_exactly(struct own_network own);

/* The table behind guard_classify(). The first match decides, and every address has one. */
const struct guarded_range *guard_ranges(size_t *count);
