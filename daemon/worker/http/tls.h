/* One end of a TLS connection, as a change of bytes into bytes. The stream does the I/O. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

#include "base/buf.h"
#include "wire/reader.h"

/* What to offer an origin. */
enum tls_offer {
    TLS_HTTP1_ONLY,
    TLS_HTTP1_FIRST,
    TLS_HTTP2_FIRST,
};

struct tls {
    SSL *ssl;
    struct buf sealed;      /* records that wait for the socket */
    bool established;       /* for an origin, its chain and name have been verified */
    bool untrusted;         /* with `fault`: it is the origin's certificate */
    bool certificate_asked; /* by an origin; postern has none to show */
    bool heard;             /* some plaintext has arrived */
    const char *fault;      /* a constant clause, once tls_open() or tls_seal() has failed */
    SSL_SESSION *ticket;    /* an origin's, for the owner to take */

    const uint8_t *arrived; /* during tls_open() */
    size_t arrived_size;
};

/* Towards a client, as `host`. Its session can be resumed for that host and sandbox alone. */
int tls_accept(struct tls **tls, const char *host, uint32_t sandbox_id);

/* Towards an origin, which must prove that it is `host`, as it did for any `ticket`. */
int tls_connect(struct tls **tls, const char *host, enum tls_offer offer,
                const SSL_SESSION *ticket);

/* Towards a client, with the certificate and key of `identity`, and no choice of protocol. */
int tls_accept_as(struct tls **tls, SSL_CTX *identity);

/* Takes all of `data`, and appends its plaintext to `plain`. WIRE_DONE is a close_notify. */
enum wire_status tls_open(struct tls *tls, const uint8_t *data, size_t size, struct buf *plain);

/* Consumes `plain`. It fails before the handshake is over, so that nothing can be sent early. */
int tls_seal(struct tls *tls, struct buf *plain);

/* Seals a close_notify. */
void tls_end(struct tls *tls);
bool tls_chose_http2(const struct tls *tls);

/* An estimate of the memory that it holds. */
size_t tls_memory(const struct tls *tls);

/* Takes NULL too. */
void tls_free(struct tls *tls);

/* Frees what all connections share, after the last of them. */
void tls_close(void);
