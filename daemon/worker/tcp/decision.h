/* The policy's answer for one connection or request: on what grounds it may go out, if any. */
#pragma once

#include <stdbool.h>

#include "policy/policy.h"
#include "wire/name.h"
#include "worker/quota/meter.h"
#include "worker/sandbox/sandbox.h"

/* A zeroed route denies. */
struct route {
    struct policy *policy; /* a reference, which keeps the verdict's rule alive */
    struct verdict verdict;
    enum protocol protocol;
    bool ech;
    bool nameless;        /* the client named no host */
    char host[NAME_SIZE]; /* the name to resolve; empty if the address itself was judged */
};

void route_set(struct route *route, struct policy *policy, struct verdict verdict, const char *host,
               enum protocol protocol);
void route_copy(struct route *to, const struct route *from);
void route_clear(struct route *route);

/* Whether an address or `tcp` rule allows the connection without its being read. */
bool route_is_shortcut(const struct route *bare);

/* Whether this is a denial that something demanded, and not the mere lack of a rule. */
bool route_forbids(struct verdict verdict);

/* The denial of a route that is over a limit. */
struct verdict route_over_limit(const struct route *route, const struct excess *excess);

/*
 * Judges what the client said. `bare` is the route that the connection has without a name, and
 * `host` is empty if the client gave none.
 */
void route_choose(struct route *route, const struct sandbox *sandbox, const struct route *bare,
                  const char *host, uint16_t port, enum protocol protocol, bool ech);
