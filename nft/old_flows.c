/* Reads /proc, which unlike sock_diag needs no kernel module. */
#include "nft/old_flows.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "wire/addr.h"

#define PROC_NET "/proc/thread-self/net/"

struct old_flow {
    struct endpoint from, to;
};

struct sockets {
    struct buf connected, listening; /* of struct old_flow */
};

static size_t flows_count(const struct buf *flows)
{
    return buf_size(flows) / sizeof(struct old_flow);
}

static const struct old_flow *flows_at(const struct buf *flows, size_t index)
{
    return (const struct old_flow *)(const void *)buf_data(flows) + index;
}

/* The kernel prints an address as 32-bit words in host order. */
static struct endpoint parse_endpoint(const char *address, const char *port)
{
    struct in6_addr raw = {0};
    size_t words = strlen(address) / 8;
    for (size_t i = 0; i < words; i++) {
        char word[9] = {0};
        memcpy(word, address + 8 * i, 8);
        raw.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    struct endpoint endpoint = {.port = (uint16_t)strtoul(port, NULL, 16)};
    if (IN6_IS_ADDR_V4MAPPED(&raw))
        endpoint.addr = addr_make(AF_INET, &raw.s6_addr32[3]);
    else
        endpoint.addr = addr_make(words == 1 ? AF_INET : AF_INET6, &raw);
    return endpoint;
}

static void parse_line(struct sockets *sockets, const char *line)
{
    char local[33], local_port[5], remote[33], remote_port[5], state_text[3];
    if (sscanf(line, " %*[0-9]: %32[0-9A-F]:%4s %32[0-9A-F]:%4s %2s", local, local_port, remote,
               remote_port, state_text) != 5)
        return;
    struct old_flow flow = {parse_endpoint(local, local_port), parse_endpoint(remote, remote_port)};
    unsigned long state = strtoul(state_text, NULL, 16);
    if (state == TCP_LISTEN)
        buf_append(&sockets->listening, &flow, sizeof(flow));
    else if (state != TCP_SYN_SENT && state != TCP_TIME_WAIT && state != TCP_CLOSE)
        buf_append(&sockets->connected, &flow, sizeof(flow));
}

static int read_table(struct sockets *sockets, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return -errno;
    char line[512];
    while (fgets(line, sizeof(line), file))
        parse_line(sockets, line);
    int result = ferror(file) ? -EIO : 0;
    (void)fclose(file);
    return sockets->connected.failed || sockets->listening.failed ? -ENOMEM : result;
}

static int read_tables(struct sockets *sockets, const char *ipv4_path, const char *ipv6_path)
{
    int result = read_table(sockets, ipv4_path);
    if (result < 0)
        return result;
    result = read_table(sockets, ipv6_path);
    return result == -ENOENT ? 0 : result; /* a kernel without IPv6 */
}

static bool has_listener(const struct buf *listening, const struct endpoint *local)
{
    static const struct addr any4 = {.family = AF_INET}, any6 = {.family = AF_INET6};
    for (size_t i = 0; i < flows_count(listening); i++) {
        const struct endpoint *bound = &flows_at(listening, i)->from;
        if (bound->port != local->port)
            continue;
        if (addr_equal(&bound->addr, &local->addr) || addr_equal(&bound->addr, &any6) ||
            (addr_equal(&bound->addr, &any4) && local->addr.family == AF_INET))
            return true;
    }
    return false;
}

int old_flows_read(struct old_flows *flows)
{
    old_flows_free(flows);
    struct sockets tcp = {0}, udp = {0};
    int result = read_tables(&tcp, PROC_NET "tcp", PROC_NET "tcp6");
    if (result == 0)
        result = read_tables(&udp, PROC_NET "udp", PROC_NET "udp6");

    for (size_t i = 0; i < flows_count(&tcp.connected); i++) {
        const struct old_flow *flow = flows_at(&tcp.connected, i);
        if (has_listener(&tcp.listening, &flow->from))
            buf_append(&flows->inbound_tcp, flow, sizeof(*flow));
        else if (!addr_is_loopback(&flow->to.addr))
            buf_append(&flows->opened_tcp, &(struct old_flow){flow->to, flow->from}, sizeof(*flow));
    }
    flows->outbound_udp = udp.connected;
    buf_free(&udp.listening);
    buf_free(&tcp.connected);
    buf_free(&tcp.listening);
    return flows->inbound_tcp.failed || flows->opened_tcp.failed ? -ENOMEM : result;
}

void old_flows_free(struct old_flows *flows)
{
    buf_free(&flows->inbound_tcp);
    buf_free(&flows->opened_tcp);
    buf_free(&flows->outbound_udp);
    *flows = (struct old_flows){0};
}

/* Returns the size written. In a key, a port is padded to a whole register. */
static uint32_t write_key(uint8_t *key, const struct endpoint *endpoint)
{
    uint32_t size = addr_size(&endpoint->addr);
    memcpy(key, endpoint->addr.bytes, size);
    memcpy(key + size, (uint16_t[]){htons(endpoint->port), 0}, sizeof(uint32_t));
    return size + sizeof(uint32_t);
}

static void write_set(struct batch *b, const char *name, const struct buf *flows, int family)
{
    char set[CHAIN_NAME_SIZE];
    (void)snprintf(set, sizeof set, "%s%c", name, family == AF_INET ? '4' : '6');
    uint32_t address_type = family == AF_INET ? TYPE_IPV4_ADDR : TYPE_IPV6_ADDR;
    uint32_t endpoint_type = address_type << TYPE_BITS | TYPE_INET_SERVICE;
    uint32_t key_size = 2 * (addr_size(&(struct addr){.family = family}) + sizeof(uint32_t));
    batch_set(b, set, endpoint_type << 2 * TYPE_BITS | endpoint_type, key_size);
    for (size_t i = 0; i < flows_count(flows); i++) {
        const struct old_flow *flow = flows_at(flows, i);
        if (flow->from.addr.family != family)
            continue;
        uint8_t key[2 * (sizeof(struct in6_addr) + sizeof(uint32_t))] = {0};
        write_key(key + write_key(key, &flow->from), &flow->to);
        batch_element(b, set, key, key_size, NULL);
    }
}

void old_flows_write_sets(struct batch *b, const char *name, const struct buf *flows)
{
    write_set(b, name, flows, AF_INET);
    write_set(b, name, flows, AF_INET6);
}
