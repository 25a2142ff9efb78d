/*
 * Finds the network's own NAT64 prefixes (RFC 7050), without which the address guard would take the
 * IPv6 form of a private address for a public one. The question is a constant, so it is not logged.
 */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "wire/addr.h"

enum {
    NAT64_PREFIXES_MAX = 8
};

/* Owned by the caller, and zeroed at first. list_remove() on `link` cancels the wait. */
struct nat64_wait {
    struct list link;
    void (*on_done)(struct nat64_wait *wait);
};

/* From now on `*prefixes` is kept at what was last found. Implies nat64_doubt(). */
void nat64_set_network(struct cidr_list *prefixes);
void nat64_close(void);

/* Asks, unless what is known is recent. Returns whether a question is under way. */
bool nat64_refresh(void);

/* Refreshes, and appends the prefixes, or returns -EAGAIN while a question is under way. */
int nat64_report(struct buf *out);

/* After nat64_refresh() returned true. `on_done` is called later, whether or not a reply comes. */
void nat64_await(struct nat64_wait *wait, void (*on_done)(struct nat64_wait *wait));

/* The machine may be on another network. If the prefixes were ever needed, asks again. */
void nat64_doubt(void);
