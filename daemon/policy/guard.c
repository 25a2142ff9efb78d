#include "policy/guard.h"

#include <assert.h>

#include "base/macros.h"

// clang-format off
#define V4(bits, ...) {{AF_INET, {__VA_ARGS__}}, bits}
#define GROUP(value) (value) >> 8, (value) & 0xff
#define V6(bits, a, b, c, d, e, f, g, h) \
    {{AF_INET6, {GROUP(a), GROUP(b), GROUP(c), GROUP(d), GROUP(e), GROUP(f), GROUP(g), GROUP(h)}}, \
     bits}
// clang-format on

/* After IANA's special-purpose registries (RFC 6890), with the documentation ranges as public. */
static const struct guarded_range ranges[] = {
    {V4(8, 127), ADDRESS_LOOPBACK},
    {V6(128, 0, 0, 0, 0, 0, 0, 0, 1), ADDRESS_LOOPBACK},

    /* A connection to the unspecified address reaches this machine. */
    {V4(32, 0), ADDRESS_SENSITIVE},
    {V6(128, 0, 0, 0, 0, 0, 0, 0, 0), ADDRESS_SENSITIVE},

    /* Metadata and credential services. */
    {V4(32, 169, 254, 169, 254), ADDRESS_SENSITIVE},                   /* most clouds */
    {V4(32, 169, 254, 169, 252), ADDRESS_SENSITIVE},                   /* GKE */
    {V4(32, 169, 254, 170, 2), ADDRESS_SENSITIVE},                     /* AWS ECS */
    {V4(32, 169, 254, 170, 23), ADDRESS_SENSITIVE},                    /* AWS EKS Pod Identity */
    {V4(32, 169, 254, 0, 23), ADDRESS_SENSITIVE},                      /* Tencent */
    {V4(32, 169, 254, 10, 10), ADDRESS_SENSITIVE},                     /* Tencent */
    {V4(32, 169, 254, 42, 42), ADDRESS_SENSITIVE},                     /* Scaleway */
    {V4(32, 168, 63, 129, 16), ADDRESS_SENSITIVE},                     /* Azure WireServer */
    {V4(32, 100, 100, 100, 200), ADDRESS_SENSITIVE},                   /* Alibaba */
    {V4(32, 100, 96, 0, 96), ADDRESS_SENSITIVE},                       /* Volcengine */
    {V4(32, 192, 0, 0, 192), ADDRESS_SENSITIVE},                       /* Oracle Classic */
    {V6(128, 0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), ADDRESS_SENSITIVE}, /* AWS */
    {V6(128, 0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23), ADDRESS_SENSITIVE},  /* AWS EKS Pod Identity */
    {V6(128, 0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254), ADDRESS_SENSITIVE},  /* Google */
    {V6(128, 0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe), ADDRESS_SENSITIVE}, /* Oracle */
    {V6(128, 0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42), ADDRESS_SENSITIVE},        /* Scaleway */
    {V6(128, 0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1), ADDRESS_SENSITIVE},    /* Akamai */
    {V6(128, 0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200), ADDRESS_SENSITIVE},  /* Alibaba */
    {V6(128, 0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe), ADDRESS_SENSITIVE},    /* OpenStack */

    /*
     * Teredo (RFC 4380) and local-use NAT64 (RFC 8215) carry an IPv4 address where no prefix can
     * pick it out, so each of their addresses is taken to carry the worst.
     */
    {V6(32, 0x2001, 0, 0, 0, 0, 0, 0, 0), ADDRESS_SENSITIVE},
    {V6(48, 0x64, 0xff9b, 1, 0, 0, 0, 0, 0), ADDRESS_SENSITIVE},

    {V4(8, 0), ADDRESS_PRIVATE},                            /* this network */
    {V4(8, 10), ADDRESS_PRIVATE},                           /* RFC 1918 */
    {V4(12, 172, 16), ADDRESS_PRIVATE},                     /* RFC 1918 */
    {V4(16, 192, 168), ADDRESS_PRIVATE},                    /* RFC 1918 */
    {V4(10, 100, 64), ADDRESS_PRIVATE},                     /* CGNAT */
    {V4(16, 169, 254), ADDRESS_PRIVATE},                    /* link-local */
    {V4(24, 192, 0, 0), ADDRESS_PRIVATE},                   /* protocol assignments */
    {V4(24, 192, 88, 99), ADDRESS_PRIVATE},                 /* 6to4 relays */
    {V4(15, 198, 18), ADDRESS_PRIVATE},                     /* benchmarking */
    {V4(3, 224), ADDRESS_PRIVATE},                          /* multicast, reserved, broadcast */
    {V6(23, 0x2001, 0, 0, 0, 0, 0, 0, 0), ADDRESS_PRIVATE}, /* protocols, benchmarking */

    {V4(0, 0), ADDRESS_PUBLIC},
    {V6(3, 0x2000, 0, 0, 0, 0, 0, 0, 0), ADDRESS_PUBLIC},
    {V6(96, 0x64, 0xff9b, 0, 0, 0, 0, 0, 0), ADDRESS_PUBLIC}, /* if its IPv4 address is */
    {V6(96, 0, 0, 0, 0, 0, 0xffff, 0, 0), ADDRESS_PUBLIC},    /* if its IPv4 address is */
    {V6(0, 0, 0, 0, 0, 0, 0, 0, 0), ADDRESS_PRIVATE}, /* ULA, link-local, multicast, reserved */
};

/* The IPv4 address directly follows each of these prefixes. */
static const struct cidr embeddings[] = {
    V6(96, 0, 0, 0, 0, 0, 0xffff, 0, 0),    /* mapped, RFC 4291 */
    V6(96, 0, 0, 0, 0, 0, 0, 0, 0),         /* compatible, RFC 4291 */
    V6(96, 0, 0, 0, 0, 0xffff, 0, 0, 0),    /* translated, RFC 2765 */
    V6(96, 0x64, 0xff9b, 0, 0, 0, 0, 0, 0), /* NAT64, RFC 6052 */
    V6(16, 0x2002, 0, 0, 0, 0, 0, 0, 0),    /* 6to4, RFC 3056 */
};

const struct guarded_range *guard_ranges(size_t *count)
{
    *count = COUNT_OF(ranges);
    return ranges;
}

/* RFC 6052, section 2.2: an embedded address skips bits 64 to 71. */
enum {
    RESERVED_OCTET = 8
};

/* Where the IPv4 address's byte number `index` lies, after a prefix of so many bits. */
static size_t embedded_offset(unsigned bits, size_t index)
{
    size_t offset = bits / 8 + index;
    return offset + (bits / 8 <= RESERVED_OCTET && offset >= RESERVED_OCTET);
}

static const struct cidr *embedding_at(struct own_network own, size_t form)
{
    if (form < COUNT_OF(embeddings))
        return &embeddings[form];
    form -= COUNT_OF(embeddings);
    return form < own.nat64.count ? &own.nat64.items[form] : NULL;
}

void guard_nat64_extract(const struct addr *address, unsigned bits, struct addr *ipv4)
{
    assert(bits <= 96);
    *ipv4 = (struct addr){.family = AF_INET};
    for (size_t i = 0; i < 4; i++)
        ipv4->bytes[i] = address->bytes[embedded_offset(bits, i)];
}

bool guard_embedded(const struct addr *address, struct own_network own, struct addr *ipv4)
{
    const struct cidr *prefix;
    for (size_t form = 0; (prefix = embedding_at(own, form)); form++) {
        if (cidr_contains(prefix, address)) {
            guard_nat64_extract(address, prefix->bits, ipv4);
            return true;
        }
    }
    return false;
}

bool guard_embed(const struct cidr *ipv4, struct own_network own, size_t form, struct cidr *ipv6)
{
    const struct cidr *prefix = embedding_at(own, form);
    if (!prefix)
        return false;
    assert(prefix->bits <= 96);
    *ipv6 = *prefix;
    for (size_t i = 0; i < 4; i++)
        ipv6->addr.bytes[embedded_offset(prefix->bits, i)] = ipv4->addr.bytes[i];
    ipv6->bits += ipv4->bits;
    if (prefix->bits <= RESERVED_OCTET * 8 && ipv6->bits > RESERVED_OCTET * 8)
        ipv6->bits += 8;
    return true;
}

bool guard_embeds_exactly(struct own_network own)
{
    for (size_t i = 0; i < own.nat64.count; i++) {
        if (own.nat64.items[i].bits > 32 && own.nat64.items[i].bits < 96)
            return false;
    }
    return true;
}

static enum address_class classify_by_table(const struct addr *address)
{
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (cidr_contains(&ranges[i].cidr, address))
            return ranges[i].class;
    }
    return ADDRESS_SENSITIVE;
}

static enum address_class classify_plain(const struct addr *address, struct own_network own)
{
    if (!addr_is_loopback(address) && addr_list_has(own.addresses, address))
        return ADDRESS_SENSITIVE;
    enum address_class class = classify_by_table(address);
    for (size_t i = 0; class == ADDRESS_PUBLIC && i < own.links.count; i++) {
        if (cidr_contains(&own.links.items[i], address))
            return ADDRESS_PRIVATE;
    }
    return class;
}

enum address_class guard_classify(const struct addr *address, struct own_network own)
{
    enum address_class outer = classify_plain(address, own);
    struct addr ipv4;
    if (outer >= ADDRESS_LOOPBACK || !guard_embedded(address, own, &ipv4))
        return outer;
    enum address_class inner = classify_plain(&ipv4, own);
    if (inner >= ADDRESS_LOOPBACK)
        return ADDRESS_SENSITIVE;
    return inner > outer ? inner : outer;
}

bool guard_accepts(const struct cidr *cidr, enum address_class class)
{
    if (class <= ADDRESS_PRIVATE || cidr->bits == addr_size(&cidr->addr) * 8)
        return true;
    /* Ranges have no host bits set, so one that starts in 127.0.0.0/8 lies within it. */
    return class == ADDRESS_LOOPBACK && addr_is_loopback(&cidr->addr);
}
