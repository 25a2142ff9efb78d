/* The --allow flags that would lift a denial, written so that a person can paste them. */
#pragma once

#include "policy/policy.h"

/* What a workload tried, as far as it is known. */
struct attempt {
    const char *host;            /* canonical; NULL if there is only an address */
    struct endpoint destination; /* with a host, the address or the port may be missing */
    enum protocol protocol;      /* PROTOCOL_DNS for a lookup with no connection to follow */
    bool may_be_private;         /* the address is missing, and the rule is to permit any */
};

/*
 * Adds to the flags in `out` ones, quoted for a shell, that allow the attempt and take nothing
 * away. Without a port, they allow 443 and 80 for TLS and HTTP, and every port for TCP. Appends
 * nothing and returns false where no flag can do that, or the address may be a metadata service's.
 */
bool advice_write(struct buf *out, const struct policy *policy, const struct attempt *attempt,
                  struct own_network own);

/* Whether the address may be a metadata service's: a guarded one, or any that is link-local. */
bool advice_shuns(const struct addr *address);
