#include "cli/verify/facts.h"

#include <net/route.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    ROUTES_MAX = 100,
    COLUMNS_MAX = 10
};

/* Takes `text`. */
static json_t *printable(struct buf *text)
{
    struct buf escaped = {0};
    text_escape(&escaped, buf_data(text), buf_size(text));
    json_t *string = json_string(buf_text(&escaped));
    buf_free(&escaped);
    buf_free(text);
    return string;
}

/* The kernel writes IPv4 as a number in the machine's order, and IPv6 as its bytes. */
static struct addr read_address(int family, const char *hex)
{
    uint8_t bytes[16] = {0};
    uint32_t number = (uint32_t)strtoul(hex, NULL, 16);
    if (family == AF_INET)
        memcpy(bytes, &number, sizeof number);
    else
        OPENSSL_hexstr2buf_ex(bytes, sizeof bytes, &(size_t){0}, hex, '\0');
    return addr_make(family, bytes);
}

/* The columns are those of proc_net(5)'s `route` and `ipv6_route`. */
static json_t *describe_route(int family, char *const *columns)
{
    bool v4 = family == AF_INET;
    unsigned long flags = strtoul(columns[v4 ? 3 : 8], NULL, 16);
    unsigned long length = strtoul(columns[v4 ? 7 : 1], NULL, 16);
    struct addr to = read_address(family, columns[v4 ? 1 : 0]);
    struct addr gateway = read_address(family, columns[v4 ? 2 : 4]);
    if (!(flags & RTF_UP) || (flags & (RTF_REJECT | RTF_LOCAL)))
        return NULL;
    char text[ADDR_TEXT_SIZE];
    struct buf route = {0};
    buf_printf(&route, "%s/%lu", addr_format(&to, text),
               v4 ? (unsigned long)__builtin_popcountl(length) : length);
    if (flags & RTF_GATEWAY)
        buf_printf(&route, " via %s", addr_format(&gateway, text));
    buf_printf(&route, " dev %.16s", columns[v4 ? 0 : 9]);
    return printable(&route);
}

static void add_routes(json_t *routes, struct remote *remote, int family, const char *path)
{
    struct buf table = {0};
    remote_read(remote, path, 64 * KIB, &table);
    char *copy = strdup(buf_text(&table)), *lines = copy;
    if (family == AF_INET)
        strsep(&lines, "\n");
    for (char *line; json_array_size(routes) < ROUTES_MAX && (line = strsep(&lines, "\n"));) {
        char *columns[COLUMNS_MAX], *rest;
        size_t count = 0;
        while (count < COLUMNS_MAX &&
               (columns[count] = strtok_r(count ? NULL : line, " \t", &rest)))
            count++;
        if (count == COLUMNS_MAX)
            json_array_append_new(routes, describe_route(family, columns));
    }
    free(copy);
    buf_free(&table);
}

void facts_record(json_t *facts, struct vantage *sandbox, const struct probe_identity *identity)
{
    const struct utsname *system = &identity->system;
    struct buf kernel = {0}, name = {0};
    buf_printf(&kernel, "%.64s %.64s %.64s", system->sysname, system->release, system->machine);
    buf_printf(&name, "%.64s", system->nodename);
    json_object_set_new(facts, "hostname", printable(&name));
    json_object_set_new(facts, "kernel", printable(&kernel));

    json_t *routes = json_array(), *resolvers = json_array();
    add_routes(routes, &sandbox->remote, AF_INET, "/proc/net/route");
    add_routes(routes, &sandbox->remote, AF_INET6, "/proc/net/ipv6_route");
    json_object_set_new(facts, "routes", routes);
    for (size_t i = 0; i < sandbox->resolver_count; i++) {
        char text[ADDR_TEXT_SIZE];
        json_array_append_new(resolvers,
                              json_string(addr_format(&sandbox->resolvers[i].addr, text)));
    }
    json_object_set_new(facts, "resolvers", resolvers);
}
