/*
 * The whole tables. The daemon has two, put together from output.c and guests.c, and either keeps
 * egress closed without the other. `run` has one.
 */
#include "nft/ruleset.h"

enum {
    RELAY_MARK = 0x4000 /* under `run`, on a datagram that a udp:// rule allows */
};

/*
 * Inbound flows are marked as they arrive, since conntrack's direction does not prove that a flow
 * is inbound. An old outbound connection looks inbound if the far end sends first, and with
 * IP_FREEBIND anyone can send over lo from a remote address.
 */
static void write_input(struct batch *b, const struct nft_ruleset *ruleset, int32_t priority)
{
    batch_chain(b, "mark_inbound");
    RULE(b, tcp_syn(b), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_UDP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_ICMP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_ICMPV6), ct_mark_add(b, FOREIGN_MARK));

    filter_hook(b, "input", NF_INET_LOCAL_IN, priority, NF_ACCEPT);
    guests_input(b, ruleset);
    RULE(b, iif_not_lo(b), pkttype_host(b), ct_direction(b, CT_ORIGINAL),
         ct_state(b, CT_NEW | CT_ESTABLISHED), then_jump(b, "mark_inbound"));
}

/* Returns the --all sandbox, if there is one, for which the caller then rejects the rest. */
static const struct nft_sandbox *begin_forward(struct batch *b, const struct nft_ruleset *ruleset,
                                               int32_t priority)
{
    const struct nft_sandbox *all = output_all_sandbox(ruleset);
    filter_hook(b, "forward", NF_INET_FORWARD, priority, all ? NF_DROP : NF_ACCEPT);
    guests_forward(b, ruleset);
    if (all) {
        drop_invalid(b);
        /* The rejection is a reply on this flow, and has to get out. */
        RULE(b, ct_mark_add(b, FOREIGN_MARK));
    }
    return all;
}

/* A packet from a socket that is bound to a device would leave on it, even after a redirect. */
static void write_postrouting(struct batch *b, int32_t priority)
{
    filter_hook(b, "postrouting", NF_INET_POST_ROUTING, priority, NF_ACCEPT);
    for (size_t i = 0; i < COUNT_OF(LOOPBACKS); i++)
        RULE(b, oif_not_lo(b), daddr(b, &LOOPBACKS[i]), then_drop(b));
}

void ruleset_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                         const struct old_flows *old)
{
    chains_write_reject(b);
    chains_write_midstream(b);
    output_write_guard(b, ruleset, old);
    guests_write_guard(b, ruleset, old);
    if (begin_forward(b, ruleset, PRIORITY_GUARD))
        RULE(b, then_goto(b, "reject_packet"));
    write_input(b, ruleset, PRIORITY_GUARD);
    write_postrouting(b, PRIORITY_GUARD);
    /* With no NAT chain at all, the resets of a worker that has ended would not be translated. */
    nat_hook(b, "output_nat", NF_INET_LOCAL_OUT);
}

void ruleset_write_daemon(struct batch *b, const struct nft_ruleset *ruleset)
{
    chains_write_reject(b);
    chains_write_midstream(b);
    output_write_rules(b, ruleset);
    guests_write_rules(b, ruleset);
    const struct nft_sandbox *all = begin_forward(b, ruleset, PRIORITY_RULES);
    if (all)
        deny(b, all);
    write_input(b, ruleset, PRIORITY_RULES);
    batch_chain(b, "log_opening");
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        log_opening(b, &ruleset->sandboxes[i]);
    write_postrouting(b, PRIORITY_RULES);
    if (ruleset->sandbox_count)
        RULE(b, tcp_syn(b), then_goto(b, "log_opening"));
}

/* Under `run` every route leads over lo, so only its address shows that a packet is local. */
static void write_run_nat(struct batch *b, const struct nft_sandbox *sandbox)
{
    batch_chain(b, "redirect_loopback");
    for (size_t i = 0; i < sandbox->loopback.count; i++) {
        const struct address_range *range = &sandbox->loopback.items[i];
        RULE(b, in_range(b, IPPROTO_TCP, range),
             range->allow ? then_redirect(b, sandbox->tcp_port) : then_accept(b));
    }

    nat_hook(b, "output_nat", NF_INET_LOCAL_OUT);
    redirect_dns(b, sandbox);
    for (size_t i = 0; i < COUNT_OF(LOOPBACKS); i++)
        RULE(b, daddr(b, &LOOPBACKS[i]), then_goto(b, "redirect_loopback"));
    redirect_tcp(b, sandbox);
}

/* TPROXY works only in prerouting, so allowed UDP is marked in output, and taken back from lo. */
static void write_run_relay(struct batch *b, const struct nft_sandbox *sandbox)
{
    batch_chain(b, chain_of(sandbox, "udp_allowed").text);
    RULE(b, mark_add(b, RELAY_MARK), then_pass(b));

    batch_chain(b, "udp_rules");
    RULE(b, mark_has(b, NFT_REPLY_MARK), then_accept(b));
    RULE(b, ct_dnat(b), then_return(b)); /* a DNS response */
    apply_udp_rules(b, sandbox);

    filter_hook(b, "prerouting", NF_INET_PRE_ROUTING, PRIORITY_RULES, NF_ACCEPT);
    RULE(b, mark_has(b, RELAY_MARK), l4proto(b, IPPROTO_UDP), then_tproxy(b, sandbox->relay_port));
}

void ruleset_write_run(struct batch *b, const struct nft_ruleset *ruleset)
{
    const struct nft_sandbox *sandbox = &ruleset->sandboxes[0];
    chains_write_reject(b);
    chains_write_loopback(b);
    chains_write_log(b, sandbox, ruleset->denials_per_s);
    write_run_nat(b, sandbox);
    if (sandbox->relay_port)
        write_run_relay(b, sandbox);

    filter_hook(b, "output", NF_INET_LOCAL_OUT, PRIORITY_RULES, NF_DROP);
    drop_invalid(b);
    log_refused(b, sandbox, ruleset->denials_per_s);
    pass_listeners(b, sandbox);
    if (sandbox->relay_port)
        RULE(b, l4proto(b, IPPROTO_UDP), then_jump(b, "udp_rules"));
    RULE(b, ct_direction(b, CT_REPLY), then_accept(b));
    for (size_t i = 0; i < COUNT_OF(LOOPBACKS); i++)
        RULE(b, daddr(b, &LOOPBACKS[i]), then_jump(b, "exempt_on_loopback"));
    deny(b, sandbox);
}
