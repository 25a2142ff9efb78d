#include "wire/addr.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

struct addr addr_make(int family, const void *bytes)
{
    struct addr addr = {.family = (uint16_t)family};
    memcpy(addr.bytes, bytes, addr_size(&addr));
    return addr;
}

size_t addr_size(const struct addr *addr)
{
    return addr->family == AF_INET6 ? 16 : 4;
}

bool addr_equal(const struct addr *a, const struct addr *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool addr_is_loopback(const struct addr *addr)
{
    if (addr->family == AF_INET)
        return addr->bytes[0] == 127;
    return addr->family == AF_INET6 && memcmp(addr->bytes, &in6addr_loopback, 16) == 0;
}

bool addr_list_has(struct addr_list list, const struct addr *addr)
{
    for (size_t i = 0; i < list.count; i++) {
        if (addr_equal(&list.items[i], addr))
            return true;
    }
    return false;
}

int addr_parse(struct addr *addr, const char *text)
{
    struct addr parsed = {.family = strchr(text, ':') ? AF_INET6 : AF_INET};
    if (inet_pton(parsed.family, text, parsed.bytes) != 1)
        return -EINVAL;
    *addr = parsed;
    return 0;
}

const char *addr_format(const struct addr *addr, char text[ADDR_TEXT_SIZE])
{
    if (!inet_ntop(addr->family, addr->bytes, text, ADDR_TEXT_SIZE))
        text[0] = '\0';
    return text;
}

struct cidr cidr_make(const struct addr *address, unsigned bits)
{
    struct cidr cidr = {.addr.family = address->family, .bits = (uint16_t)bits};
    memcpy(cidr.addr.bytes, address->bytes, bits / 8);
    if (bits % 8)
        cidr.addr.bytes[bits / 8] = address->bytes[bits / 8] & (uint8_t)(0xff00 >> bits % 8);
    return cidr;
}

bool cidr_contains(const struct cidr *cidr, const struct addr *addr)
{
    size_t whole = cidr->bits / 8U;
    unsigned rest = cidr->bits % 8U;
    if (cidr->addr.family != addr->family)
        return false;
    /* Most addresses differ in the first byte, so a loop is faster than calling memcmp(). */
    for (size_t i = 0; i < whole; i++)
        if (cidr->addr.bytes[i] != addr->bytes[i])
            return false;
    return rest == 0 || (cidr->addr.bytes[whole] ^ addr->bytes[whole]) >> (8 - rest) == 0;
}

const char *cidr_format(const struct cidr *cidr, char text[CIDR_TEXT_SIZE])
{
    size_t length = strlen(addr_format(&cidr->addr, text));
    if (cidr->bits != addr_size(&cidr->addr) * 8)
        snprintf(text + length, CIDR_TEXT_SIZE - length, "/%u", (uint8_t)cidr->bits);
    return text;
}

int port_parse(uint16_t *port, const char *text, size_t size)
{
    unsigned value = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] < '0' || text[i] > '9')
            return -EINVAL;
        value = value * 10 + (unsigned)(text[i] - '0');
        if (value > UINT16_MAX)
            return -EINVAL;
    }
    if (value == 0)
        return -EINVAL;
    *port = (uint16_t)value;
    return 0;
}

int port_pair_parse(uint16_t *outer, uint16_t *inner, const char *text)
{
    const char *colon = strchr(text, ':'), *second = colon ? colon + 1 : text;
    int error = port_parse(outer, text, strcspn(text, ":"));
    return error ? error : port_parse(inner, second, strlen(second));
}

int endpoint_parse(struct endpoint *endpoint, const char *text, uint16_t default_port)
{
    endpoint->port = default_port;
    if (addr_parse(&endpoint->addr, text) == 0)
        return default_port ? 0 : -EINVAL;

    bool bracketed = text[0] == '[';
    const char *start = text + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":");
    char address[ADDR_TEXT_SIZE] = "";
    if (start[length] == '\0' || length >= sizeof address)
        return -EINVAL;
    memcpy(address, start, length);
    if (addr_parse(&endpoint->addr, address) < 0)
        return -EINVAL;

    const char *rest = start + length + bracketed;
    if (rest[0] == ':')
        return port_parse(&endpoint->port, rest + 1, strlen(rest + 1));
    return rest[0] == '\0' && default_port ? 0 : -EINVAL;
}

const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    char address[ADDR_TEXT_SIZE];
    snprintf(text, ENDPOINT_TEXT_SIZE, endpoint->addr.family == AF_INET6 ? "[%s]:%u" : "%s:%u",
             addr_format(&endpoint->addr, address), endpoint->port);
    return text;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && addr_equal(&a->addr, &b->addr);
}

int endpoint_from_socket(struct endpoint *endpoint, const union socket_address *address)
{
    if (address->any.sa_family == AF_INET)
        *endpoint = (struct endpoint){addr_make(AF_INET, &address->v4.sin_addr),
                                      ntohs(address->v4.sin_port)};
    else if (address->any.sa_family == AF_INET6)
        *endpoint = (struct endpoint){addr_make(AF_INET6, &address->v6.sin6_addr),
                                      ntohs(address->v6.sin6_port)};
    else
        return -EAFNOSUPPORT;
    return 0;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *address)
{
    memset(address, 0, sizeof *address);
    address->any.sa_family = endpoint->addr.family;
    if (endpoint->addr.family == AF_INET) {
        address->v4.sin_port = htons(endpoint->port);
        memcpy(&address->v4.sin_addr, endpoint->addr.bytes, 4);
        return sizeof address->v4;
    }
    address->v6.sin6_port = htons(endpoint->port);
    memcpy(&address->v6.sin6_addr, endpoint->addr.bytes, 16);
    return sizeof address->v6;
}
