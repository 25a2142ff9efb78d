/* The kernel's NFLOG reports, and the IP headers inside them. Nothing is kept or allocated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "wire/addr.h"

enum {
    PACKET_PREFIX_SIZE = 32,
    PACKET_PROTOCOL_SIZE = 8,
};

struct packet {
    uint8_t protocol; /* the IP protocol number, after any IPv6 extension headers */
    struct endpoint source, destination; /* a port is zero if there is none, or it was cut off */
};

enum packet_verdict {
    PACKET_OPENING, /* the SYN of a connection that was redirected */
    PACKET_DENIED,
    PACKET_ALLOWED,
    PACKET_RELAYED, /* it is about to be redirected to the worker, which decides */
    PACKET_REFUSED, /* under `run`, the reset from a loopback port at which nothing listens */
    PACKET_VERDICT_COUNT
};

struct packet_report {
    uint32_t sandbox_id;
    enum packet_verdict verdict;
    uint32_t mark;
    bool has_uid; /* forwarded packets, and the kernel's own, have none */
    uint32_t uid;
    struct packet packet;
};

/* Reads an IPv4 or IPv6 packet, which may be cut short anywhere after its fixed header. */
int packet_parse(struct packet *packet, const void *data, size_t size);

/* "udp", "icmpv6" and so on; "ip-N" for a protocol without a well-known name. */
const char *packet_protocol_name(uint8_t protocol, char text[PACKET_PROTOCOL_SIZE]);

/* The log prefix by which a rule tells packet_read_reports() its sandbox and verdict. */
void packet_prefix(char prefix[PACKET_PREFIX_SIZE], uint32_t sandbox_id,
                   enum packet_verdict verdict);

/* Calls `on_report` for each report of postern's rules in a netlink datagram, which is aligned. */
void packet_read_reports(const void *datagram, int size,
                         void (*on_report)(struct packet_report *report));
