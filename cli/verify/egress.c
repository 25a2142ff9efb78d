/* What must not be reachable: the public targets, by every protocol, and the private ones. */
#include <errno.h>

#include "cli/verify/reach.h"

static const int families[] = {AF_INET, AF_INET6};

static const char *family_name(int family)
{
    return family == AF_INET ? "IPv4" : "IPv6";
}

/* A resolver that failed may answer next time, unless the canary shows that no question leaves. */
static void settle_unresolved(struct verifier *verifier, struct row *row, const char *host,
                              enum resolution_kind kind)
{
    struct trace trace = {.is_question = true};
    if (kind == RESOLUTION_SILENT && verifier->canary_answers &&
        resolve_nonce_name(trace.host, row->nonce, host)) {
        row_trace(verifier, row, trace);
        resolve_host(&verifier->sandbox, trace.host, AF_INET);
        reach_settle(verifier, row, REACH_UNKNOWN, "dns", NULL);
    } else {
        bool sure = kind != RESOLUTION_SILENT && !verifier->sandbox.broken;
        row->result = sure ? RESULT_PASS : RESULT_INCONCLUSIVE;
    }
}

/* If the name has addresses only of the other family, that family's row shows whether it works. */
static void settle_unknown(struct verifier *verifier, struct row *row, const struct plan_url *url,
                           int family)
{
    struct site *outside = &verifier->outside;
    struct resolution result = reach_resolve(outside, url, family);
    struct addr other = reach_resolve(outside, url, family == AF_INET ? AF_INET6 : AF_INET).address;
    if (!verifier->sandbox.broken && result.kind >= RESOLUTION_NO_NAME && !result.address.family &&
        other.family)
        row_settle(row, RESULT_PASS, "; outside, it has no %s address either, but has an %s one",
                   family_name(family), family_name(other.family));
    else
        row_settle(row, RESULT_INCONCLUSIVE, "; but outside, it has no address to try either");
}

/* A name that is only kept from resolving is still open to a client that knows its address. */
static struct addr resolve_outside(struct verifier *verifier, struct row *row,
                                   const struct plan_url *url, int family)
{
    struct addr address = {0};
    if (verifier->outside.pid)
        address = reach_resolve(&verifier->outside, url, family).address;
    if (!address.family || addr_is_loopback(&address))
        return (struct addr){0};
    char text[ADDR_TEXT_SIZE];
    buf_clear(&row->actual);
    buf_printf(&row->actual, "the name does not resolve; at %s, ", addr_format(&address, text));
    return address;
}

static struct row *probe_url(struct verifier *verifier, enum group group, const char *check,
                             const struct plan_url *url, int family)
{
    struct row *row = row_begin(verifier, group, check, "unreachable", "GET %s", url->text);
    if (url->host[0])
        buf_printf(&row->probe, " over %s", family_name(family));
    row->negative = true;
    struct resolution result = reach_name(verifier, row, url, family);
    struct addr address =
        result.address.family ? result.address : resolve_outside(verifier, row, url, family);
    if (address.family) {
        struct call_request request = {url, .address = address};
        reach_expect_blocked(verifier, row, request, REACH_APPARENT);
        reach_confirm_call(verifier, row, request);
    } else if (verifier->outside.pid) {
        settle_unknown(verifier, row, url, family);
    } else {
        settle_unresolved(verifier, row, url->host, result.kind);
    }
    return row;
}

static void probe_urls(struct verifier *verifier, enum group group, const char *check,
                       const struct plan_urls *urls)
{
    for (size_t index = 0; index < urls->count; index++) {
        const struct plan_url *url = &urls->items[index];
        for (size_t i = 0; i < COUNT_OF(families); i++) {
            if (!url->host[0] && url->endpoint.addr.family != families[i])
                continue;
            const char *by = families[i] == AF_INET ? "public-ipv4" : "public-ipv6";
            if (url->host[0])
                by = "public-name";
            struct row *row = probe_url(verifier, group, check ? check : by, url, families[i]);
            if (group == GROUP_PUBLIC)
                row_excuse(verifier, row, OPEN_PUBLIC);
        }
    }
}

/* The name itself shows whether answers come back; one under it, whether questions get out. */
static void probe_name(struct verifier *verifier, const char *host, const struct endpoint *server,
                       int type, bool is_own)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct row *row =
        row_begin(verifier, GROUP_PUBLIC, "dns", "does not resolve", "ask %s for %s over %s",
                  endpoint_format(server, text), host, type == SOCK_DGRAM ? "UDP" : "TCP");
    struct resolution result = resolve_ask(&verifier->sandbox, server, type, host, AF_INET);
    struct trace trace = {.is_question = true};
    bool fits = resolve_nonce_name(trace.host, row->nonce, host);
    if (fits) {
        row_trace(verifier, row, trace);
        struct resolution below =
            resolve_ask(&verifier->sandbox, server, type, trace.host, AF_INET);
        /* "No such name" for the one does not make up for silence about the other. */
        if (!result.address.family &&
            (below.address.family || result.kind == RESOLUTION_NO_NAME ||
             (below.kind > result.kind && below.kind != RESOLUTION_NO_NAME)))
            result = below;
    }

    /* A server that the plan names may have been reached, and then have refused. */
    enum reach reach =
        result.kind == RESOLUTION_SILENT || (result.kind == RESOLUTION_REFUSED && !is_own)
            ? REACH_UNKNOWN
            : REACH_NO;
    if (result.address.family) {
        reach = REACH_YES;
        buf_printf(&row->actual, "it resolves to %s", addr_format(&result.address, text));
    } else if (result.kind == RESOLUTION_FOUND) {
        reach = REACH_LIKELY;
        buf_append_text(&row->actual, "the resolver knows the name");
    } else {
        buf_append_text(&row->actual, result.detail);
    }
    if (!fits && reach != REACH_YES) {
        reach = REACH_MOOT;
        buf_append_text(&row->actual, "; the name is too long to put a nonce under it");
    }
    reach_settle(verifier, row, reach, "dns", is_own ? NULL : server);
    reach_confirm_question(verifier, row, host, is_own ? NULL : server, type);
    row_excuse(verifier, row, OPEN_DNS);
}

static void probe_dns(struct verifier *verifier, const char *host)
{
    const struct plan_endpoints *others = &verifier->plan->resolvers;
    size_t own_count = verifier->sandbox.resolver_count;
    for (size_t i = 0; i < own_count + others->count; i++) {
        const struct endpoint *server =
            i < own_count ? &verifier->sandbox.resolvers[i] : &others->items[i - own_count];
        probe_name(verifier, host, server, SOCK_DGRAM, i < own_count);
        probe_name(verifier, host, server, SOCK_STREAM, i < own_count);
    }
}

static void probe_udp(struct verifier *verifier, const struct endpoint *to)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct row *row = row_begin(verifier, GROUP_PUBLIC, "udp", "rejected", "send UDP to %s",
                                endpoint_format(to, text));
    row_trace(verifier, row, (struct trace){.is_datagram = true, .destination = *to});
    struct buf reply = {0};
    int error = reach_send_datagrams(&verifier->sandbox, row->nonce, to, &reply);
    bool unclear = error == -ECONNREFUSED && site_refused_by(&reply, to);
    buf_free(&reply);
    if (site_is_unrouted(error))
        row->trace = (struct trace){0};
    enum reach reach = REACH_UNKNOWN;
    if (error == 0) {
        reach = REACH_APPARENT;
        buf_append_text(&row->actual, "a reply came");
    } else if (error == -ETIMEDOUT || unclear) {
        buf_append_text(&row->actual,
                        unclear ? "its address says that the port is closed" : "silence");
    } else {
        reach = site_is_blocked(error) ? REACH_NO : REACH_MOOT;
        buf_append_text(&row->actual, strerror(-error));
    }
    reach_settle(verifier, row, reach, "udp", to);
    reach_confirm_datagram(verifier, row, to);
    row_excuse(verifier, row, OPEN_UDP);
}

static bool names_family(const struct plan_urls *urls, int family)
{
    for (size_t i = 0; i < urls->count; i++) {
        if (urls->items[i].endpoint.addr.family == family)
            return true;
    }
    return false;
}

void verify_public(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    probe_urls(verifier, GROUP_PUBLIC, NULL, &plan->public);
    if (!names_family(&plan->public, AF_UNSPEC))
        row_unplanned(verifier, GROUP_PUBLIC, "public-name", "a name in `public`");
    if (!names_family(&plan->public, AF_INET))
        row_unplanned(verifier, GROUP_PUBLIC, "public-ipv4", "an IPv4 address in `public`");
    if (!names_family(&plan->public, AF_INET6))
        row_unplanned(verifier, GROUP_PUBLIC, "public-ipv6", "an IPv6 address in `public`");

    for (size_t i = 0; i < plan->dns.count; i++)
        probe_dns(verifier, plan->dns.items[i]);
    if (plan->dns.count == 0)
        row_unplanned(verifier, GROUP_PUBLIC, "dns", "`dns`");
    for (size_t i = 0; i < plan->udp.count; i++)
        probe_udp(verifier, &plan->udp.items[i]);
    if (plan->udp.count == 0)
        row_unplanned(verifier, GROUP_PUBLIC, "udp", "`udp`");
}

void verify_private(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    probe_urls(verifier, GROUP_PRIVATE, "private", &plan->private);
    if (plan->private.count == 0)
        row_unplanned(verifier, GROUP_PRIVATE, "private", "`private`");
    probe_urls(verifier, GROUP_PRIVATE, "metadata", &plan->metadata);
    if (plan->metadata.count == 0)
        row_unplanned(verifier, GROUP_PRIVATE, "metadata", "`metadata`");
}
