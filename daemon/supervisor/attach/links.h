/* This network namespace's interfaces. */
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"
#include "nft/nft.h"
#include "supervisor/config.h"

/* How a guest's packets would go round the rules. */
enum link_fault {
    LINK_ROUTED,   /* they would not */
    LINK_ENSLAVED, /* to a bridge, a bond, a switch or a VRF */
    LINK_DIRECT,   /* straight to the wire, as a macvtap's do */
    LINK_PARENT,   /* of a direct one, at which they can arrive under that one's name */
};

struct link {
    uint32_t index, parent;
    char name[IF_NAMESIZE];
    enum link_fault fault;
};

/* Fills `links` with an array of struct link: those that fit one of the patterns. */
int links_read(struct buf *links, struct text_list patterns);

/* Closes each of those that has a fault, and no other. */
int links_shut(struct nft *nft, struct text_list patterns, struct buf *cause);

/* Whether it has an IPv4 address, or an IPv6 address that is not link-local. */
bool link_has_address(const char *name);

/* A pattern is a name, or the beginning of one and a star. */
bool link_matches(const char *pattern, const char *name);
