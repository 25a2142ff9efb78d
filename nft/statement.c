/* The words of rule.h that act. */
#include "nft/rule.h"

#include "nft/expression.h"

static void load_u16(struct batch *b, uint16_t value)
{
    EXPRESSION(b, "immediate", U32(IMM_DREG, REGISTER), NUMBER(uint16_t, IMM_DATA, value));
}

static void set_mark(struct batch *b, uint32_t keep, uint32_t flip)
{
    bitwise(b, &keep, &flip, sizeof keep);
    EXPRESSION(b, "meta", U32(META_KEY, NFT_META_MARK), U32(META_SREG, REGISTER));
}

void mark_add(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    set_mark(b, ~bit, bit);
}

void mark_clear(struct batch *b, uint32_t bit)
{
    load_meta(b, NFT_META_MARK);
    set_mark(b, ~bit, 0);
}

void mark_set_ct_id(struct batch *b, uint32_t bit)
{
    load_ct(b, NFT_CT_ID);
    set_mark(b, ~bit, bit);
}

static void change_ct_mark(struct batch *b, uint32_t keep, uint32_t flip)
{
    load_ct(b, NFT_CT_MARK);
    bitwise(b, &keep, &flip, sizeof keep);
    EXPRESSION(b, "ct", U32(CT_KEY, NFT_CT_MARK), U32(CT_SREG, REGISTER));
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
    EXPRESSION(b, "ct", U32(CT_KEY, NFT_CT_ZONE), U32(CT_SREG, REGISTER),
               NUMBER(uint8_t, CT_DIR, CT_ORIGINAL));
}

void counter(struct batch *b)
{
    expression(b, "counter", &(struct field){0});
}

void nflog(struct batch *b, uint16_t group, const char *prefix)
{
    EXPRESSION(b, "log", NUMBER(uint16_t, LOG_GROUP, group), TEXT(LOG_PREFIX, prefix));
}

/* A NULL `chain` ends the list of fields early. */
static void verdict(struct batch *b, int code, const char *chain)
{
    EXPRESSION(b, "immediate", U32(IMM_DREG, NFT_REG_VERDICT), U32(IMM_VERDICT, code),
               BYTES(IMM_CHAIN, chain, chain ? strlen(chain) + 1 : 0));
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

void iif_jump(struct batch *b, const char *map)
{
    load_meta(b, NFT_META_IIF);
    EXPRESSION(b, "lookup", U32(LOOKUP_SREG, REGISTER), TEXT(LOOKUP_SET, map),
               U32(LOOKUP_DREG, NFT_REG_VERDICT));
}

void then_redirect(struct batch *b, uint16_t port)
{
    load_u16(b, htons(port));
    EXPRESSION(b, "redir", U32(REDIR_REG_PROTO_MIN, REGISTER));
}

void then_tproxy(struct batch *b, uint16_t port)
{
    load_u16(b, htons(port));
    EXPRESSION(b, "tproxy", U32(TPROXY_FAMILY, NFPROTO_UNSPEC), U32(TPROXY_REG_PORT, REGISTER));
    then_accept(b);
}

void then_reset(struct batch *b)
{
    EXPRESSION(b, "reject", U32(REJECT_TYPE, NFT_REJECT_TCP_RST));
}

void then_prohibit(struct batch *b)
{
    EXPRESSION(b, "reject", U32(REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH),
               NUMBER(uint8_t, REJECT_CODE, NFT_REJECT_ICMPX_ADMIN_PROHIBITED));
}
