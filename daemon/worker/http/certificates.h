/* The worker's side of trust: the CA that signs for inspected names, and the roots for origins. */
#pragma once

#include <openssl/ssl.h>

#include "base/buf.h"

/* Each takes PEM from the supervisor. The first is the CA's key, certificate and any chain. */
int certificates_set_authority(const struct buf *pem);
int certificates_set_roots(const struct buf *pem);

/* Gives a server's `ssl` a key and a certificate for `host` alone. -ENOKEY if there is no CA. */
int certificates_present(SSL *ssl, const char *host);

/* What an origin's chain must lead to; NULL if memory ran out. The caller does not own it. */
X509_STORE *certificates_roots(void);

void certificates_close(void);
