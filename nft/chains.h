/* The numbers and the chains that several parts of the ruleset share. */
#pragma once

#include "nft/nft.h"
#include "nft/old_flows.h"
#include "nft/rule.h"

#include <linux/netfilter.h>

enum {
    /* On a packet: the rules table passed it, so the guard table will. */
    PASS_MARK = NFT_WORKER_MARK,

    /* On a conntrack entry. */
    FOREIGN_MARK = 0x1000,    /* another machine opened this flow, or a process in no sandbox */
    MIDSTREAM_MARK = 0x2000,  /* conntrack did not see the start, so its direction means nothing */
    REDIRECTED_MARK = 0x4000, /* UDP, to a port that dies with the daemon */

    WORKER_ZONE = 0x7073,
    LOG_GROUP = 0x7073, /* of the first slot */
    DNS_PORT = 53,
};

enum {
    PRIORITY_PREROUTING = -291, /* these two come before conntrack */
    PRIORITY_ZONE = -290,
    PRIORITY_LOG_RELAYED = -191,
    PRIORITY_NAT = -190, /* before Docker's and kube-proxy's NAT: the first to translate wins */
    PRIORITY_MARK = 290, /* from here on, addresses are the ones that the packet will go to */
    PRIORITY_RULES = 291,
    PRIORITY_GUARD = 292,
};

/* IPv4, then IPv6. */
extern const struct cidr LOOPBACKS[2], LISTENERS[2];

struct chain_name {
    char text[CHAIN_NAME_SIZE];
};

/* The name of a chain or set that belongs to one sandbox. */
struct chain_name chain_of(const struct nft_sandbox *sandbox, const char *purpose);

void filter_hook(struct batch *b, const char *name, uint32_t number, int32_t priority,
                 uint32_t policy);
void nat_hook(struct batch *b, const char *name, uint32_t number);

/* Words, as in rule.h. To pass is to accept with PASS_MARK. */
void in_range(struct batch *b, uint8_t protocol, const struct address_range *range);
void then_pass(struct batch *b);

/* Rules for the open chain. */
void drop_invalid(struct batch *b);
void redirect_dns(struct batch *b, const struct nft_sandbox *sandbox);
void redirect_tcp(struct batch *b, const struct nft_sandbox *sandbox);
void pass_listeners(struct batch *b, const struct nft_sandbox *sandbox);
void accept_neighbour_discovery(struct batch *b);
void accept_replies(struct batch *b);

/* Goes to "udp_allowed_N" with what the sandbox's udp:// rules allow, and returns with the rest. */
void apply_udp_rules(struct batch *b, const struct nft_sandbox *sandbox);

/* The jump to "udp_rules_N": from a NAT hook if UDP is relayed, and from a filter hook if not. */
void redirect_udp(struct batch *b, const struct nft_sandbox *sandbox);
void filter_udp(struct batch *b, const struct nft_sandbox *sandbox);

/* Marks a redirected datagram with its conntrack ID, by which the worker knows the flow. */
void mark_relayed(struct batch *b, const struct nft_sandbox *sandbox);

/* For a SYN, after NAT has chosen its source port: tells the worker whose connection it is. */
void log_opening(struct batch *b, const struct nft_sandbox *sandbox);

/* Reports the resets of loopback ports at which nothing listens, at most `per_s` a second. */
void log_refused(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s);

/* Ends the open chain: logs, and rejects. */
void deny(struct batch *b, const struct nft_sandbox *sandbox);

/* Whole chains. */
void chains_write_reject(struct batch *b);    /* "reject_packet" */
void chains_write_loopback(struct batch *b);  /* "exempt_on_loopback" accepts all but DNS */
void chains_write_midstream(struct batch *b); /* "mark_midstream" sets MIDSTREAM_MARK */

/* "log_denied_N" logs at most `per_s` packets a second, and returns. */
void chains_write_log(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s);

/*
 * The daemon's UDP. "udp_rules_N" passes what is allowed or, with a `relay_port`, redirects it. A
 * redirect hides the destination, so the flow is first reported to the worker with its conntrack
 * ID. "log_relayed_N" repeats the report now and then, for a worker that has lost it.
 */
void chains_write_udp(struct batch *b, const struct nft_sandbox *sandbox);
