/* The numbers and the chains that several parts of the ruleset share. */
#pragma once

#include <netinet/in.h>

#include <linux/netfilter.h>

#include "nft/nft.h"
#include "nft/rule.h"

enum {
    PASS_MARK = NFT_WORKER_MARK, /* on a packet: postern's table passed it */

    /* On a conntrack entry. */
    FOREIGN_MARK = 0x1000,   /* another machine opened this flow, or a process in no sandbox */
    MIDSTREAM_MARK = 0x2000, /* conntrack did not see the start, so its direction means nothing */

    WORKER_ZONE = 0x7073,
    LOG_GROUP = 0x7073,
    DNS_PORT = 53,
};

enum {
    PRIORITY_ARRIVING = -291, /* these two come before conntrack */
    PRIORITY_ZONE = -290,
    PRIORITY_ANNOUNCE = -191,
    PRIORITY_DIVERT = -190, /* before Docker's and kube-proxy's NAT: the first to translate wins */
    PRIORITY_PREPARE = 290, /* from here on, addresses are the ones that the packet will go to */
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

/* Words, as in rule.h. */
void in_range(struct batch *b, uint8_t protocol, const struct address_range *range);
void then_pass(struct batch *b);

/* Rules for the open chain. */
void drop_invalid(struct batch *b);
void divert_dns(struct batch *b, const struct nft_sandbox *sandbox);
void divert_tcp(struct batch *b, const struct nft_sandbox *sandbox);
void pass_listeners(struct batch *b, const struct nft_sandbox *sandbox);
void accept_neighbour_discovery(struct batch *b);
void accept_replies(struct batch *b);

/* Passes what the sandbox's udp:// rules allow. What they deny leaves the chain. */
void pass_udp(struct batch *b, const struct nft_sandbox *sandbox);

/* Chains. */
void write_refuse(struct batch *b); /* "refuse" rejects */
void write_local(struct batch *b);  /* "local" accepts all but what is meant for a resolver */
void write_doubt(struct batch *b);  /* "doubt" sets MIDSTREAM_MARK, and returns */

/* "report" logs a denial, at most `per_s` times a second, and returns. */
void write_report(struct batch *b, const struct nft_sandbox *sandbox, uint32_t per_s);

/*
 * The daemon's UDP. "udp" passes what is allowed or, with a `relay_port`, redirects it, and is then
 * only for a NAT hook. A redirect hides the destination, so that is reported first, with the flow's
 * number in the mark. "announce" repeats the report now and then, for a worker that has lost it.
 */
void write_udp(struct batch *b, const struct nft_sandbox *sandbox);

/* Rules for the open chain: the jump to "udp" from a NAT hook, and that from a filter hook. */
void divert_udp(struct batch *b, const struct nft_sandbox *sandbox);
void filter_udp(struct batch *b, const struct nft_sandbox *sandbox);

/* Gives a redirected datagram the number by which the worker knows its flow. */
void number_relayed(struct batch *b, const struct nft_sandbox *sandbox);

/* Rules that end the open chain: log, and reject. */
void deny(struct batch *b, const struct nft_sandbox *sandbox);
