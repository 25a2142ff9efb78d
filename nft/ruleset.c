/*
 * The daemon's two tables, put together from senders.c and guests.c. Either is closed without the
 * other. A chain is written before the rules that jump to it.
 */
#include "nft/ruleset.h"

#include "nft/chains.h"
#include "nft/guests.h"
#include "nft/senders.h"

/*
 * The reply direction alone does not prove that a flow is inbound. An old outbound connection gets
 * it when the far end sends first, and with IP_FREEBIND anyone can send over lo from a far address.
 */
static void write_input(struct batch *b, const struct nft_ruleset *ruleset, int32_t priority)
{
    batch_chain(b, "inbound");
    RULE(b, tcp_syn(b), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_UDP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_ICMP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_ICMPV6), ct_mark_add(b, FOREIGN_MARK));

    filter_hook(b, "input", NF_INET_LOCAL_IN, priority, NF_ACCEPT);
    guests_input(b, ruleset);
    RULE(b, iif_not_lo(b), pkttype_host(b), ct_original(b), ct_state(b, CT_NEW | CT_ESTABLISHED),
         then_jump(b, "inbound"));
}

/* Returns the sandbox that has to reject the rest, if there is one. */
static const struct nft_sandbox *begin_forward(struct batch *b, const struct nft_ruleset *ruleset,
                                               int32_t priority)
{
    const struct nft_sandbox *everyone = senders_everyone(ruleset);
    filter_hook(b, "forward", NF_INET_FORWARD, priority, everyone ? NF_DROP : NF_ACCEPT);
    guests_forward(b, ruleset);
    if (everyone) {
        drop_invalid(b);
        /* The rejection is a reply on this flow, and has to get out. */
        RULE(b, ct_mark_add(b, FOREIGN_MARK));
    }
    return everyone;
}

/* A socket that is bound to a device keeps that device after a redirect. */
static void write_leaving(struct batch *b, int32_t priority)
{
    filter_hook(b, "leaving", NF_INET_POST_ROUTING, priority, NF_ACCEPT);
    for (size_t i = 0; i < COUNT_OF(LOOPBACKS); i++)
        RULE(b, oif_not_lo(b), daddr(b, &LOOPBACKS[i]), then_drop(b));
}

void ruleset_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                         const struct old_flows *old)
{
    write_refuse(b);
    write_doubt(b);
    senders_write_guard(b, ruleset, old);
    guests_write_guard(b, ruleset, old);
    if (begin_forward(b, ruleset, PRIORITY_GUARD))
        RULE(b, then_goto(b, "refuse"));
    write_input(b, ruleset, PRIORITY_GUARD);
    write_leaving(b, PRIORITY_GUARD);
    /* With no NAT chain at all, the resets of a worker that has ended would not be translated. */
    nat_hook(b, "translate", NF_INET_LOCAL_OUT);
}

void ruleset_write_rules(struct batch *b, const struct nft_ruleset *ruleset)
{
    write_refuse(b);
    write_doubt(b);
    senders_write_rules(b, ruleset);
    guests_write_rules(b, ruleset);
    const struct nft_sandbox *everyone = begin_forward(b, ruleset, PRIORITY_RULES);
    if (everyone)
        deny(b, everyone);
    write_input(b, ruleset, PRIORITY_RULES);
    write_leaving(b, PRIORITY_RULES);
}
