/* The words of rule.h that test a packet. */
#include "nft/rule.h"

#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

#include <linux/if_packet.h>
#include <linux/rtnetlink.h>

#include "nft/expression.h"

enum {
    LO_IFINDEX = 1, /* in every network namespace */
    TCP_FLAGS_OFFSET = 13,
};

static void any_bit(struct batch *b, uint32_t bits)
{
    bitwise_u32(b, bits, 0);
    COMPARE(b, NFT_CMP_NEQ, uint32_t, 0);
}

void iif_not_lo(struct batch *b)
{
    load_meta(b, NFT_META_IIF);
    COMPARE(b, NFT_CMP_NEQ, uint32_t, LO_IFINDEX);
}

void oif_lo(struct batch *b)
{
    load_meta(b, NFT_META_OIF);
    COMPARE(b, NFT_CMP_EQ, uint32_t, LO_IFINDEX);
}

void oif_not_lo(struct batch *b)
{
    load_meta(b, NFT_META_OIF);
    COMPARE(b, NFT_CMP_NEQ, uint32_t, LO_IFINDEX);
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

static void load_route(struct batch *b, uint32_t flags, uint32_t result)
{
    EXPRESSION(b, "fib", U32(NFTNL_EXPR_FIB_DREG, REGISTER), U32(NFTNL_EXPR_FIB_FLAGS, flags),
               U32(NFTNL_EXPR_FIB_RESULT, result));
}

void no_reverse_path(struct batch *b)
{
    load_route(b, NFTA_FIB_F_SADDR | NFTA_FIB_F_IIF, NFT_FIB_RESULT_OIF);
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
    load_meta(b, NFT_META_PKTTYPE);
    COMPARE(b, NFT_CMP_EQ, uint8_t, PACKET_HOST);
}

void skuid(struct batch *b, uint32_t uid)
{
    load_meta(b, NFT_META_SKUID);
    COMPARE(b, NFT_CMP_EQ, uint32_t, uid);
}

/* The kernel compares bytes, so an order needs the most significant first. */
void skuids(struct batch *b, uint32_t first, uint32_t last)
{
    load_meta(b, NFT_META_SKUID);
    EXPRESSION(b, "byteorder", U32(NFTNL_EXPR_BYTEORDER_SREG, REGISTER),
               U32(NFTNL_EXPR_BYTEORDER_DREG, REGISTER),
               U32(NFTNL_EXPR_BYTEORDER_OP, NFT_BYTEORDER_HTON),
               U32(NFTNL_EXPR_BYTEORDER_LEN, sizeof(uint32_t)),
               U32(NFTNL_EXPR_BYTEORDER_SIZE, sizeof(uint32_t)));
    COMPARE(b, NFT_CMP_GTE, uint32_t, htonl(first));
    COMPARE(b, NFT_CMP_LTE, uint32_t, htonl(last));
}

void has_skuid(struct batch *b)
{
    load_meta(b, NFT_META_SKUID);
    COMPARE(b, NFT_CMP_GTE, uint32_t, 0);
}

void skuid_not(struct batch *b, uint32_t uid)
{
    load_meta(b, NFT_META_SKUID);
    COMPARE(b, NFT_CMP_NEQ, uint32_t, uid);
}

void mark_has(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    any_bit(b, bit);
}

void l4proto(struct batch *b, uint8_t protocol)
{
    load_meta(b, NFT_META_L4PROTO);
    COMPARE(b, NFT_CMP_EQ, uint8_t, protocol);
}

void daddr(struct batch *b, const struct cidr *cidr)
{
    uint8_t mask[16] = {0}, network[16] = {0};
    uint32_t size = address_size(cidr->addr.family);
    for (unsigned bit = 0; bit < cidr->bits && bit < 8 * size; bit++)
        mask[bit / 8] |= 0x80 >> bit % 8;
    for (uint32_t i = 0; i < size; i++)
        network[i] = cidr->addr.bytes[i] & mask[i];

    nfproto(b, cidr->addr.family);
    load_daddr(b, REGISTER, cidr->addr.family);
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
    load_port(b, REGISTER, DPORT_OFFSET);
    COMPARE(b, NFT_CMP_EQ, uint16_t, htons(port));
}

void dports(struct batch *b, uint16_t first, uint16_t last)
{
    if (first == last) {
        dport(b, first);
        return;
    }
    load_port(b, REGISTER, DPORT_OFFSET);
    COMPARE(b, NFT_CMP_GTE, uint16_t, htons(first));
    COMPARE(b, NFT_CMP_LTE, uint16_t, htons(last));
}

static void tcp_flags(struct batch *b, uint8_t flags, uint8_t among)
{
    l4proto(b, IPPROTO_TCP);
    load_header(b, REGISTER, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1);
    bitwise(b, &among, &(uint8_t){0}, 1);
    COMPARE(b, NFT_CMP_EQ, uint8_t, flags);
}

void tcp_syn(struct batch *b)
{
    tcp_flags(b, TH_SYN, TH_SYN | TH_ACK);
}

void tcp_rst(struct batch *b)
{
    tcp_flags(b, TH_RST, TH_RST);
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
    any_bit(b, states);
}

void ct_original(struct batch *b)
{
    load_ct(b, NFT_CT_DIRECTION);
    COMPARE(b, NFT_CMP_EQ, uint8_t, IP_CT_DIR_ORIGINAL);
}

void ct_reply(struct batch *b)
{
    load_ct(b, NFT_CT_DIRECTION);
    COMPARE(b, NFT_CMP_EQ, uint8_t, IP_CT_DIR_REPLY);
}

void ct_dnat(struct batch *b)
{
    load_ct(b, NFT_CT_STATUS);
    any_bit(b, IPS_DST_NAT);
}

void ct_unconfirmed(struct batch *b)
{
    load_ct(b, NFT_CT_STATUS);
    bitwise_u32(b, IPS_CONFIRMED, 0);
    COMPARE(b, NFT_CMP_EQ, uint32_t, 0);
}

void ct_mark_has(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_MARK);
    any_bit(b, bit);
}

void ct_mark_lacks(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_MARK);
    bitwise_u32(b, bit, 0);
    COMPARE(b, NFT_CMP_EQ, uint32_t, 0);
}

void ct_zone(struct batch *b, uint16_t zone)
{
    EXPRESSION(b, "ct", U32(NFTNL_EXPR_CT_KEY, NFT_CT_ZONE), U32(NFTNL_EXPR_CT_DREG, REGISTER),
               NUMBER(uint8_t, NFTNL_EXPR_CT_DIR, IP_CT_DIR_ORIGINAL));
    COMPARE(b, NFT_CMP_EQ, uint16_t, zone);
}

void ct_reply_sport(struct batch *b, uint16_t port)
{
    EXPRESSION(b, "ct", U32(NFTNL_EXPR_CT_KEY, NFT_CT_PROTO_SRC), U32(NFTNL_EXPR_CT_DREG, REGISTER),
               NUMBER(uint8_t, NFTNL_EXPR_CT_DIR, IP_CT_DIR_REPLY));
    COMPARE(b, NFT_CMP_EQ, uint16_t, htons(port));
}

void limit_rate(struct batch *b, uint32_t per_s)
{
    EXPRESSION(b, "limit", NUMBER(uint64_t, NFTNL_EXPR_LIMIT_RATE, per_s),
               NUMBER(uint64_t, NFTNL_EXPR_LIMIT_UNIT, 1), U32(NFTNL_EXPR_LIMIT_BURST, per_s),
               U32(NFTNL_EXPR_LIMIT_TYPE, NFT_LIMIT_PKTS));
}
