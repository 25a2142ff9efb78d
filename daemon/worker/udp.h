/*
 * Allowed UDP under `run`, whose network has no route out, and under `daemon` where names or limits
 * apply to it. A flow is one client port and one far port, and has a connected socket outside.
 *
 * Under `run`, TPROXY hands each datagram, still addressed to the far end, to a listener. A reply
 * must come from the far address and port, which no socket of the sandbox is bound to, so it goes
 * in through a raw socket.
 *
 * A daemon has neither the routes for TPROXY nor raw sockets, so its flows are redirected, and NAT
 * gives the replies their source. UDP has no SO_ORIGINAL_DST. Instead the rules report each flow
 * with a number before they redirect it, and put that number in the mark of its datagrams.
 *
 * Every datagram, in either direction, is judged by the sandbox's policy and limits of that moment.
 */
#pragma once

#include <stddef.h>

#include "policy/connection.h"
#include "worker/owner/diag.h"
#include "worker/sandbox/sandbox.h"

/*
 * `fds` holds a listener and the socket that replies for each family, IPv4 first. Takes them all,
 * always. `read_reports` is NULL under `run`, and else has waiting reports passed to the next call.
 */
int udp_open(struct sandbox *sandbox, const int *fds, size_t families,
             void (*read_reports)(const struct sandbox *sandbox));

/* The policy's verdict on a datagram. `host` is a name known to have that address, or empty. */
struct decision udp_judge(const struct sandbox *sandbox, const struct endpoint *destination,
                          const char *host);

/* Takes the report of a redirected flow. `sandbox` may be NULL. */
void udp_expect(struct sandbox *sandbox, const struct flow *ends, uint32_t number);

/* These do nothing to a sandbox that relays none. The first ends the flows that are forbidden. */
void udp_recheck(struct sandbox *sandbox);
void udp_close(struct sandbox *sandbox);
