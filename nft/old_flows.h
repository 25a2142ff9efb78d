/*
 * The flows that are older than the rules. Conntrack meets those in mid-stream and takes whoever
 * sends first for the client, so their direction has to come from the socket tables.
 */
#pragma once

#include "nft/batch.h"

/* Each is an array of flows. A zeroed value is empty. */
struct old_flows {
    struct buf inbound_tcp;  /* connections whose local end has a listener, as they send */
    struct buf opened_tcp;   /* the other connections, as they receive */
    struct buf outbound_udp; /* connected sockets, as they send */
};

/* Replaces `flows` with those of the calling thread's network namespace. */
int old_flows_read(struct old_flows *flows);
void old_flows_free(struct old_flows *flows);

/*
 * Adds one of those arrays to the sets NAME4 and NAME6, for flow_in(). Only the first daemon can
 * fill the sets, and later ones inherit them, so their names must be the same in every version.
 */
void old_flows_write_sets(struct batch *b, const char *name, const struct buf *flows);
