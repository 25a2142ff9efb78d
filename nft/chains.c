#include "nft/chains.h"

#include <netinet/icmp6.h>
#include <stdio.h>

#include "wire/packet.h"

enum {
    MLD2_LISTENER_REPORT = 143,
    RELAY_REPORTS_PER_S = 100,
};

const struct cidr LOOPBACKS[2] = {
    {{AF_INET, {127}}, 8},
    {{AF_INET6, {[15] = 1}}, 128},
};
const struct cidr LISTENERS[2] = {
    {{AF_INET, {127, 0, 0, 1}}, 32},
    {{AF_INET6, {[15] = 1}}, 128},
};
static const struct cidr DOCKER_RESOLVER = {{AF_INET, {127, 0, 0, 11}}, 32};

struct chain_name chain_of(const struct nft_sandbox *sandbox, const char *purpose)
{
    struct chain_name name;
    /* A gate has one sandbox, which each daemon numbers anew. */
    (void)snprintf(name.text, sizeof(name.text), "%s_%u", purpose,
                   sandbox->selector == NFT_SELECT_POD ? 0 : sandbox->id);
    return name;
}

void filter_hook(struct batch *b, const char *name, uint32_t number, int32_t priority,
                 uint32_t policy)
{
    batch_hook(b, name, (struct hook){"filter", number, priority, policy, NULL});
}

void nat_hook(struct batch *b, const char *name, uint32_t number)
{
    batch_hook(b, name, (struct hook){"nat", number, PRIORITY_NAT, NF_ACCEPT, NULL});
}

void in_range(struct batch *b, uint8_t protocol, const struct address_range *range)
{
    daddr(b, &range->cidr);
    l4proto(b, protocol);
    dports(b, range->first_port, range->last_port);
}

static void log_packet(struct batch *b, const struct nft_sandbox *sandbox,
                       enum packet_verdict verdict)
{
    char prefix[PACKET_PREFIX_SIZE];
    packet_prefix(prefix, sandbox->id, verdict);
    nflog(b, (uint16_t)(LOG_GROUP + sandbox->slot), prefix);
}

void then_pass(struct batch *b)
{
    mark_add(b, PASS_MARK);
    then_accept(b);
}

/* NAT skips an invalid packet, so it would go out as it is, and a reset would cut a sound flow. */
void drop_invalid(struct batch *b)
{
    RULE(b, ct_state(b, CT_INVALID), then_drop(b));
}

void redirect_dns(struct batch *b, const struct nft_sandbox *sandbox)
{
    RULE(b, l4proto(b, IPPROTO_UDP), dport(b, DNS_PORT), ct_mark_add(b, REDIRECTED_MARK),
         then_redirect(b, sandbox->dns_port));
    RULE(b, tcp_syn(b), dport(b, DNS_PORT), then_redirect(b, sandbox->tcp_port));
}

/* Only a SYN: a connection that conntrack meets in mid-stream is left to the filter. */
void redirect_tcp(struct batch *b, const struct nft_sandbox *sandbox)
{
    RULE(b, tcp_syn(b), then_redirect(b, sandbox->tcp_port));
}

void pass_listeners(struct batch *b, const struct nft_sandbox *sandbox)
{
    for (size_t i = 0; i < COUNT_OF(LISTENERS); i++) {
        RULE(b, daddr(b, &LISTENERS[i]), l4proto(b, IPPROTO_TCP), dport(b, sandbox->tcp_port),
             then_pass(b));
        RULE(b, daddr(b, &LISTENERS[i]), l4proto(b, IPPROTO_UDP), dport(b, sandbox->dns_port),
             then_pass(b));
    }
}

/* These never cross a router. Behind a snooping switch, neighbour discovery needs MLD. */
void accept_neighbour_discovery(struct batch *b)
{
    RULE(b, hoplimit(b, 255), icmpv6_type(b, ND_ROUTER_SOLICIT), then_accept(b));
    RULE(b, hoplimit(b, 255), icmpv6_type(b, ND_NEIGHBOR_SOLICIT), then_accept(b));
    RULE(b, hoplimit(b, 255), icmpv6_type(b, ND_NEIGHBOR_ADVERT), then_accept(b));
    RULE(b, hoplimit(b, 1), icmpv6_type(b, MLD_LISTENER_REPORT), then_accept(b));
    RULE(b, hoplimit(b, 1), icmpv6_type(b, MLD2_LISTENER_REPORT), then_accept(b));
}

/* Only where the sandbox cannot send from another's address, and so cannot fake a direction. */
void accept_replies(struct batch *b)
{
    RULE(b, ct_state(b, CT_ESTABLISHED), ct_direction(b, CT_REPLY),
         ct_mark_lacks(b, MIDSTREAM_MARK), then_accept(b));
}

/* Every packet is judged, so a flow stops when its range is taken away. */
void apply_udp_rules(struct batch *b, const struct nft_sandbox *sandbox)
{
    struct chain_name allow = chain_of(sandbox, "udp_allowed");
    if (sandbox->udp.count)
        RULE(b, l4proto(b, IPPROTO_UDP), dport(b, DNS_PORT), then_return(b));
    for (size_t i = 0; i < sandbox->udp.count; i++) {
        const struct address_range *range = &sandbox->udp.items[i];
        RULE(b, range->is_local ? daddr_local(b) : in_range(b, IPPROTO_UDP, range),
             range->allow ? then_goto(b, allow.text) : then_return(b));
    }
}

void chains_write_reject(struct batch *b)
{
    batch_chain(b, "reject_packet");
    RULE(b, l4proto(b, IPPROTO_TCP), then_reset(b));
    RULE(b, then_prohibit(b));
}

void chains_write_loopback(struct batch *b)
{
    batch_chain(b, "exempt_on_loopback");
    RULE(b, ct_state(b, CT_RELATED), then_accept(b));
    RULE(b, ct_direction(b, CT_REPLY), then_accept(b));
    /* NAT may have sent it off the machine, or to a dead listener's port, which anyone may bind. */
    RULE(b, ct_dnat(b), then_return(b));
    RULE(b, l4proto(b, IPPROTO_UDP), dport(b, DNS_PORT), then_return(b));
    RULE(b, l4proto(b, IPPROTO_TCP), dport(b, DNS_PORT), then_return(b));
    RULE(b, daddr(b, &DOCKER_RESOLVER), then_return(b));
    RULE(b, then_accept(b));
}

void chains_write_midstream(struct batch *b)
{
    batch_chain(b, "mark_midstream");
    RULE(b, tcp_syn(b), then_return(b));
    RULE(b, l4proto(b, IPPROTO_TCP), ct_unconfirmed(b), ct_mark_add(b, MIDSTREAM_MARK));
}

void chains_write_log(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s)
{
    batch_chain(b, chain_of(sandbox, "log_denied").text);
    RULE(b, limit_rate(b, per_s), log_packet(b, sandbox, PACKET_DENIED));
}

void log_opening(struct batch *b, const struct nft_sandbox *sandbox)
{
    RULE(b, l4proto(b, IPPROTO_TCP), dport(b, sandbox->tcp_port), ct_dnat(b), oif_lo(b),
         log_packet(b, sandbox, PACKET_OPENING));
}

/* A reset that answers a SYN has the sequence number zero (RFC 9293, section 3.10.7.1). */
void log_refused(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s)
{
    for (size_t i = 0; i < COUNT_OF(LOOPBACKS); i++)
        RULE(b, tcp_flags(b, TH_RST, TH_RST), tcp_sequence(b, 0), daddr(b, &LOOPBACKS[i]),
             limit_rate(b, per_s), log_packet(b, sandbox, PACKET_REFUSED));
}

/* The mark is cleared again, or the firewalls that come later could take the ID for their marks. */
static void log_relayed(struct batch *b, const struct nft_sandbox *sandbox)
{
    mark_set_ct_id(b, PASS_MARK);
    log_packet(b, sandbox, PACKET_RELAYED);
    mark_clear(b, UINT32_MAX);
}

static void is_relayed(struct batch *b, const struct nft_sandbox *sandbox)
{
    l4proto(b, IPPROTO_UDP);
    ct_dnat(b);
    ct_direction(b, CT_ORIGINAL);
    ct_reply_sport(b, sandbox->relay_port);
}

void chains_write_udp(struct batch *b, const struct nft_sandbox *sandbox)
{
    batch_chain(b, chain_of(sandbox, "log_relayed").text);
    if (sandbox->relay_port)
        RULE(b, is_relayed(b, sandbox), limit_rate(b, RELAY_REPORTS_PER_S),
             log_relayed(b, sandbox));

    batch_chain(b, chain_of(sandbox, "udp_allowed").text);
    if (sandbox->relay_port) {
        RULE(b, log_relayed(b, sandbox));
        RULE(b, l4proto(b, IPPROTO_UDP), ct_mark_add(b, REDIRECTED_MARK),
             then_redirect(b, sandbox->relay_port));
    } else {
        RULE(b, ct_unconfirmed(b), log_packet(b, sandbox, PACKET_ALLOWED));
        RULE(b, then_pass(b));
    }
    batch_chain(b, chain_of(sandbox, "udp_rules").text);
    apply_udp_rules(b, sandbox);
}

void redirect_udp(struct batch *b, const struct nft_sandbox *sandbox)
{
    if (sandbox->relay_port)
        RULE(b, l4proto(b, IPPROTO_UDP), then_jump(b, chain_of(sandbox, "udp_rules").text));
}

void filter_udp(struct batch *b, const struct nft_sandbox *sandbox)
{
    if (!sandbox->relay_port)
        RULE(b, l4proto(b, IPPROTO_UDP), then_jump(b, chain_of(sandbox, "udp_rules").text));
}

void mark_relayed(struct batch *b, const struct nft_sandbox *sandbox)
{
    if (sandbox->relay_port)
        RULE(b, is_relayed(b, sandbox), mark_set_ct_id(b, PASS_MARK));
}

void deny(struct batch *b, const struct nft_sandbox *sandbox)
{
    RULE(b, then_jump(b, chain_of(sandbox, "log_denied").text));
    RULE(b, then_goto(b, "reject_packet"));
}
