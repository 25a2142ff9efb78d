/*
 * A guest's packet meets, in this order:
 *
 *     both     arriving         a source that is not routed to this interface is dropped
 *     postern  guest_divert     TCP, DNS and limited UDP are redirected to the guest's listeners
 *     both     input, forward   replies, DHCP and neighbour discovery are accepted; postern's table
 *                               passes the listeners and udp:// rules; the rest is rejected
 *
 * The name says that an interface is a guest's, so it is closed from its first moment. Its index
 * says which guest it is, through maps to which each guest is added without touching another.
 */
#include "nft/guests.h"

#include <stdio.h>

#include "nft/chains.h"

enum {
    BRIDGE_PRE_ROUTING = 0 /* NF_BR_PRE_ROUTING, whose header clashes with libc's */
};

/* Each is a map, from the interface to the guest's chain of the same name. */
static const char *const MAPS[] = {"announce", "divert", "filter", "report"};

static void from_guests(struct batch *b, const struct nft_ruleset *ruleset, const char *chain)
{
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, iifname(b, ruleset->patterns[i]), then_goto(b, chain));
}

/* What both tables hold. The caller has written "guest_spoofed", "guest_deny" and "guest_ask". */
static void write_shared(struct batch *b, const struct nft_ruleset *ruleset)
{
    batch_chain(b, "guest");
    RULE(b, mark_has(b, PASS_MARK), then_accept(b));
    /* An ICMP error can carry any bytes to whoever has a flow with this machine. */
    RULE(b, ct_state(b, CT_INVALID | CT_RELATED), then_drop(b));
    accept_replies(b);
    RULE(b, then_goto(b, "guest_ask"));

    batch_chain(b, "guest_input");
    accept_neighbour_discovery(b);
    RULE(b, l4proto(b, IPPROTO_UDP), sport(b, 68), dport(b, 67), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_UDP), sport(b, 546), dport(b, 547), then_accept(b));
    RULE(b, then_goto(b, "guest"));

    batch_chain(b, "guest_forward");
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, oifname(b, ruleset->patterns[i]), then_goto(b, "guest_deny"));
    RULE(b, then_goto(b, "guest"));

    batch_chain(b, "guest_arriving");
    RULE(b, mark_clear(b, PASS_MARK));
    accept_neighbour_discovery(b);
    RULE(b, no_reverse_path(b), then_goto(b, "guest_spoofed"));
}

/* The rejection is a reply on this flow, and has to get out under --all. */
static void refuse_guest(struct batch *b)
{
    RULE(b, ct_mark_add(b, FOREIGN_MARK));
    RULE(b, then_goto(b, "refuse"));
}

void guests_write_guard(struct batch *b, const struct nft_ruleset *ruleset,
                        const struct old_flows *old)
{
    if (!ruleset->pattern_count)
        return;
    flow_sets(b, "old_opened", &old->opened_tcp);
    batch_chain(b, "guest_spoofed");
    RULE(b, then_drop(b));
    batch_chain(b, "guest_deny");
    refuse_guest(b);
    batch_chain(b, "guest_ask");
    RULE(b, then_goto(b, "guest_deny"));

    write_shared(b, ruleset);
    /* A connection that this machine opened to a guest before the rules came. */
    RULE(b, tcp_syn(b), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET, "old_opened"), then_pass(b));
    RULE(b, l4proto(b, IPPROTO_TCP), flow_in(b, AF_INET6, "old_opened"), then_pass(b));

    filter_hook(b, "arriving", NF_INET_PRE_ROUTING, PRIORITY_ARRIVING + 1, NF_ACCEPT);
    from_guests(b, ruleset, "guest_arriving");
}

void guests_write_rules(struct batch *b, const struct nft_ruleset *ruleset)
{
    if (!ruleset->pattern_count)
        return;
    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        interface_map(b, MAPS[i]);
    batch_chain(b, "guest_spoofed");
    RULE(b, iif_jump(b, "report"));
    RULE(b, then_drop(b));
    batch_chain(b, "guest_deny");
    RULE(b, iif_jump(b, "report"));
    refuse_guest(b);
    /* A guest that is not in the map yet hears nothing, and so tries again. */
    batch_chain(b, "guest_ask");
    RULE(b, iif_jump(b, "filter"));
    RULE(b, then_drop(b));
    /* The listener's answers are replies, which --all lets out only on a foreign flow. */
    batch_chain(b, "guest_served");
    RULE(b, ct_dnat(b), daddr_local(b), ct_mark_add(b, FOREIGN_MARK), then_pass(b));
    batch_chain(b, "guest_refuse");
    refuse_guest(b);
    write_shared(b, ruleset);

    filter_hook(b, "arriving", NF_INET_PRE_ROUTING, PRIORITY_ARRIVING, NF_ACCEPT);
    from_guests(b, ruleset, "guest_arriving");
    filter_hook(b, "guest_announce", NF_INET_PRE_ROUTING, PRIORITY_ANNOUNCE, NF_ACCEPT);
    RULE(b, l4proto(b, IPPROTO_UDP), iif_jump(b, "announce"));
    nat_hook(b, "guest_divert", NF_INET_PRE_ROUTING);
    RULE(b, iif_jump(b, "divert"));
}

void guests_input(struct batch *b, const struct nft_ruleset *ruleset)
{
    from_guests(b, ruleset, "guest_input");
}

void guests_forward(struct batch *b, const struct nft_ruleset *ruleset)
{
    from_guests(b, ruleset, "guest_forward");
    for (size_t i = 0; i < ruleset->pattern_count; i++) {
        RULE(b, oifname(b, ruleset->patterns[i]), then_jump(b, "doubt"));
        RULE(b, oifname(b, ruleset->patterns[i]), then_accept(b));
    }
}

/* A bridge forwards a port's frames without showing them to the rules above. */
void guests_write_bridge(struct batch *b, const struct nft_ruleset *ruleset)
{
    filter_hook(b, "arriving", BRIDGE_PRE_ROUTING, PRIORITY_ARRIVING, NF_ACCEPT);
    for (size_t i = 0; i < ruleset->pattern_count; i++)
        RULE(b, iifname(b, ruleset->patterns[i]), then_drop(b));
}

/* A rule, unlike a chain's policy, is in force before the chain that it replaces is unhooked. */
static void drop_at(struct batch *b, const char *device, uint32_t hook, size_t index)
{
    char chain[CHAIN_NAME_SIZE];
    (void)snprintf(chain, sizeof(chain), "%s_%zu", hook == NF_NETDEV_INGRESS ? "in" : "out", index);
    batch_hook(b, chain, (struct hook){"filter", hook, 0, NF_ACCEPT, device});
    RULE(b, then_drop(b));
}

/*
 * Only by name. The newest kernels can hook a pattern, which would close a link from its first
 * moment, but an older nft(8) then hangs when it lists the ruleset.
 */
void guests_write_shut(struct batch *b, const struct nft_link *links, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        drop_at(b, links[i].name, NF_NETDEV_INGRESS, i);
        if (links[i].direct)
            drop_at(b, links[i].name, NF_NETDEV_EGRESS, i);
    }
}

void guests_add(struct batch *b, const struct nft_sandbox *guest, uint32_t denials_per_s)
{
    write_report(b, guest, denials_per_s);
    write_udp(b, guest);

    batch_chain(b, chain_of(guest, "divert").text);
    divert_dns(b, guest);
    divert_tcp(b, guest);
    divert_udp(b, guest);

    batch_chain(b, chain_of(guest, "filter").text);
    RULE(b, l4proto(b, IPPROTO_TCP), dport(b, guest->tcp_port), then_jump(b, "guest_served"));
    RULE(b, l4proto(b, IPPROTO_UDP), dport(b, guest->dns_port), then_jump(b, "guest_served"));
    number_relayed(b, guest);
    if (guest->relay_port)
        RULE(b, l4proto(b, IPPROTO_UDP), dport(b, guest->relay_port), then_jump(b, "guest_served"));
    filter_udp(b, guest);
    RULE(b, then_jump(b, chain_of(guest, "report").text));
    RULE(b, then_goto(b, "guest_refuse"));

    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        batch_element(b, MAPS[i], &guest->ifindex, sizeof(guest->ifindex),
                      chain_of(guest, MAPS[i]).text);
}

void guests_delete(struct batch *b, const struct nft_sandbox *guest)
{
    /* Each goes before those that it jumps to. */
    static const char *const chains[] = {"announce", "divert", "filter", "udp", "allow", "report"};
    for (size_t i = 0; i < COUNT_OF(MAPS); i++)
        batch_delete_element(b, MAPS[i], &guest->ifindex, sizeof(guest->ifindex));
    for (size_t i = 0; i < COUNT_OF(chains); i++)
        batch_delete_chain(b, chain_of(guest, chains[i]).text);
}
