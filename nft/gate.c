/*
 * The one table of a pod's gate (sys/gate.h). It does not depend on a daemon: without one, the
 * listeners' ports are closed, and so is the pod. A packet from the pod meets, in this order:
 *
 *     prerouting      a source that is not the pod's address is dropped
 *     prerouting_nat  TCP, DNS and allowed UDP are redirected to the listeners
 *     input, forward  what was redirected is accepted, and so is a reply on a flow that came from
 *                     outside; the rest is rejected
 */
#include "sys/gate.h"
#include "nft/ruleset.h"

static void write_prerouting(struct batch *b, const struct nft_sandbox *pod)
{
    batch_chain(b, "check_source");
    RULE(b, mark_clear(b, UINT32_MAX), mark_add(b, NFT_POD_MARK));
    accept_neighbour_discovery(b);
    RULE(b, no_marked_reverse_path(b), then_jump(b, chain_of(pod, "log_denied").text));
    RULE(b, no_marked_reverse_path(b), then_drop(b));
    filter_hook(b, "prerouting", NF_INET_PRE_ROUTING, PRIORITY_PREROUTING, NF_ACCEPT);
    RULE(b, iifname(b, GATE_INSIDE), then_goto(b, "check_source"));

    /* The gate has the pod's address too, and keeps only the replies to its own flows. */
    filter_hook(b, "prerouting_mark", NF_INET_PRE_ROUTING, PRIORITY_LOG_RELAYED, NF_ACCEPT);
    RULE(b, iifname(b, GATE_UPLINK), ct_direction(b, CT_ORIGINAL), mark_add(b, NFT_POD_MARK));
    RULE(b, l4proto(b, IPPROTO_UDP), then_jump(b, chain_of(pod, "log_relayed").text));

    batch_chain(b, "redirect_pod");
    redirect_dns(b, pod);
    redirect_tcp(b, pod);
    redirect_udp(b, pod);
    nat_hook(b, "prerouting_nat", NF_INET_PRE_ROUTING);
    RULE(b, iifname(b, GATE_INSIDE), then_goto(b, "redirect_pod"));
}

static void write_input(struct batch *b, const struct nft_sandbox *pod)
{
    batch_chain(b, "input_pod");
    mark_relayed(b, pod);
    RULE(b, ct_state(b, CT_NEW | CT_ESTABLISHED), ct_direction(b, CT_ORIGINAL), ct_dnat(b),
         then_pass(b));
    accept_neighbour_discovery(b);
    RULE(b, then_goto(b, "deny_pod"));

    filter_hook(b, "input", NF_INET_LOCAL_IN, PRIORITY_RULES, NF_DROP);
    RULE(b, iifname(b, GATE_INSIDE), then_goto(b, "input_pod"));
    RULE(b, ct_direction(b, CT_REPLY), then_accept(b));
    RULE(b, ct_state(b, CT_UNTRACKED), then_accept(b)); /* neighbour discovery */
}

static void write_forward(struct batch *b)
{
    /* A stray segment may be an origin's, of a flow of the gate's that conntrack has forgotten. */
    batch_chain(b, "open_inbound");
    RULE(b, tcp_syn(b), ct_mark_add(b, FOREIGN_MARK), then_accept(b));
    RULE(b, l4proto(b, IPPROTO_TCP), then_drop(b));
    RULE(b, ct_mark_add(b, FOREIGN_MARK), then_accept(b));

    batch_chain(b, "forward_inbound");
    RULE(b, ct_mark_has(b, FOREIGN_MARK), then_accept(b));
    RULE(b, ct_state(b, CT_NEW), ct_unconfirmed(b), then_goto(b, "open_inbound"));

    filter_hook(b, "forward", NF_INET_FORWARD, PRIORITY_RULES, NF_DROP);
    RULE(b, iifname(b, GATE_UPLINK), oifname(b, GATE_INSIDE), then_goto(b, "forward_inbound"));
    RULE(b, iifname(b, GATE_INSIDE), ct_state(b, CT_ESTABLISHED), ct_direction(b, CT_REPLY),
         ct_mark_has(b, FOREIGN_MARK), then_accept(b));
    RULE(b, iifname(b, GATE_INSIDE), then_goto(b, "deny_pod"));
}

/* The worker dials with the pod's address, and perhaps with a port that the pod is using too. */
static void write_output(struct batch *b)
{
    filter_hook(b, "output_zone", NF_INET_LOCAL_OUT, PRIORITY_ZONE, NF_ACCEPT);
    RULE(b, mark_has(b, NFT_WORKER_MARK), oifname(b, GATE_UPLINK), ct_zone_set(b, WORKER_ZONE));

    filter_hook(b, "output", NF_INET_LOCAL_OUT, PRIORITY_RULES, NF_DROP);
    RULE(b, oifname(b, GATE_INSIDE), then_accept(b));
    RULE(b, ct_zone(b, WORKER_ZONE), ct_direction(b, CT_ORIGINAL), then_accept(b));
    accept_neighbour_discovery(b);
}

void ruleset_write_gate(struct batch *b, const struct nft_ruleset *ruleset)
{
    const struct nft_sandbox *pod = &ruleset->sandboxes[0];
    chains_write_reject(b);
    chains_write_log(b, pod, ruleset->denials_per_s);
    chains_write_udp(b, pod);
    /* An ICMP error can carry any bytes to whoever has a flow with the pod. */
    batch_chain(b, "deny_pod");
    RULE(b, ct_state(b, CT_INVALID | CT_RELATED | CT_UNTRACKED), then_drop(b));
    deny(b, pod);

    write_prerouting(b, pod);
    write_input(b, pod);
    write_forward(b);
    write_output(b);
}
