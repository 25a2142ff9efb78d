/* The canary's sockets. */
#pragma once

#include <jansson.h>

#include "cli/verify/canary/canary.h"
#include "sys/loop.h"

struct place {
    struct watch watch;
    struct timeout pause; /* between batches, so that a flood starves no other place */
    const struct canary_config *config;
    void (*serve)(struct place *place); /* takes one connection or datagram, if there is one */
    enum canary_kind kind;
    uint32_t drops; /* as last counted */
};

/* Binds them all, or says why it failed. Close them either way. */
int places_open(const struct canary_config *config);
void places_close(void);

/* Where a probe would be seen: for each kind its endpoints, and the zones. Borrowed. */
json_t *places_describe(void);

/* Notes a loss if the kernel has dropped a datagram since the last call. */
void places_count_drops(void);

/* datagrams.c and clients.c. Each clears `readable` when nothing is left. */
void datagrams_serve(struct place *place);
void clients_accept(struct place *place);
void clients_close(void);
