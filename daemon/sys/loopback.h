/* The two addresses of `localhost`, and the ports of theirs that lead out of a `run` sandbox. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"
#include "policy/policy.h"

/* 127.0.0.1 or ::1. */
struct addr loopback_address(int family);

/*
 * Appends, as struct address_range, the TCP to loopback that goes to postern. The first match
 * decides, and the rest stays in the sandbox. A port that is forwarded at one of the two
 * addresses is forwarded at both, since a client of `localhost` may try either.
 */
int loopback_list_forwarded(const struct policy *policy, struct own_network own,
                            struct buf *ranges);

/* Whether that list takes `port` of either address away from the sandbox. */
bool loopback_is_forwarded(const struct buf *ranges, uint16_t port);
