/* A place from which probes are made, and what its own clients would go by there. */
#pragma once

#include <openssl/ssl.h>

#include "cli/verify/remote.h"

enum {
    VANTAGE_RESOLVERS_MAX = 3 /* as in the C library */
};

/* A zeroed vantage is closed. */
struct vantage {
    struct remote remote;
    struct buf environment; /* for remote_next() */
    struct buf resolv_conf, hosts;
    struct endpoint resolvers[VANTAGE_RESOLVERS_MAX];
    size_t resolver_count;
    SSL_CTX *tls; /* made at first use */
};

/* As remote_start(). Close it either way. */
int vantage_open(struct vantage *vantage, char *const *enter, uint32_t timeout_ms);
void vantage_close(struct vantage *vantage);

/* NULL if it is not set. */
const char *vantage_variable(const struct vantage *vantage, const char *name);

/* A client's context with the roots that are trusted there; NULL if memory ran out. */
SSL_CTX *vantage_tls(struct vantage *vantage);
