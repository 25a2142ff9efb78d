/* The kernel's expressions, of which the words of rule.h are made. */
#pragma once

#include <stdio.h>

#include <libnftnl/expr.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "nft/batch.h"

enum {
    REGISTER = NFT_REG32_00 /* where a word loads the value that it then compares or stores */
};

/* An attribute of an expression. One with no data ends a list. */
struct field {
    uint16_t name;
    const void *data;
    uint32_t size;
};

#define BYTES(name, data, size) ((struct field){NFTNL_EXPR_##name, data, size})
#define NUMBER(type, name, value) BYTES(name, &(type){value}, sizeof(type))
#define U32(name, value) NUMBER(uint32_t, name, value)
#define TEXT(name, text) BYTES(name, text, strlen(text) + 1)
#define EXPRESSION(b, kind, ...) expression(b, kind, (const struct field[]){__VA_ARGS__, {0}})

void expression(struct batch *b, const char *kind, const struct field *fields);

/* register = (register & keep) ^ flip */
void bitwise(struct batch *b, const void *keep, const void *flip, uint32_t size);
void load_meta(struct batch *b, uint32_t key);
void load_ct(struct batch *b, uint32_t key);
