/*
 * The words that rules are written in. Each appends to the rule that RULE() has open, and means
 * what the nft(8) text beside it means:
 *
 *     RULE(b, l4proto(b, IPPROTO_UDP), dport(b, 53), then_redirect(b, port));
 */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tuple_common.h>

#include "nft/batch.h"
#include "wire/addr.h"

#define RULE(batch, ...) (batch_rule_begin(batch), __VA_ARGS__, batch_rule_end(batch))

enum {
    CT_INVALID = NF_CT_STATE_INVALID_BIT,
    CT_NEW = NF_CT_STATE_BIT(IP_CT_NEW),
    CT_ESTABLISHED = NF_CT_STATE_BIT(IP_CT_ESTABLISHED),
    CT_RELATED = NF_CT_STATE_BIT(IP_CT_RELATED),
    CT_UNTRACKED = NF_CT_STATE_UNTRACKED_BIT,
    CT_ORIGINAL = IP_CT_DIR_ORIGINAL,
    CT_REPLY = IP_CT_DIR_REPLY,
};

void iif_not_lo(struct batch *b);                            /* iif != lo */
void oif_lo(struct batch *b);                                /* oif lo */
void oif_not_lo(struct batch *b);                            /* oif != lo */
void iifname(struct batch *b, const char *pattern);          /* iifname PATTERN */
void oifname(struct batch *b, const char *pattern);          /* oifname PATTERN */
void no_reverse_path(struct batch *b);                       /* fib saddr . iif oif missing */
void no_marked_reverse_path(struct batch *b);                /* the same, with saddr . mark . iif */
void saddr_not_local(struct batch *b);                       /* fib saddr type != local */
void daddr_local(struct batch *b);                           /* fib daddr type local */
void pkttype_host(struct batch *b);                          /* meta pkttype host */
void skuid(struct batch *b, uint32_t uid);                   /* meta skuid UID */
void skuids(struct batch *b, uint32_t first, uint32_t last); /* meta skuid FIRST-LAST */
void has_skuid(struct batch *b);                             /* meta skuid >= 0 */
void skuid_not(struct batch *b, uint32_t uid);               /* meta skuid != UID */
void mark_has(struct batch *b, uint32_t bit);                /* meta mark & BIT != 0 */
void l4proto(struct batch *b, uint8_t protocol);             /* meta l4proto PROTOCOL */
void daddr(struct batch *b, const struct cidr *cidr);        /* ip daddr, or ip6 daddr, CIDR */
void hoplimit(struct batch *b, uint8_t hops);                /* ip6 hoplimit HOPS */
void sport(struct batch *b, uint16_t port);                  /* th sport PORT */
void dport(struct batch *b, uint16_t port);                  /* th dport PORT */
void dports(struct batch *b, uint16_t first, uint16_t last); /* th dport FIRST-LAST */
void tcp_syn(struct batch *b);                               /* tcp flags syn / syn,ack */
void tcp_flags(struct batch *b, uint8_t flags, uint8_t among); /* tcp flags FLAGS / AMONG */
void tcp_sequence(struct batch *b, uint32_t number);           /* tcp sequence NUMBER */
void icmpv6_type(struct batch *b, uint8_t type);               /* icmpv6 type TYPE */
void ct_state(struct batch *b, uint32_t states);               /* ct state STATE,... */
void ct_direction(struct batch *b, uint8_t direction);         /* ct direction DIRECTION */
void ct_dnat(struct batch *b);                                 /* ct status dnat */
void ct_unconfirmed(struct batch *b);                          /* ct status ! confirmed */
void ct_mark_has(struct batch *b, uint32_t bit);               /* ct mark & BIT != 0 */
void ct_mark_lacks(struct batch *b, uint32_t bit);             /* ct mark & BIT == 0 */
void ct_zone(struct batch *b, uint16_t zone);                  /* ct original zone ZONE */
void ct_reply_sport(struct batch *b, uint16_t port);           /* ct reply proto-src PORT */
void limit_rate(struct batch *b, uint32_t per_s);              /* limit rate N/second burst N */

/* saddr . sport . daddr . dport @SET */
void flow_in(struct batch *b, int family, const char *set);

/* socket cgroupv2 level LEVEL ID, and the same with != @SET */
void cgroup_is(struct batch *b, uint32_t level, uint64_t id);
void cgroup_not_in(struct batch *b, uint32_t level, const char *set);

void mark_add(struct batch *b, uint32_t bit);       /* meta mark set meta mark | BIT */
void mark_clear(struct batch *b, uint32_t bit);     /* meta mark set meta mark & ~BIT */
void mark_set_ct_id(struct batch *b, uint32_t bit); /* meta mark set ct id | BIT */
void ct_mark_add(struct batch *b, uint32_t bit);    /* ct mark set ct mark | BIT */
void ct_mark_clear(struct batch *b, uint32_t bit);  /* ct mark set ct mark & ~BIT */
void ct_zone_set(struct batch *b, uint16_t zone);   /* ct original zone set ZONE */
void counter(struct batch *b);                      /* counter */
void nflog(struct batch *b, uint16_t group, const char *prefix); /* log prefix PREFIX group GROUP */

void then_accept(struct batch *b);                  /* accept */
void then_drop(struct batch *b);                    /* drop */
void then_return(struct batch *b);                  /* return */
void then_jump(struct batch *b, const char *chain); /* jump CHAIN */
void then_goto(struct batch *b, const char *chain); /* goto CHAIN */
void iif_jump(struct batch *b, const char *map);    /* iif vmap @MAP */
void then_redirect(struct batch *b, uint16_t port); /* redirect to :PORT */
void then_tproxy(struct batch *b, uint16_t port);   /* tproxy to :PORT accept */
void then_reset(struct batch *b);                   /* reject with tcp reset */
void then_prohibit(struct batch *b);                /* reject with icmpx admin-prohibited */
