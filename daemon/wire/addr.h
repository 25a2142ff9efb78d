/* IP addresses as plain values. They have no padding, so they compare and hash as bytes. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
    ADDR_TEXT_SIZE = INET6_ADDRSTRLEN,
    ENDPOINT_TEXT_SIZE = ADDR_TEXT_SIZE + 8,
    CIDR_TEXT_SIZE = ADDR_TEXT_SIZE + 4
};

struct addr {
    uint16_t family;   /* AF_INET or AF_INET6; zero for "no address" */
    uint8_t bytes[16]; /* IPv4 uses the first four, and the rest are zero */
};

struct endpoint {
    struct addr addr;
    uint16_t port;
};

struct cidr {
    struct addr addr;
    uint16_t bits;
};

/* A view of addresses that someone else owns. */
struct addr_list {
    const struct addr *items;
    size_t count;
};

struct cidr_list {
    const struct cidr *items;
    size_t count;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct addr addr_make(int family, const void *bytes);
size_t addr_size(const struct addr *addr);
bool addr_equal(const struct addr *a, const struct addr *b);
bool addr_is_loopback(const struct addr *addr);
bool addr_list_has(struct addr_list list, const struct addr *addr);

/* Takes dotted quads and RFC 4291 text only: no octal, no short forms, no zone, no brackets. */
int addr_parse(struct addr *addr, const char *text);
const char *addr_format(const struct addr *addr, char text[ADDR_TEXT_SIZE]);

/* The range of that length which holds `address`. */
struct cidr cidr_make(const struct addr *address, unsigned bits);
bool cidr_contains(const struct cidr *cidr, const struct addr *addr);

/* A single address is written without its length. */
const char *cidr_format(const struct cidr *cidr, char text[CIDR_TEXT_SIZE]);

/* 1 to 65535, in decimal. */
int port_parse(uint16_t *port, const char *text, size_t size);

static inline bool port_is_web(uint16_t port)
{
    return port == 80 || port == 443 || port == 8080 || port == 8443;
}

/* OUTER:INNER, or one port for both. */
int port_pair_parse(uint16_t *outer, uint16_t *inner, const char *text);

/* ADDR, ADDR:PORT, [ADDR] or [ADDR]:PORT. With `default_port` zero, the port is required. */
int endpoint_parse(struct endpoint *endpoint, const char *text, uint16_t default_port);
const char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);
int endpoint_from_socket(struct endpoint *endpoint, const union socket_address *address);

/* Returns the length to give to connect() or bind(). */
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *address);
