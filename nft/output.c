/*
 * The rules for what this machine's own processes send. A packet meets, in this order:
 *
 *     postern        output_zone  the worker's packets get a conntrack zone of their own
 *     postern        output_nat   TCP, DNS and relayed UDP are redirected to the listeners
 *     postern_guard  output_mark  PASS_MARK is cleared; flows older than the rules are marked
 *     postern        output       what may leave only while postern runs gets PASS_MARK; the rest
 *                                 is exempt, or is logged and rejected
 *     postern_guard  output       what is neither marked nor exempt is rejected
 *
 * A "matched" sandbox is one chosen by --match-user or --match-cgroup. It shares the machine with
 * processes that are not filtered, so loopback is closed to it, and it gets no reply to a packet
 * with a forged source.
 */
#include "nft/ruleset.h"

static const struct cidr BROADCAST = {{AF_INET, {255, 255, 255, 255}}, 32};
static const struct cidr DHCP6_SERVERS = {{AF_INET6, {0xff, 0x02, [13] = 1, [15] = 2}}, 128};

const struct nft_sandbox *output_all_sandbox(const struct nft_ruleset *ruleset)
{
    size_t count = ruleset->sandbox_count;
    bool all = count && ruleset->sandboxes[count - 1].selector == NFT_SELECT_ALL;
    return all ? &ruleset->sandboxes[count - 1] : NULL;
}

static bool has_matched(const struct nft_ruleset *ruleset)
{
    return ruleset->sandbox_count && ruleset->sandboxes[0].selector != NFT_SELECT_ALL;
}

/* Choosing the sandbox. */

/* The chain to which a hook sends the packets of each kind of process. NULL accepts them. */
struct targets {
    const char *matched, *all;
    bool per_sandbox;     /* those two names take the sandbox's number */
    const char *unknown;  /* in a cgroup that postern has not seen */
    const char *excepted; /* of a user whom --all leaves out */
};

static void goto_or_accept(struct batch *b, const char *chain)
{
    if (chain)
        then_goto(b, chain);
    else
        then_accept(b);
}

static void select_uids(struct batch *b, const struct nft_sandbox *sandbox, const char *chain)
{
    for (size_t i = 0; i < sandbox->uids.count; i++)
        RULE(b, skuids(b, sandbox->uids.items[i].first, sandbox->uids.items[i].last),
             goto_or_accept(b, chain));
}

/*
 * The kernel knows a cgroup by a number, which changes when the cgroup is made anew. So at each
 * level of the path, a cgroup that postern has not seen yet may be the sandbox's, so its packets
 * are held up.
 */
static void select_cgroup(struct batch *b, const struct nft_sandbox *sandbox, const char *chain,
                          const char *unknown)
{
    const struct nft_cgroup *cgroup = &sandbox->cgroup;
    struct chain_name known = chain_of(sandbox, "known_cgroups");
    if (cgroup->found == cgroup->depth)
        RULE(b, cgroup_is(b, cgroup->depth, cgroup->path[cgroup->depth - 1]),
             goto_or_accept(b, chain));
    RULE(b, cgroup_not_in(b, 1, known.text), goto_or_accept(b, unknown));
    for (uint32_t level = 1; level <= cgroup->found && level < cgroup->depth; level++)
        RULE(b, cgroup_is(b, level, cgroup->path[level - 1]),
             cgroup_not_in(b, level + 1, known.text), goto_or_accept(b, unknown));
}

static void select_sandbox(struct batch *b, const struct nft_ruleset *ruleset, struct targets to)
{
    for (size_t i = 0; i < ruleset->sandbox_count; i++) {
        const struct nft_sandbox *sandbox = &ruleset->sandboxes[i];
        const char *shared = sandbox->selector == NFT_SELECT_ALL ? to.all : to.matched;
        struct chain_name own = chain_of(sandbox, shared);
        const char *chain = to.per_sandbox ? own.text : shared;
        if (sandbox->selector == NFT_SELECT_CGROUP) {
            select_cgroup(b, sandbox, chain, to.unknown);
        } else if (sandbox->selector == NFT_SELECT_USER) {
            select_uids(b, sandbox, chain);
        } else {
            select_uids(b, sandbox, to.excepted);
            RULE(b, then_goto(b, chain));
        }
    }
}

/* What both tables hold. */

static void write_known_cgroups(struct batch *b, const struct nft_sandbox *sandbox)
{
    struct chain_name known = chain_of(sandbox, "known_cgroups");
    batch_set(b, known.text, TYPE_CGROUPSV2, sizeof(uint64_t));
    batch_delete_element(b, known.text, NULL, 0);
    for (size_t i = 0; i < sandbox->cgroup.known_count; i++)
        batch_element(b, known.text, &sandbox->cgroup.known[i], sizeof(uint64_t), NULL);
}

/* What may leave the machine with no rule: replies on inbound flows, DHCP, neighbour discovery. */
static void write_link_exemptions(struct batch *b)
{
    batch_chain(b, "accept_unless_syn");
    RULE(b, tcp_syn(b), then_return(b));
    RULE(b, then_accept(b));

    batch_chain(b, "exempt_on_link");
    RULE(b, ct_mark_has(b, FOREIGN_MARK), ct_direction(b, CT_REPLY), then_accept(b));
    /* Conntrack has an old inbound connection backwards if this side sent first. */
    RULE(b, ct_mark_has(b, FOREIGN_MARK), l4proto(b, IPPROTO_TCP),
         then_jump(b, "accept_unless_syn"));

    /* In a container anyone may bind these ports, so no address beyond the link is open. */
    RULE(b, daddr(b, &BROADCAST), l4proto(b, IPPROTO_UDP), sport(b, 68), dport(b, 67),
         then_accept(b));
    RULE(b, daddr(b, &DHCP6_SERVERS), l4proto(b, IPPROTO_UDP), sport(b, 546), dport(b, 547),
         then_accept(b));
    accept_neighbour_discovery(b);
}

/*
 * A socket goes on sending after it is closed, and has no uid by then. So the connections of
 * unfiltered processes are marked while they have one, and no other passes without a uid.
 */
static void write_unfiltered(struct batch *b)
{
    batch_chain(b, "unfiltered");
    RULE(b, oif_not_lo(b), l4proto(b, IPPROTO_TCP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, then_accept(b));

    batch_chain(b, "unmatched_tcp");
    RULE(b, has_skuid(b), then_goto(b, "unfiltered"));
    RULE(b, tcp_syn(b), then_goto(b, "unfiltered"));
    RULE(b, tcp_flags(b, TH_RST, TH_RST), then_accept(b));
    drop_invalid(b);
    RULE(b, then_jump(b, "exempt_on_link"));
    RULE(b, then_goto(b, "reject_packet"));
}

/* "exempt_all" and "exempt_matched" accept what --all and a matched sandbox may send, or return. */
static void write_shared(struct batch *b, const struct nft_ruleset *ruleset)
{
    chains_write_loopback(b);
    write_link_exemptions(b);
    write_unfiltered(b);

    batch_chain(b, "exempt_all");
    drop_invalid(b);
    RULE(b, oif_lo(b), then_jump(b, "exempt_on_loopback"));
    RULE(b, then_jump(b, "exempt_on_link"));
    if (!has_matched(ruleset))
        return;

    batch_chain(b, "accept_replies");
    accept_replies(b);
    batch_chain(b, "exempt_matched");
    drop_invalid(b);
    RULE(b, oif_lo(b), then_jump(b, "accept_replies"));
    RULE(b, then_jump(b, "exempt_on_link"));
    /* A rejection, or a DNS answer, would carry the workload's bytes to the forged address. */
    RULE(b, saddr_not_local(b), then_drop(b));

    /* Dropped, not rejected: by the time TCP retransmits, postern has looked at the cgroup. */
    batch_chain(b, "unknown_cgroup");
    RULE(b, then_jump(b, "exempt_matched"));
    RULE(b, then_drop(b));
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        if (ruleset->sandboxes[i].selector == NFT_SELECT_CGROUP)
            write_known_cgroups(b, &ruleset->sandboxes[i]);
}

static void begin_output(struct batch *b, const struct nft_ruleset *ruleset, int32_t priority)
{
    filter_hook(b, "output", NF_INET_LOCAL_OUT, priority,
                output_all_sandbox(ruleset) ? NF_DROP : NF_ACCEPT);
    if (has_matched(ruleset))
        RULE(b, oif_lo(b), then_jump(b, "mark_midstream"));
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_jump(b, "mark_midstream"));
}

static void end_output(struct batch *b, const struct nft_ruleset *ruleset)
{
    if (has_matched(ruleset) && !output_all_sandbox(ruleset))
        RULE(b, oif_not_lo(b), l4proto(b, IPPROTO_TCP), then_goto(b, "unmatched_tcp"));
}

/* The guard table. */

static void write_old_flows(struct batch *b, const struct old_flows *old)
{
    old_flows_write_sets(b, "old_inbound", &old->inbound_tcp);
    old_flows_write_sets(b, "old_outbound", &old->outbound_udp);

    batch_chain(b, "mark_old_flows");
    RULE(b, l4proto(b, IPPROTO_UDP), flow_in(b, AF_INET, "old_outbound4"),
         ct_mark_clear(b, FOREIGN_MARK), ct_mark_add(b, MIDSTREAM_MARK));
    RULE(b, l4proto(b, IPPROTO_UDP), flow_in(b, AF_INET6, "old_outbound6"),
         ct_mark_clear(b, FOREIGN_MARK), ct_mark_add(b, MIDSTREAM_MARK));
    /* A new outbound connection that reuses an old one's ports inherits nothing. */
    RULE(b, tcp_syn(b), then_accept(b));
    RULE(b, ct_direction(b, CT_ORIGINAL), ct_dnat(b), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET, "old_inbound4"),
         ct_mark_add(b, FOREIGN_MARK));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET6, "old_inbound6"),
         ct_mark_add(b, FOREIGN_MARK));
}

void output_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old)
{
    write_shared(b, ruleset);
    write_old_flows(b, old);
    batch_chain(b, "filter_all");
    RULE(b, then_jump(b, "exempt_all"));
    RULE(b, then_goto(b, "reject_packet"));
    if (has_matched(ruleset)) {
        batch_chain(b, "filter_matched");
        RULE(b, then_jump(b, "exempt_matched"));
        RULE(b, then_goto(b, "reject_packet"));
    }

    filter_hook(b, "output_mark", NF_INET_LOCAL_OUT, PRIORITY_MARK, NF_ACCEPT);
    RULE(b, mark_clear(b, PASS_MARK));
    /* Only for speed: the worker's flows are never old. */
    RULE(b, ct_zone(b, WORKER_ZONE), ct_direction(b, CT_ORIGINAL), then_accept(b));
    RULE(b, oif_not_lo(b), then_goto(b, "mark_old_flows"));
    /* On lo both ends share one conntrack entry, and only the sandbox's end may mark it. */
    struct nft_ruleset matched = *ruleset;
    matched.sandbox_count -= output_all_sandbox(ruleset) != NULL;
    select_sandbox(b, &matched, (struct targets){.matched = "mark_old_flows"});

    begin_output(b, ruleset, PRIORITY_GUARD);
    RULE(b, mark_has(b, PASS_MARK), then_accept(b));
    select_sandbox(
        b, ruleset,
        (struct targets){"filter_matched", "filter_all", false, "unknown_cgroup", "unfiltered"});
    end_output(b, ruleset);
}

/* The rules table. */

static void write_sandbox(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s)
{
    bool all = sandbox->selector == NFT_SELECT_ALL;
    chains_write_log(b, sandbox, per_s);
    chains_write_udp(b, sandbox);

    batch_chain(b, chain_of(sandbox, "redirect").text);
    redirect_dns(b, sandbox);
    if (all)
        RULE(b, oif_lo(b), then_accept(b));
    redirect_tcp(b, sandbox);
    redirect_udp(b, sandbox);

    batch_chain(b, chain_of(sandbox, "filter").text);
    if (all) {
        /* Only for speed: "exempt_on_loopback" would accept these in both tables. */
        RULE(b, ct_direction(b, CT_REPLY), oif_lo(b), then_pass(b));
        drop_invalid(b);
        pass_listeners(b, sandbox);
        RULE(b, then_jump(b, "exempt_all"));
    } else {
        RULE(b, then_jump(b, "exempt_matched"));
        pass_listeners(b, sandbox);
    }
    for (size_t i = 0; sandbox->relay_port && i < COUNT_OF(LISTENERS); i++)
        RULE(b, daddr(b, &LISTENERS[i]), l4proto(b, IPPROTO_UDP), dport(b, sandbox->relay_port),
             ct_dnat(b), then_pass(b));
    filter_udp(b, sandbox);
    deny(b, sandbox);
}

static void write_worker(struct batch *b, const struct nft_ruleset *ruleset)
{
    batch_chain(b, "pass_worker");
    /* No policy, however wide, leads from one guest to another. */
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_goto(b, "reject_packet"));
    RULE(b, ct_state(b, CT_ESTABLISHED | CT_RELATED), then_pass(b));
    RULE(b, skuid(b, ruleset->worker_uid), then_pass(b));
}

/*
 * In its own zone, a flow of the worker's shares no conntrack entry with a workload's that has the
 * same ports. Replies carry no mark, so the zone holds for the original direction only. The last
 * packets of a closed socket have the mark but no uid, and `skuid !=` does not match them.
 *
 * A DNS flow's entry outlives its socket, and would send whoever gets that port next to the wrong
 * resolver. So where processes differ in their sandbox, each sandbox's has a zone of its own.
 */
static void write_zones(struct batch *b, const struct nft_ruleset *ruleset)
{
    bool is_needed =
        has_matched(ruleset) || (ruleset->sandbox_count && ruleset->sandboxes[0].uids.count);
    for (size_t i = 0; is_needed && i < ruleset->sandbox_count; i++) {
        batch_chain(b, chain_of(&ruleset->sandboxes[i], "dns_zone").text);
        RULE(b, ct_zone_set(b, (uint16_t)(WORKER_ZONE + 1 + i)));
    }
    if (is_needed) {
        batch_chain(b, "dns_zones");
        select_sandbox(b, ruleset, (struct targets){"dns_zone", "dns_zone", true, NULL, NULL});
    }

    filter_hook(b, "output_zone", NF_INET_LOCAL_OUT, PRIORITY_ZONE, NF_ACCEPT);
    RULE(b, mark_has(b, NFT_WORKER_MARK), skuid_not(b, ruleset->worker_uid), then_accept(b));
    RULE(b, mark_has(b, NFT_WORKER_MARK), ct_zone_set(b, WORKER_ZONE), then_accept(b));
    if (is_needed)
        RULE(b, l4proto(b, IPPROTO_UDP), dport(b, DNS_PORT), then_goto(b, "dns_zones"));
}

/* The last packets that a closed socket sends to a listener have no uid, and so no sandbox. */
static void write_closed_sockets(struct batch *b)
{
    batch_chain(b, "pass_closed_sockets");
    RULE(b, has_skuid(b), then_return(b));
    RULE(b, tcp_syn(b), then_return(b));
    for (size_t i = 0; i < COUNT_OF(LISTENERS); i++)
        RULE(b, daddr(b, &LISTENERS[i]), l4proto(b, IPPROTO_TCP), ct_dnat(b), then_pass(b));
}

/* Hooks cost every packet, so these come only with the first sandbox whose UDP is relayed. */
static void write_relays(struct batch *b, const struct nft_ruleset *ruleset)
{
    bool needed = false;
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        needed |= ruleset->sandboxes[i].relay_port != 0;
    if (!needed)
        return;
    filter_hook(b, "output_log_relayed", NF_INET_LOCAL_OUT, PRIORITY_LOG_RELAYED, NF_ACCEPT);
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        RULE(b, l4proto(b, IPPROTO_UDP),
             then_jump(b, chain_of(&ruleset->sandboxes[i], "log_relayed").text));

    filter_hook(b, "input_mark_relayed", NF_INET_LOCAL_IN, PRIORITY_GUARD, NF_ACCEPT);
    RULE(b, iif_not_lo(b), then_accept(b));
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        mark_relayed(b, &ruleset->sandboxes[i]);
}

void output_write_rules(struct batch *b, const struct nft_ruleset *ruleset)
{
    write_shared(b, ruleset);
    write_zones(b, ruleset);
    write_worker(b, ruleset);
    write_closed_sockets(b);
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        write_sandbox(b, &ruleset->sandboxes[i], ruleset->denials_per_s);
    write_relays(b, ruleset);

    nat_hook(b, "output_nat", NF_INET_LOCAL_OUT);
    RULE(b, ct_zone(b, WORKER_ZONE), then_accept(b));
    select_sandbox(b, ruleset, (struct targets){"redirect", "redirect", true, NULL, NULL});

    begin_output(b, ruleset, PRIORITY_RULES);
    RULE(b, ct_zone(b, WORKER_ZONE), ct_direction(b, CT_ORIGINAL), then_jump(b, "pass_worker"));
    if (has_matched(ruleset))
        RULE(b, oif_lo(b), then_jump(b, "pass_closed_sockets"));
    select_sandbox(b, ruleset,
                   (struct targets){"filter", "filter", true, "unknown_cgroup", "unfiltered"});
    end_output(b, ruleset);
}
