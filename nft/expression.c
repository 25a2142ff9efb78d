#include "nft/expression.h"

#include <libnftnl/rule.h>

void expression(struct batch *b, const char *kind, const struct field *fields)
{
    struct nftnl_expr *expr = b->rule ? nftnl_expr_alloc(kind) : NULL;
    if (!expr) {
        b->failed = true;
        return;
    }
    nftnl_rule_add_expr(b->rule, expr);
    for (; fields->data; fields++)
        b->failed |= nftnl_expr_set(expr, fields->name, fields->data, fields->size) < 0;
}

void bitwise(struct batch *b, const void *keep, const void *flip, uint32_t size)
{
    EXPRESSION(b, "bitwise", U32(BITWISE_SREG, REGISTER), U32(BITWISE_DREG, REGISTER),
               U32(BITWISE_LEN, size), BYTES(BITWISE_MASK, keep, size),
               BYTES(BITWISE_XOR, flip, size));
}

void load_meta(struct batch *b, uint32_t key)
{
    EXPRESSION(b, "meta", U32(META_KEY, key), U32(META_DREG, REGISTER));
}

void load_ct(struct batch *b, uint32_t key)
{
    EXPRESSION(b, "ct", U32(CT_KEY, key), U32(CT_DREG, REGISTER));
}
