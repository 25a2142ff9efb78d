/* A company proxy's settings, and the few lines of HTTP that open a tunnel (RFC 9110, 9.3.6). */
#pragma once

#include "base/buf.h"
#include "wire/addr.h"
#include "wire/name.h"
#include "wire/reader.h"

enum {
    HTTP_PORT = 80,
    HTTP_ALT_PORT = 8080,
    HTTPS_PORT = 443,
    PROXY_LOGIN_MAX_BYTES = 1536, /* of USER:PASSWORD */
    PROXY_AUTHORIZATION_SIZE = sizeof "Basic " + PROXY_LOGIN_MAX_BYTES / 3 * 4,
    AUTHORITY_TEXT_SIZE = NAME_SIZE + 8,
};

/* A host and a port. The host is a canonical name or an address, and the other member is zero. */
struct authority {
    char name[NAME_SIZE];
    struct addr address;
    uint16_t port;
};

/* HOST, HOST:PORT or [ADDRESS]:PORT. Without a port in the text, it has `default_port`. */
int authority_parse(struct authority *authority, const char *text, size_t size,
                    uint16_t default_port);
const char *authority_format(const struct authority *authority, char text[AUTHORITY_TEXT_SIZE]);

/* A zeroed server is not set. */
struct proxy_server {
    struct authority at;
    bool tls;
    char authorization[PROXY_AUTHORIZATION_SIZE]; /* the header's value; a secret; may be empty */
};

enum proxy_use {
    PROXY_FOR_STREAMS, /* TLS, and whatever else is not plain HTTP */
    PROXY_FOR_HTTP,
    PROXY_USES,
};

/* An entry of NO_PROXY. With neither a zone nor a range it covers every host. */
struct proxy_exception {
    char zone[NAME_SIZE];
    struct cidr range;
    uint16_t port; /* zero for all */
};

/* It holds no pointer, and so travels to the worker as it is. */
struct proxy_settings {
    struct proxy_server servers[PROXY_USES];
    bool resolves;
    size_t exception_count;
    struct proxy_exception exceptions[];
};

/*
 * Fills all of `server` but `authorization`, and appends the URL's USER:PASSWORD, if any, to
 * `login`. Returns NULL, or what is wrong in a clause that quotes nothing of the URL.
 */
const char *proxy_parse_url(struct proxy_server *server, struct buf *login, const char *url);

int proxy_parse_exception(struct proxy_exception *exception, const char *text, size_t size);

/* Either of the target's name and address may be missing. */
bool proxy_exception_covers(const struct proxy_exception *exception,
                            const struct authority *target);

void proxy_write_connect(struct buf *out, const struct proxy_server *server,
                         const struct authority *target);

/* The size of the head with which `data` starts, or zero if its empty line is yet to come. */
size_t proxy_head_size(const uint8_t *data, size_t size);

/* The status of a response's head, or zero if it is not HTTP/1. */
unsigned proxy_read_status(const uint8_t *head, size_t size);

/*
 * Reads the start of a request that is meant for a proxy: a CONNECT, or one whose target is an
 * http URL. `*connect_size` becomes the size of a CONNECT's head, and zero for the other kind.
 */
enum wire_status proxy_read_request(struct authority *target, size_t *connect_size,
                                    const uint8_t *data, size_t size);
