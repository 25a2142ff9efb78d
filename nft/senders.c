/*
 * An outgoing packet meets, in this order:
 *
 *     postern        zone      the worker's packets get a conntrack zone of their own
 *     postern        divert    TCP, DNS and limited UDP are redirected to the sandbox's listeners
 *     postern_guard  prepare   the mark is cleared; flows older than the rules are told apart
 *     postern        output    what may leave only while postern runs gets the mark; the rest is
 *                              exempt, or is logged and rejected
 *     postern_guard  output    what is neither marked nor exempt is rejected
 *
 * A "matched" sandbox is one chosen by user or cgroup. It shares the machine with processes that
 * are not filtered, so loopback is closed to it, and nothing may answer it at a forged address.
 */
#include "nft/senders.h"

#include "nft/chains.h"

static const struct cidr BROADCAST = {{AF_INET, {255, 255, 255, 255}}, 32};
static const struct cidr DHCP6_SERVERS = {{AF_INET6, {0xff, 0x02, [13] = 1, [15] = 2}}, 128};

const struct nft_sandbox *senders_everyone(const struct nft_ruleset *ruleset)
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

/* Where a hook sends each kind of sender. A NULL chain accepts. */
struct targets {
    const char *matched, *everyone;
    bool numbered; /* those two are each sandbox's own */
    const char *unknown, *excepted;
};

static void then_go(struct batch *b, const char *chain)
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
             then_go(b, chain));
}

/*
 * The kernel knows a cgroup by a number, which changes when the cgroup is made anew. So at each
 * level of the path, a cgroup that postern has not seen yet may be the one, and has to wait.
 */
static void select_cgroup(struct batch *b, const struct nft_sandbox *sandbox, const char *chain,
                          const char *unknown)
{
    const struct nft_cgroup *cgroup = &sandbox->cgroup;
    struct chain_name known = chain_of(sandbox, "known");
    if (cgroup->found == cgroup->depth)
        RULE(b, cgroup_is(b, cgroup->depth, cgroup->path[cgroup->depth - 1]), then_go(b, chain));
    RULE(b, cgroup_not_in(b, 1, known.text), then_go(b, unknown));
    for (uint32_t level = 1; level <= cgroup->found && level < cgroup->depth; level++)
        RULE(b, cgroup_is(b, level, cgroup->path[level - 1]),
             cgroup_not_in(b, level + 1, known.text), then_go(b, unknown));
}

static void select_sender(struct batch *b, const struct nft_ruleset *ruleset, struct targets to)
{
    for (size_t i = 0; i < ruleset->sandbox_count; i++) {
        const struct nft_sandbox *sandbox = &ruleset->sandboxes[i];
        const char *shared = sandbox->selector == NFT_SELECT_ALL ? to.everyone : to.matched;
        struct chain_name own = chain_of(sandbox, shared);
        const char *chain = to.numbered ? own.text : shared;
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
    struct chain_name known = chain_of(sandbox, "known");
    cgroup_set(b, known.text);
    for (size_t i = 0; i < sandbox->cgroup.known_count; i++)
        batch_element(b, known.text, &sandbox->cgroup.known[i], sizeof(uint64_t), NULL);
}

/* Accepts what needs no policy on a link. */
static void write_link(struct batch *b)
{
    batch_chain(b, "midstream");
    RULE(b, tcp_syn(b), then_return(b));
    RULE(b, then_accept(b));

    batch_chain(b, "link");
    RULE(b, ct_mark_has(b, FOREIGN_MARK), ct_reply(b), then_accept(b));
    /* Conntrack has an old inbound connection backwards if this side sent first. */
    RULE(b, ct_mark_has(b, FOREIGN_MARK), l4proto(b, IPPROTO_TCP), then_jump(b, "midstream"));

    /* In a container anyone may bind these ports, so no address beyond the link is open. */
    RULE(b, daddr(b, &BROADCAST), l4proto(b, IPPROTO_UDP), sport(b, 68), dport(b, 67),
         then_accept(b));
    RULE(b, daddr(b, &DHCP6_SERVERS), l4proto(b, IPPROTO_UDP), sport(b, 546), dport(b, 547),
         then_accept(b));
    accept_neighbour_discovery(b);
}

/*
 * A socket goes on sending after it is closed, and has no uid by then. So the connections of those
 * who are not filtered are marked while they can be told, and no other is let out without a uid.
 */
static void write_unfiltered(struct batch *b)
{
    batch_chain(b, "unfiltered");
    RULE(b, oif_not_lo(b), l4proto(b, IPPROTO_TCP), ct_mark_add(b, FOREIGN_MARK));
    RULE(b, then_accept(b));

    batch_chain(b, "unmatched");
    RULE(b, has_skuid(b), then_goto(b, "unfiltered"));
    RULE(b, tcp_syn(b), then_goto(b, "unfiltered"));
    RULE(b, tcp_rst(b), then_accept(b));
    drop_invalid(b);
    RULE(b, then_jump(b, "link"));
    RULE(b, then_goto(b, "refuse"));
}

/* "exempt" and "confined" accept what --all and a matched sandbox may send, or return. */
static void write_shared(struct batch *b, const struct nft_ruleset *ruleset)
{
    write_local(b);
    write_link(b);
    write_unfiltered(b);

    batch_chain(b, "exempt");
    drop_invalid(b);
    RULE(b, oif_lo(b), then_jump(b, "local"));
    RULE(b, then_jump(b, "link"));
    if (!has_matched(ruleset))
        return;

    batch_chain(b, "answers");
    accept_replies(b);
    batch_chain(b, "confined");
    drop_invalid(b);
    RULE(b, oif_lo(b), then_jump(b, "answers"));
    RULE(b, then_jump(b, "link"));
    /* A rejection, or a DNS answer, would carry the workload's bytes to the forged address. */
    RULE(b, saddr_not_local(b), then_drop(b));

    /* Silently, so that TCP tries again, by when postern has looked at the cgroup. */
    batch_chain(b, "unknown");
    RULE(b, then_jump(b, "confined"));
    RULE(b, then_drop(b));
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        if (ruleset->sandboxes[i].selector == NFT_SELECT_CGROUP)
            write_known_cgroups(b, &ruleset->sandboxes[i]);
}

static void begin_output(struct batch *b, const struct nft_ruleset *ruleset, int32_t priority)
{
    filter_hook(b, "output", NF_INET_LOCAL_OUT, priority,
                senders_everyone(ruleset) ? NF_DROP : NF_ACCEPT);
    if (has_matched(ruleset))
        RULE(b, oif_lo(b), then_jump(b, "doubt"));
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_jump(b, "doubt"));
}

static void end_output(struct batch *b, const struct nft_ruleset *ruleset)
{
    if (has_matched(ruleset) && !senders_everyone(ruleset))
        RULE(b, oif_not_lo(b), l4proto(b, IPPROTO_TCP), then_goto(b, "unmatched"));
}

/* The guard. */

static void write_old(struct batch *b, const struct old_flows *old)
{
    static const int families[] = {AF_INET, AF_INET6};
    flow_sets(b, "old_inbound", &old->inbound_tcp);
    flow_sets(b, "old_outbound", &old->outbound_udp);

    batch_chain(b, "old");
    for (size_t i = 0; i < COUNT_OF(families); i++)
        RULE(b, l4proto(b, IPPROTO_UDP), flow_in(b, families[i], "old_outbound"),
             ct_mark_clear(b, FOREIGN_MARK), ct_mark_add(b, MIDSTREAM_MARK));
    /* A new outbound connection that reuses an old one's ports inherits nothing. */
    RULE(b, tcp_syn(b), then_accept(b));
    RULE(b, ct_original(b), ct_dnat(b), then_accept(b));
    for (size_t i = 0; i < COUNT_OF(families); i++)
        RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, families[i], "old_inbound"),
             ct_mark_add(b, FOREIGN_MARK));
}

void senders_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                         const struct old_flows *old)
{
    write_shared(b, ruleset);
    write_old(b, old);
    batch_chain(b, "everyone");
    RULE(b, then_jump(b, "exempt"));
    RULE(b, then_goto(b, "refuse"));
    if (has_matched(ruleset)) {
        batch_chain(b, "matched");
        RULE(b, then_jump(b, "confined"));
        RULE(b, then_goto(b, "refuse"));
    }

    filter_hook(b, "prepare", NF_INET_LOCAL_OUT, PRIORITY_PREPARE, NF_ACCEPT);
    RULE(b, mark_clear(b, PASS_MARK));
    /* Only for speed: the worker's flows are never old. */
    RULE(b, ct_zone(b, WORKER_ZONE), ct_original(b), then_accept(b));
    RULE(b, oif_not_lo(b), then_goto(b, "old"));
    /* On lo both ends share one entry, and only the sandbox's own end may speak for it. */
    struct nft_ruleset matched = *ruleset;
    matched.sandbox_count -= senders_everyone(ruleset) != NULL;
    select_sender(b, &matched, (struct targets){.matched = "old"});

    begin_output(b, ruleset, PRIORITY_GUARD);
    RULE(b, mark_has(b, PASS_MARK), then_accept(b));
    select_sender(b, ruleset,
                  (struct targets){"matched", "everyone", false, "unknown", "unfiltered"});
    end_output(b, ruleset);
}

/* The table that redirects. */

static void write_sandbox(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s)
{
    bool everyone = sandbox->selector == NFT_SELECT_ALL;
    write_report(b, sandbox, per_s);
    write_udp(b, sandbox);

    batch_chain(b, chain_of(sandbox, "divert").text);
    divert_dns(b, sandbox);
    if (everyone)
        RULE(b, oif_lo(b), then_accept(b));
    divert_tcp(b, sandbox);
    divert_udp(b, sandbox);

    batch_chain(b, chain_of(sandbox, "filter").text);
    if (everyone) {
        /* Only for speed: "local" would accept these in both tables. */
        RULE(b, ct_reply(b), oif_lo(b), then_pass(b));
        drop_invalid(b);
        pass_listeners(b, sandbox);
        RULE(b, then_jump(b, "exempt"));
    } else {
        RULE(b, then_jump(b, "confined"));
        pass_listeners(b, sandbox);
    }
    for (size_t i = 0; sandbox->relay_port && i < COUNT_OF(LISTENERS); i++)
        RULE(b, daddr(b, &LISTENERS[i]), l4proto(b, IPPROTO_UDP), dport(b, sandbox->relay_port),
             ct_dnat(b), then_pass(b));
    filter_udp(b, sandbox);
    deny(b, sandbox);
}

/*
 * In its own zone, a flow of the worker's shares no conntrack entry with a workload's that has the
 * same ports. Replies carry no mark, so the zone holds for the original direction only. The last
 * packets of a closed socket have the mark but no uid, and `skuid !=` does not match them.
 */
static void write_worker(struct batch *b, const struct nft_ruleset *ruleset)
{
    filter_hook(b, "zone", NF_INET_LOCAL_OUT, PRIORITY_ZONE, NF_ACCEPT);
    RULE(b, mark_has(b, NFT_WORKER_MARK), skuid_not(b, ruleset->worker_uid), then_accept(b));
    RULE(b, mark_has(b, NFT_WORKER_MARK), ct_zone_set(b, WORKER_ZONE));

    batch_chain(b, "worker");
    /* No policy, however wide, leads from one guest to another. */
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_goto(b, "refuse"));
    RULE(b, ct_state(b, CT_ESTABLISHED | CT_RELATED), then_pass(b));
    RULE(b, skuid(b, ruleset->worker_uid), then_pass(b));
}

/* The last packets that a closed socket sends to a listener say nothing of their sandbox. */
static void write_closing(struct batch *b)
{
    batch_chain(b, "closing");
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
    filter_hook(b, "announce", NF_INET_LOCAL_OUT, PRIORITY_ANNOUNCE, NF_ACCEPT);
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        RULE(b, l4proto(b, IPPROTO_UDP),
             then_jump(b, chain_of(&ruleset->sandboxes[i], "announce").text));

    filter_hook(b, "relayed", NF_INET_LOCAL_IN, PRIORITY_GUARD, NF_ACCEPT);
    RULE(b, iif_not_lo(b), then_accept(b));
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        number_relayed(b, &ruleset->sandboxes[i]);
}

void senders_write_rules(struct batch *b, const struct nft_ruleset *ruleset)
{
    write_shared(b, ruleset);
    write_worker(b, ruleset);
    write_closing(b);
    for (size_t i = 0; i < ruleset->sandbox_count; i++)
        write_sandbox(b, &ruleset->sandboxes[i], ruleset->denials_per_s);
    write_relays(b, ruleset);

    nat_hook(b, "divert", NF_INET_LOCAL_OUT);
    RULE(b, ct_zone(b, WORKER_ZONE), then_accept(b));
    select_sender(b, ruleset, (struct targets){"divert", "divert", true, NULL, NULL});

    begin_output(b, ruleset, PRIORITY_RULES);
    RULE(b, ct_zone(b, WORKER_ZONE), ct_original(b), then_jump(b, "worker"));
    if (has_matched(ruleset))
        RULE(b, oif_lo(b), then_jump(b, "closing"));
    select_sender(b, ruleset, (struct targets){"filter", "filter", true, "unknown", "unfiltered"});
    end_output(b, ruleset);
}
