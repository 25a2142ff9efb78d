/*
 * A worker finds the network's NAT64 prefixes when an answer has an IPv6 address. A rule for a
 * range of such addresses needs them with no answer, and the kernel's rules for UDP need them here.
 * Only a worker reads what a DNS server sends, so it is asked.
 */
#pragma once

#include "supervisor/supervisor.h"

/* If `policy` has such a rule, keeps the machine's `nat64` current from now on. */
void nat64_poll_for(struct supervisor *supervisor, const struct policy *policy);
