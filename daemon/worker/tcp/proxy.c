#include "worker/tcp/proxy.h"

#include <errno.h>
#include <sys/param.h>

#include "policy/guard.h"
#include "policy/localhost.h"
#include "worker/dns/service.h"

enum {
    ADDRESSES_PER_FAMILY = 32,
    NAMES_PER_ADDRESS_MAX = 64,
};

struct location {
    struct addr addresses[ADDRESSES_PER_FAMILY];
    size_t count;
};

static struct buf storage;
static const struct proxy_settings *settings; /* in `storage`; NULL without a proxy */
static struct location locations[PROXY_USES][2];

int proxy_configure(const struct buf *payload)
{
    assert(!settings && buf_size(payload) >= offsetof(struct proxy_settings, exceptions));
    storage = BUF_SECRET;
    buf_append(&storage, buf_data(payload), buf_size(payload));
    if (storage.failed)
        return -ENOMEM;
    settings = (const void *)storage.memory;
    return 0;
}

void proxy_close(void)
{
    buf_free(&storage);
    settings = NULL;
}

/* Routing. */

const struct proxy_server *proxy_server(enum proxy_use use)
{
    return settings && settings->servers[use].at.port ? &settings->servers[use] : NULL;
}

static bool is_excepted(const struct authority *target)
{
    for (size_t i = 0; i < settings->exception_count; i++)
        if (proxy_exception_covers(&settings->exceptions[i], target))
            return true;
    return false;
}

const struct proxy_server *proxy_route(const struct sandbox *sandbox, enum proxy_use use,
                                       const struct authority *target)
{
    /* To a proxy, loopback is its own. */
    if (!settings || addr_is_loopback(&target->address) || is_excepted(target))
        return NULL;
    /* What an address rule allows has no name, but those that the sandbox was given it for. */
    struct authority named = *target;
    const void *cursor = NULL;
    const char *host;
    for (int i = 0; !target->name[0] && i < NAMES_PER_ADDRESS_MAX &&
                    (host = dns_service_next_host(sandbox, &target->address, &cursor));
         i++) {
        memcpy(named.name, host, strlen(host) + 1);
        if (is_excepted(&named))
            return NULL;
    }
    return proxy_server(use);
}

bool proxy_wants_requests(const struct sandbox *sandbox, const char *host,
                          const struct endpoint *destination)
{
    if (!settings || (destination->port != HTTP_PORT && destination->port != HTTP_ALT_PORT))
        return false;
    struct authority target = {.address = destination->addr, .port = destination->port};
    memcpy(target.name, host, strlen(host));
    return proxy_route(sandbox, PROXY_FOR_HTTP, &target) != NULL;
}

bool proxy_resolves(const char *host)
{
    if (!settings || !settings->resolves || localhost_covers(host))
        return false;
    for (enum proxy_use use = 0; use < PROXY_USES; use++)
        if (strcmp(host, settings->servers[use].at.name) == 0)
            return false;
    /* A name that is excepted on any port needs its real address. */
    for (size_t i = 0; i < settings->exception_count; i++) {
        const char *zone = settings->exceptions[i].zone;
        if (zone[0] && name_is_within(host, zone))
            return false;
    }
    return true;
}

/* Where the proxy is. */

static struct location *location_of(const struct proxy_server *server, int family)
{
    return &locations[server - settings->servers][family == AF_INET6];
}

/* The addresses outlast a failed lookup, so that an outage of DNS is not one of the proxy. */
void proxy_take_answer(const struct proxy_server *server, int family, const struct answer *answer)
{
    struct location *location = location_of(server, family);
    if (answer->status != ANSWER_FOUND)
        return;
    location->count = MIN(answer->addresses.count, ADDRESSES_PER_FAMILY);
    for (size_t i = 0; i < location->count; i++)
        location->addresses[i] = answer->addresses.items[i];
}

bool proxy_locate(const struct proxy_server *server, int family, struct sandbox *sandbox,
                  struct lookup *lookup,
                  void (*on_answer)(struct lookup *lookup, const struct answer *answer))
{
    struct answer answer;
    if (!server->at.name[0])
        return true;
    /* The workload's own question for a name with no dot went without the search list. */
    if (resolver_cached(sandbox, server->at.name, family, &answer) &&
        (answer.status != ANSWER_NO_NAME || strchr(server->at.name, '.'))) {
        proxy_take_answer(server, family, &answer);
        return true;
    }
    *lookup = (struct lookup){.purpose = "to find the proxy", .for_proxy = true};
    return resolver_lookup(lookup, sandbox, server->at.name, family, on_answer) < 0;
}

struct addr_list proxy_addresses(const struct proxy_server *server, int family)
{
    if (!server->at.name[0])
        return (struct addr_list){&server->at.address, server->at.address.family == family};
    const struct location *location = location_of(server, family);
    return (struct addr_list){location->addresses, location->count};
}

bool proxy_listens_on(uint16_t port)
{
    return settings && (settings->servers[PROXY_FOR_STREAMS].at.port == port ||
                        settings->servers[PROXY_FOR_HTTP].at.port == port);
}

static bool is_local(const struct addr *address, struct own_network own)
{
    return addr_is_loopback(address) || addr_list_has(own.addresses, address);
}

/* A proxy on this machine may listen on all of its addresses. */
static bool reaches_any(struct addr_list addresses, const struct addr *target,
                        struct own_network own)
{
    struct addr embedded;
    bool embeds = guard_embedded(target, own, &embedded);
    for (size_t i = 0; i < addresses.count; i++) {
        const struct addr *each = &addresses.items[i];
        if (addr_equal(each, target) || (embeds && addr_equal(each, &embedded)) ||
            (is_local(each, own) && is_local(target, own)))
            return true;
    }
    return false;
}

bool proxy_is_at(const struct authority *target, struct own_network own)
{
    for (enum proxy_use use = 0; use < PROXY_USES; use++) {
        const struct proxy_server *server = proxy_server(use);
        if (!server || server->at.port != target->port)
            continue;
        struct addr_list v4 = proxy_addresses(server, AF_INET),
                         v6 = proxy_addresses(server, AF_INET6);
        /* A name that the proxy resolves may be its own. On the web's ports, a CONNECT is read. */
        if ((!target->address.family && !port_is_web(target->port)) ||
            (target->name[0] && strcmp(target->name, server->at.name) == 0) ||
            reaches_any(v4, &target->address, own) || reaches_any(v6, &target->address, own))
            return true;
    }
    return false;
}

bool proxy_is_lost(uint16_t port)
{
    for (enum proxy_use use = 0; use < PROXY_USES; use++) {
        const struct proxy_server *server = proxy_server(use);
        if (server && server->at.port == port && proxy_addresses(server, AF_INET).count == 0 &&
            proxy_addresses(server, AF_INET6).count == 0)
            return true;
    }
    return false;
}

const char *proxy_explain(const struct proxy_server *server, unsigned status)
{
    switch (status) {
    case 0:
        return "the proxy's answer is not HTTP; check the scheme and port of its URL";
    case 403:
        return settings->resolves
                   ? "the proxy answered 403: it forbids this host or port; see --no-proxy"
                   : "the proxy answered 403: it forbids this address or port; see --no-proxy, "
                     "or --proxy-resolves if it allows hosts by name";
    case 407:
        return server->authorization[0]
                   ? "the proxy answered 407: it refused the user and password, sent as Basic"
                   : "the proxy answered 407: it wants a user and password; see --proxy-auth-file";
    case 502:
        return "the proxy answered 502: it got no valid answer from the origin";
    case 503:
        return "the proxy answered 503: it could not resolve or reach the origin";
    case 504:
        return "the proxy answered 504: the origin did not answer it in time";
    default:
        return status < 500 ? "the proxy refused the request" : "the proxy failed";
    }
}
