/*
 * The rules for what arrives on a guest's interface. A packet meets, in this order:
 *
 *     both     prerouting      a source that is not routed to this interface is dropped
 *     postern  prerouting_nat  TCP, DNS and relayed UDP are redirected to the guest's listeners
 *     both     input, forward  replies, DHCP and neighbour discovery are accepted; the rules table
 *                              passes the listeners and udp:// rules; the rest is rejected
 *
 * An interface is known as a guest's by its name, so it is closed from the moment that it exists.
 * Its index selects the guest's own chains through maps, so adding one guest touches no other.
 */
#include "nft/host_firewall.h"
#include "nft/ruleset.h"

enum {
    BRIDGE_PRE_ROUTING = 0 /* NF_BR_PRE_ROUTING, whose header clashes with libc's */
};

/* Each map leads from an interface to one of its guest's chains. */
static const struct {
    const char *name, *chain;
} MAPS[] = {{"log_relayed_map", "log_relayed"},
            {"redirect_map", "redirect"},
            {"filter_map", "filter"},
            {"log_denied_map", "log_denied"}};

static void from_guests(struct batch *b, const struct nft_ruleset *ruleset, const char *chain)
{
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, iifname(b, ruleset->patterns[i]), then_goto(b, chain));
}

/* What both tables hold. It jumps to "guest_spoofed", "guest_deny" and "guest_dispatch". */
static void write_shared(struct batch *b, const struct nft_ruleset *ruleset)
{
    batch_chain(b, "guest_common");
    RULE(b, mark_has(b, PASS_MARK), then_accept(b));
    /* An ICMP error can carry any bytes to whoever has a flow with this machine. */
    RULE(b, ct_state(b, CT_INVALID | CT_RELATED), then_drop(b));
    accept_replies(b);
    RULE(b, then_goto(b, "guest_dispatch"));

    batch_chain(b, "guest_input");
    accept_neighbour_discovery(b);
    RULE(b, l4proto(b, IPPROTO_UDP), sport(b, 68), dport(b, 67), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_UDP), sport(b, 546), dport(b, 547), then_accept(b));
    RULE(b, then_goto(b, "guest_common"));

    batch_chain(b, "guest_forward");
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_goto(b, "guest_deny"));
    RULE(b, then_goto(b, "guest_common"));

    batch_chain(b, "guest_prerouting");
    RULE(b, mark_clear(b, PASS_MARK));
    accept_neighbour_discovery(b);
    RULE(b, no_reverse_path(b), then_goto(b, "guest_spoofed"));
}

/* The rejection is a reply on this flow, and has to get out under --all. */
static void reject_guest(struct batch *b)
{
    RULE(b, ct_mark_add(b, FOREIGN_MARK));
    RULE(b, then_goto(b, "reject_packet"));
}

void guests_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old)
{
    if (!ruleset->pattern_count)
        return;
    old_flows_write_sets(b, "old_opened", &old->opened_tcp);
    batch_chain(b, "guest_spoofed");
    RULE(b, then_drop(b));
    batch_chain(b, "guest_deny");
    reject_guest(b);
    batch_chain(b, "guest_dispatch");
    RULE(b, then_goto(b, "guest_deny"));

    write_shared(b, ruleset);
    /* A connection that this machine opened to a guest before the rules came. */
    RULE(b, tcp_syn(b), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET, "old_opened4"), then_pass(b));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET6, "old_opened6"), then_pass(b));

    filter_hook(b, "prerouting", NF_INET_PRE_ROUTING, PRIORITY_PREROUTING + 1, NF_ACCEPT);
    from_guests(b, ruleset, "guest_prerouting");
}

void guests_write_rules(struct batch *b, const struct nft_ruleset *ruleset)
{
    if (!ruleset->pattern_count)
        return;
    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        batch_map(b, MAPS[i].name, TYPE_IFACE_INDEX, sizeof(uint32_t));
    batch_chain(b, "guest_spoofed");
    RULE(b, iif_jump(b, "log_denied_map"));
    RULE(b, then_drop(b));
    batch_chain(b, "guest_deny");
    RULE(b, iif_jump(b, "log_denied_map"));
    reject_guest(b);
    /* A guest that is not in the map yet gets no rejection, and so retransmits. */
    batch_chain(b, "guest_dispatch");
    RULE(b, iif_jump(b, "filter_map"));
    RULE(b, then_drop(b));
    /* The listener's answers are replies, which --all lets out only on a foreign flow. */
    batch_chain(b, "guest_pass_listener");
    RULE(b, ct_dnat(b), daddr_local(b), ct_mark_add(b, FOREIGN_MARK), then_pass(b));
    batch_chain(b, "guest_reject");
    reject_guest(b);
    write_shared(b, ruleset);

    filter_hook(b, "prerouting", NF_INET_PRE_ROUTING, PRIORITY_PREROUTING, NF_ACCEPT);
    from_guests(b, ruleset, "guest_prerouting");
    filter_hook(b, "prerouting_log_relayed", NF_INET_PRE_ROUTING, PRIORITY_LOG_RELAYED, NF_ACCEPT);
    RULE(b, l4proto(b, IPPROTO_UDP), iif_jump(b, "log_relayed_map"));
    nat_hook(b, "prerouting_nat", NF_INET_PRE_ROUTING);
    RULE(b, iif_jump(b, "redirect_map"));
    host_firewall_write(b, ruleset);
}

void guests_input(struct batch *b, const struct nft_ruleset *ruleset)
{
    from_guests(b, ruleset, "guest_input");
}

void guests_forward(struct batch *b, const struct nft_ruleset *ruleset)
{
    from_guests(b, ruleset, "guest_forward");
    for (size_t i = 0; i < ruleset->pattern_count; i++) {
        RULE(b, oifname(b, ruleset->patterns[i]), then_jump(b, "mark_midstream"));
        RULE(b, oifname(b, ruleset->patterns[i]), then_accept(b));
    }
}

/* A bridge forwards a port's frames without showing them to the rules above. */
void guests_write_bridge(struct batch *b, const struct nft_ruleset *ruleset)
{
    filter_hook(b, "prerouting", BRIDGE_PRE_ROUTING, PRIORITY_PREROUTING, NF_ACCEPT);
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, iifname(b, ruleset->patterns[i]), then_drop(b));
}

/* A rule, unlike a chain's policy, is in force before the chain that it replaces is unhooked. */
static void drop_at(struct batch *b, const char *device, uint32_t hook, size_t index)
{
    char chain[CHAIN_NAME_SIZE];
    (void)snprintf(chain, sizeof(chain), "%s_%zu", hook == NF_NETDEV_INGRESS ? "ingress" : "egress",
                   index);
    batch_hook(b, chain, (struct hook){"filter", hook, 0, NF_ACCEPT, device});
    RULE(b, then_drop(b));
}

/*
 * Links are hooked by name. The newest kernels can hook a pattern, which would close a link from
 * its first moment, but an older nft(8) then hangs when it lists the ruleset.
 */
void guests_write_netdev(struct batch *b, const struct nft_link *links, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        drop_at(b, links[i].name, NF_NETDEV_INGRESS, i);
        if (links[i].direct)
            drop_at(b, links[i].name, NF_NETDEV_EGRESS, i);
    }
}

void guests_add(struct batch *b, const struct nft_sandbox *guest, uint32_t denials_per_s)
{
    chains_write_log(b, guest, denials_per_s);
    chains_write_udp(b, guest);

    batch_chain(b, chain_of(guest, "redirect").text);
    redirect_dns(b, guest);
    redirect_tcp(b, guest);
    redirect_udp(b, guest);

    batch_chain(b, chain_of(guest, "filter").text);
    RULE(b, l4proto(b, IPPROTO_TCP), dport(b, guest->tcp_port),
         then_jump(b, "guest_pass_listener"));
    RULE(b, l4proto(b, IPPROTO_UDP), dport(b, guest->dns_port),
         then_jump(b, "guest_pass_listener"));
    mark_relayed(b, guest);
    if (guest->relay_port)
        RULE(b, l4proto(b, IPPROTO_UDP), dport(b, guest->relay_port),
             then_jump(b, "guest_pass_listener"));
    filter_udp(b, guest);
    RULE(b, then_jump(b, chain_of(guest, "log_denied").text));
    RULE(b, then_goto(b, "guest_reject"));

    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        batch_element(b, MAPS[i].name, &guest->ifindex, sizeof(guest->ifindex),
                      chain_of(guest, MAPS[i].chain).text);
}

void guests_delete(struct batch *b, const struct nft_sandbox *guest)
{
    /* Each goes before those that it jumps to. */
    static const char *const chains[] = {"log_relayed", "redirect",    "filter",
                                         "udp_rules",   "udp_allowed", "log_denied"};
    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        batch_delete_element(b, MAPS[i].name, &guest->ifindex, sizeof(guest->ifindex));
    for (size_t i = 0; i < COUNT_OF(chains); i++)
        batch_delete_chain(b, chain_of(guest, chains[i]).text);
}
