/* The words of rule.h that change a packet or decide its fate. */
#include "nft/rule.h"

#include <linux/netfilter.h>

#include "nft/expression.h"

static void store_mark(struct batch *b, uint32_t keep, uint32_t flip)
{
    bitwise_u32(b, keep, flip);
    EXPRESSION(b, "meta", U32(NFTNL_EXPR_META_KEY, NFT_META_MARK),
               U32(NFTNL_EXPR_META_SREG, REGISTER));
}

void mark_add(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    store_mark(b, ~bit, bit);
}

void mark_clear(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    store_mark(b, ~bit, 0);
}

void mark_set_flow(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_ID);
    store_mark(b, ~bit, bit);
}

static void change_ct_mark(struct batch *b, uint32_t keep, uint32_t flip)
{
    load_ct(b, NFT_CT_MARK);
    bitwise_u32(b, keep, flip);
    EXPRESSION(b, "ct", U32(NFTNL_EXPR_CT_KEY, NFT_CT_MARK), U32(NFTNL_EXPR_CT_SREG, REGISTER));
}

void ct_mark_add(struct batch *b, uint32_t bit)
{
    change_ct_mark(b, ~bit, bit);
}

void ct_mark_clear(struct batch *b, uint32_t bit)
{
    change_ct_mark(b, ~bit, 0);
}

void ct_zone_set(struct batch *b, uint16_t zone)
{
    load_u16(b, zone);
    EXPRESSION(b, "ct", U32(NFTNL_EXPR_CT_KEY, NFT_CT_ZONE), U32(NFTNL_EXPR_CT_SREG, REGISTER),
               NUMBER(uint8_t, NFTNL_EXPR_CT_DIR, IP_CT_DIR_ORIGINAL));
}

void nflog(struct batch *b, uint16_t group, const char *prefix)
{
    EXPRESSION(b, "log", NUMBER(uint16_t, NFTNL_EXPR_LOG_GROUP, group),
               TEXT(NFTNL_EXPR_LOG_PREFIX, prefix));
}

/* A NULL `chain` ends the list of fields early. */
static void verdict(struct batch *b, int code, const char *chain)
{
    EXPRESSION(b, "immediate", U32(NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT),
               U32(NFTNL_EXPR_IMM_VERDICT, code),
               BYTES(NFTNL_EXPR_IMM_CHAIN, chain, chain ? strlen(chain) + 1 : 0));
}

void then_accept(struct batch *b)
{
    verdict(b, NF_ACCEPT, NULL);
}

void then_drop(struct batch *b)
{
    verdict(b, NF_DROP, NULL);
}

void then_return(struct batch *b)
{
    verdict(b, NFT_RETURN, NULL);
}

void then_jump(struct batch *b, const char *chain)
{
    verdict(b, NFT_JUMP, chain);
}

void then_goto(struct batch *b, const char *chain)
{
    verdict(b, NFT_GOTO, chain);
}

void then_redirect(struct batch *b, uint16_t port)
{
    load_u16(b, htons(port));
    EXPRESSION(b, "redir", U32(NFTNL_EXPR_REDIR_REG_PROTO_MIN, REGISTER));
}

void then_tproxy(struct batch *b, uint16_t port)
{
    load_u16(b, htons(port));
    EXPRESSION(b, "tproxy", U32(NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_UNSPEC),
               U32(NFTNL_EXPR_TPROXY_REG_PORT, REGISTER));
    then_accept(b);
}

void then_reset(struct batch *b)
{
    EXPRESSION(b, "reject", U32(NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_TCP_RST));
}

void then_prohibit(struct batch *b)
{
    EXPRESSION(b, "reject", U32(NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH),
               NUMBER(uint8_t, NFTNL_EXPR_REJECT_CODE, NFT_REJECT_ICMPX_ADMIN_PROHIBITED));
}
