/* The words of rule.h that test a packet. */
#include "nft/rule.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "nft/expression.h"

#include <linux/if_packet.h>
#include <linux/rtnetlink.h>

enum {
    LO_IFINDEX = 1, /* in every network namespace */
    SPORT_OFFSET = 0,
    DPORT_OFFSET = 2,
    TCP_SEQUENCE_OFFSET = 4,
    TCP_FLAGS_OFFSET = 13,
};

#define COMPARE(b, operation, type, value) compare(b, operation, &(type){value}, sizeof(type))

static void compare(struct batch *b, uint32_t operation, const void *value, uint32_t size)
{
    EXPRESSION(b, "cmp", U32(CMP_SREG, REGISTER), U32(CMP_OP, operation),
               BYTES(CMP_DATA, value, size));
}

/* register & bits OPERATION 0 */
static void compare_bits(struct batch *b, uint32_t bits, uint32_t operation)
{
    bitwise(b, &bits, &(uint32_t){0}, sizeof bits);
    COMPARE(b, operation, uint32_t, 0);
}

static void load_route(struct batch *b, uint32_t flags, uint32_t result)
{
    EXPRESSION(b, "fib", U32(FIB_DREG, REGISTER), U32(FIB_FLAGS, flags), U32(FIB_RESULT, result));
}

/* The rule ends here if the socket's cgroup is not that deep. */
static void load_cgroup(struct batch *b, uint32_t level)
{
    EXPRESSION(b, "socket", U32(SOCKET_KEY, NFT_SOCKET_CGROUPV2), U32(SOCKET_DREG, REGISTER),
               U32(SOCKET_LEVEL, level));
}

/* This and the next two return the register after those that they filled. */
static uint32_t load_header(struct batch *b, uint32_t into, uint32_t base, uint32_t offset,
                            uint32_t size)
{
    EXPRESSION(b, "payload", U32(PAYLOAD_DREG, into), U32(PAYLOAD_BASE, base),
               U32(PAYLOAD_OFFSET, offset), U32(PAYLOAD_LEN, size));
    return into + (size + NFT_REG32_SIZE - 1) / NFT_REG32_SIZE;
}

static uint32_t load_port(struct batch *b, uint32_t into, uint32_t offset)
{
    return load_header(b, into, NFT_PAYLOAD_TRANSPORT_HEADER, offset, sizeof(uint16_t));
}

/* In both families' headers, the destination follows the source. */
static uint32_t load_address(struct batch *b, uint32_t into, int family, bool destination)
{
    uint32_t size = addr_size(&(struct addr){.family = family});
    uint32_t source =
        family == AF_INET ? offsetof(struct iphdr, saddr) : offsetof(struct ip6_hdr, ip6_src);
    return load_header(b, into, NFT_PAYLOAD_NETWORK_HEADER, source + destination * size, size);
}

static void compare_meta(struct batch *b, uint32_t key, uint32_t operation, uint32_t value)
{
    load_meta(b, key);
    compare(b, operation, &value, sizeof value);
}

static void meta_is_u8(struct batch *b, uint32_t key, uint8_t value)
{
    load_meta(b, key);
    compare(b, NFT_CMP_EQ, &value, sizeof value);
}

static void nfproto(struct batch *b, int family)
{
    meta_is_u8(b, NFT_META_NFPROTO, family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6);
}

void iif_not_lo(struct batch *b)
{
    compare_meta(b, NFT_META_IIF, NFT_CMP_NEQ, LO_IFINDEX);
}

void oif_lo(struct batch *b)
{
    compare_meta(b, NFT_META_OIF, NFT_CMP_EQ, LO_IFINDEX);
}

void oif_not_lo(struct batch *b)
{
    compare_meta(b, NFT_META_OIF, NFT_CMP_NEQ, LO_IFINDEX);
}

/* Without its NUL, a name matches all that begin with it. */
static void match_name(struct batch *b, uint32_t key, const char *pattern)
{
    size_t size = strlen(pattern);
    load_meta(b, key);
    compare(b, NFT_CMP_EQ, pattern, pattern[size - 1] == '*' ? size - 1 : size + 1);
}

void iifname(struct batch *b, const char *pattern)
{
    match_name(b, NFT_META_IIFNAME, pattern);
}

void oifname(struct batch *b, const char *pattern)
{
    match_name(b, NFT_META_OIFNAME, pattern);
}

void no_reverse_path(struct batch *b)
{
    load_route(b, NFTA_FIB_F_SADDR | NFTA_FIB_F_IIF, NFT_FIB_RESULT_OIF);
    COMPARE(b, NFT_CMP_EQ, uint32_t, 0);
}

void no_marked_reverse_path(struct batch *b)
{
    load_route(b, NFTA_FIB_F_SADDR | NFTA_FIB_F_MARK | NFTA_FIB_F_IIF, NFT_FIB_RESULT_OIF);
    COMPARE(b, NFT_CMP_EQ, uint32_t, 0);
}

void saddr_not_local(struct batch *b)
{
    load_route(b, NFTA_FIB_F_SADDR, NFT_FIB_RESULT_ADDRTYPE);
    COMPARE(b, NFT_CMP_NEQ, uint32_t, RTN_LOCAL);
}

void daddr_local(struct batch *b)
{
    load_route(b, NFTA_FIB_F_DADDR, NFT_FIB_RESULT_ADDRTYPE);
    COMPARE(b, NFT_CMP_EQ, uint32_t, RTN_LOCAL);
}

void pkttype_host(struct batch *b)
{
    meta_is_u8(b, NFT_META_PKTTYPE, PACKET_HOST);
}

void skuid(struct batch *b, uint32_t uid)
{
    compare_meta(b, NFT_META_SKUID, NFT_CMP_EQ, uid);
}

void skuid_not(struct batch *b, uint32_t uid)
{
    compare_meta(b, NFT_META_SKUID, NFT_CMP_NEQ, uid);
}

void has_skuid(struct batch *b)
{
    compare_meta(b, NFT_META_SKUID, NFT_CMP_GTE, 0);
}

/* The kernel compares bytes, so a range needs network byte order. */
void skuids(struct batch *b, uint32_t first, uint32_t last)
{
    load_meta(b, NFT_META_SKUID);
    EXPRESSION(b, "byteorder", U32(BYTEORDER_SREG, REGISTER), U32(BYTEORDER_DREG, REGISTER),
               U32(BYTEORDER_OP, NFT_BYTEORDER_HTON), U32(BYTEORDER_LEN, sizeof first),
               U32(BYTEORDER_SIZE, sizeof first));
    COMPARE(b, NFT_CMP_GTE, uint32_t, htonl(first));
    COMPARE(b, NFT_CMP_LTE, uint32_t, htonl(last));
}

void mark_has(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    compare_bits(b, bit, NFT_CMP_NEQ);
}

void l4proto(struct batch *b, uint8_t protocol)
{
    meta_is_u8(b, NFT_META_L4PROTO, protocol);
}

void daddr(struct batch *b, const struct cidr *cidr)
{
    uint8_t mask[16] = {0}, network[16] = {0};
    uint32_t size = addr_size(&cidr->addr);
    for (unsigned bit = 0; bit < cidr->bits && bit < 8 * size; bit++)
        mask[bit / 8] |= 0x80 >> bit % 8;
    for (uint32_t i = 0; i < size; i++)
        network[i] = cidr->addr.bytes[i] & mask[i];

    nfproto(b, cidr->addr.family);
    load_address(b, REGISTER, cidr->addr.family, true);
    if (cidr->bits < 8 * size)
        bitwise(b, mask, (uint8_t[16]){0}, size);
    compare(b, NFT_CMP_EQ, network, size);
}

void hoplimit(struct batch *b, uint8_t hops)
{
    nfproto(b, AF_INET6);
    load_header(b, REGISTER, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct ip6_hdr, ip6_hlim), 1);
    COMPARE(b, NFT_CMP_EQ, uint8_t, hops);
}

void sport(struct batch *b, uint16_t port)
{
    load_port(b, REGISTER, SPORT_OFFSET);
    COMPARE(b, NFT_CMP_EQ, uint16_t, htons(port));
}

void dport(struct batch *b, uint16_t port)
{
    dports(b, port, port);
}

void dports(struct batch *b, uint16_t first, uint16_t last)
{
    load_port(b, REGISTER, DPORT_OFFSET);
    COMPARE(b, first == last ? NFT_CMP_EQ : NFT_CMP_GTE, uint16_t, htons(first));
    if (first != last)
        COMPARE(b, NFT_CMP_LTE, uint16_t, htons(last));
}

void tcp_flags(struct batch *b, uint8_t flags, uint8_t among)
{
    l4proto(b, IPPROTO_TCP);
    load_header(b, REGISTER, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1);
    bitwise(b, &among, &(uint8_t){0}, 1);
    COMPARE(b, NFT_CMP_EQ, uint8_t, flags);
}

void tcp_sequence(struct batch *b, uint32_t number)
{
    load_header(b, REGISTER, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_SEQUENCE_OFFSET, sizeof number);
    COMPARE(b, NFT_CMP_EQ, uint32_t, htonl(number));
}

void tcp_syn(struct batch *b)
{
    tcp_flags(b, TH_SYN, TH_SYN | TH_ACK);
}

void icmpv6_type(struct batch *b, uint8_t type)
{
    l4proto(b, IPPROTO_ICMPV6);
    load_header(b, REGISTER, NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1);
    COMPARE(b, NFT_CMP_EQ, uint8_t, type);
}

void ct_state(struct batch *b, uint32_t states)
{
    load_ct(b, NFT_CT_STATE);
    compare_bits(b, states, NFT_CMP_NEQ);
}

void ct_direction(struct batch *b, uint8_t direction)
{
    load_ct(b, NFT_CT_DIRECTION);
    COMPARE(b, NFT_CMP_EQ, uint8_t, direction);
}

void ct_dnat(struct batch *b)
{
    load_ct(b, NFT_CT_STATUS);
    compare_bits(b, IPS_DST_NAT, NFT_CMP_NEQ);
}

void ct_unconfirmed(struct batch *b)
{
    load_ct(b, NFT_CT_STATUS);
    compare_bits(b, IPS_CONFIRMED, NFT_CMP_EQ);
}

void ct_mark_has(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_MARK);
    compare_bits(b, bit, NFT_CMP_NEQ);
}

void ct_mark_lacks(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_MARK);
    compare_bits(b, bit, NFT_CMP_EQ);
}

void ct_zone(struct batch *b, uint16_t zone)
{
    EXPRESSION(b, "ct", U32(CT_KEY, NFT_CT_ZONE), U32(CT_DREG, REGISTER),
               NUMBER(uint8_t, CT_DIR, CT_ORIGINAL));
    COMPARE(b, NFT_CMP_EQ, uint16_t, zone);
}

void ct_reply_sport(struct batch *b, uint16_t port)
{
    EXPRESSION(b, "ct", U32(CT_KEY, NFT_CT_PROTO_SRC), U32(CT_DREG, REGISTER),
               NUMBER(uint8_t, CT_DIR, CT_REPLY));
    COMPARE(b, NFT_CMP_EQ, uint16_t, htons(port));
}

void limit_rate(struct batch *b, uint32_t per_s)
{
    EXPRESSION(b, "limit", NUMBER(uint64_t, LIMIT_RATE, per_s), NUMBER(uint64_t, LIMIT_UNIT, 1),
               U32(LIMIT_BURST, per_s), U32(LIMIT_TYPE, NFT_LIMIT_PKTS));
}

void flow_in(struct batch *b, int family, const char *set)
{
    nfproto(b, family);
    uint32_t next = load_address(b, REGISTER, family, false);
    next = load_port(b, next, SPORT_OFFSET);
    next = load_address(b, next, family, true);
    load_port(b, next, DPORT_OFFSET);
    EXPRESSION(b, "lookup", U32(LOOKUP_SREG, REGISTER), TEXT(LOOKUP_SET, set));
}

void cgroup_is(struct batch *b, uint32_t level, uint64_t id)
{
    load_cgroup(b, level);
    compare(b, NFT_CMP_EQ, &id, sizeof id);
}

void cgroup_not_in(struct batch *b, uint32_t level, const char *set)
{
    load_cgroup(b, level);
    EXPRESSION(b, "lookup", U32(LOOKUP_SREG, REGISTER), TEXT(LOOKUP_SET, set),
               U32(LOOKUP_FLAGS, NFT_LOOKUP_F_INV));
}
