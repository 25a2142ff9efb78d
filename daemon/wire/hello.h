/* Reads a TLS ClientHello, however segments and records split it (RFC 8446, 4.1.2 and 5.1). */
#pragma once

#include "base/macros.h"
#include "wire/name.h"
#include "wire/reader.h"

#define HELLO_MAX_BYTES (64 * KIB)

enum {
    TLS_CHANGE_CIPHER_SPEC = 20,
    TLS_ALERT = 21,
    TLS_HANDSHAKE = 22,
    TLS_HEARTBEAT = 24,
    TLS_RECORD_HEADER_SIZE = 5,
};

/* Zeroed before the first call. It owns no memory. */
struct hello {
    /* With WIRE_DONE: */
    char name[NAME_SIZE]; /* canonical; empty if there is no SNI, or it holds an address */
    bool ech;             /* it offers Encrypted Client Hello */
    bool offers_http;     /* by ALPN */
    size_t size; /* of the hello's records; with WIRE_MORE, of the whole records read so far */

    const char *fault; /* with WIRE_INVALID */

    size_t message_size;
    uint8_t message_header[4];
};

/* `data` is everything received so far. Each call resumes after the last whole record. */
enum wire_status hello_read(struct hello *hello, const uint8_t *data, size_t size);

/*
 * Follows a handshake from the end of the first ClientHello, to find a second one.
 *
 * After a HelloRetryRequest the client sends another ClientHello, and some servers take the name
 * from that one. The client may send it without waiting, or behind early data, so its records are
 * scanned until the second hello is read or the server has answered with anything else.
 *
 * Zeroed before the first call. It owns no memory.
 */
struct hello_retry {
    bool done;          /* no hello can follow, so later bytes need no scan */
    size_t record_left; /* bytes left of the client's current record */
    size_t server_size; /* bytes from the server so far; all match a HelloRetryRequest */
    size_t alert_left;  /* bytes left of a server's alert that is being skipped */
    struct hello hello;
};

void hello_retry_scan_server(struct hello_retry *retry, const uint8_t *data, size_t size);

/*
 * `data` is what the client sent that has not been forwarded. `*passable` becomes how much of it
 * may be forwarded now. With WIRE_DONE that includes a second hello: the caller judges it first.
 */
enum wire_status hello_retry_scan_client(struct hello_retry *retry, const uint8_t *data,
                                         size_t size, size_t *passable);
