/* This network namespace's interfaces. */
#pragma once

#include <ifaddrs.h>
#include <net/if.h>

#include "base/buf.h"
#include "nft/nft.h"
#include "supervisor/config.h"

/* Why a guest's packets on a link would bypass the inet rules. */
enum link_fault {
    LINK_ROUTED,   /* they would not */
    LINK_ENSLAVED, /* the link belongs to a bridge, a bond, a switch or a VRF */
    LINK_DIRECT,   /* it sends straight to the wire, as a macvtap does */
    LINK_PARENT,   /* it has a direct link on top, under whose name its packets can arrive */
};

struct link {
    uint32_t index, parent;
    char name[IF_NAMESIZE];
    enum link_fault fault;
};

/* Fills `links` with an array of struct link: those that fit one of the patterns. */
int links_read(struct buf *links, struct text_list patterns);

/* Drops all traffic on each of those that has a fault, and on no other. */
int links_block(struct nft *nft, struct text_list patterns, struct buf *cause);

/* Whether getifaddrs() gave it an IPv4 address, or an IPv6 address that is not link-local. */
bool link_has_address(const struct ifaddrs *all, const char *name);

/* A pattern is a name, or the beginning of one and a star. */
bool link_matches(const char *pattern, const char *name);
