/*
 * The company proxy, as the worker knows it: which dials go through it, and where it is. A process
 * has one set of settings, which never changes, so pointers into it stay valid.
 *
 *   proxy_tunnel.c   connects through it          proxy_tls.c      TLS to an https proxy
 *   http/forward.c   plain HTTP through it        proxy_client.c   a workload that addresses it
 */
#pragma once

#include "wire/proxy.h"
#include "worker/dns/resolver.h"

/* Copies a struct proxy_settings. */
int proxy_configure(const struct buf *settings);
void proxy_close(void);

/* The server for a use, or NULL. */
const struct proxy_server *proxy_server(enum proxy_use use);

/* The server through which `target` is reached, or NULL if it is dialled directly. */
const struct proxy_server *proxy_route(const struct sandbox *sandbox, enum proxy_use use,
                                       const struct authority *target);

/* Whether a stream is read for HTTP whatever its rule, since proxies seldom tunnel to its port. */
bool proxy_wants_requests(const struct sandbox *sandbox, const char *host,
                          const struct endpoint *destination);

/* Whether the name is left to the proxy to resolve. It suits resolver_set_reserved(). */
bool proxy_resolves(const char *host);

/*
 * Brings the server's addresses of one family up to date. Returns true if that is done, and
 * otherwise `on_answer` must pass its answer to proxy_take_answer().
 */
bool proxy_locate(const struct proxy_server *server, int family, struct sandbox *sandbox,
                  struct lookup *lookup,
                  void (*on_answer)(struct lookup *lookup, const struct answer *answer));
void proxy_take_answer(const struct proxy_server *server, int family, const struct answer *answer);

/* The last that were found. The view is valid until control returns to the loop. */
struct addr_list proxy_addresses(const struct proxy_server *server, int family);

bool proxy_listens_on(uint16_t port);

/*
 * Whether `target` may be a proxy itself. No rule lets a workload's bytes reach one, since it would
 * take them anywhere.
 */
bool proxy_is_at(const struct authority *target, struct own_network own);

/* Whether a proxy on that port was never found, and so could be anywhere. */
bool proxy_is_lost(uint16_t port);

/* A constant clause for a proxy's refusal, with what to do about it. */
const char *proxy_explain(const struct proxy_server *server, unsigned status);
