/* A CA, and the certificates that it signs. Nothing here does I/O. */
#pragma once

#include <openssl/x509.h>
#include <time.h>

#include "base/buf.h"

/* A zeroed issuer is empty. */
struct ca {
    EVP_PKEY *key;
    X509 *certificate;      /* the key's; `chain` owns it */
    STACK_OF(X509) * chain; /* that certificate, and then those above it */
};

/* A new self-signed CA, with a name that no other has. */
int ca_generate(struct ca *issuer, time_t now);

/* Takes PEM; the two may be one buf. Returns NULL, or a clause that says what is wrong. */
const char *ca_parse(struct ca *issuer, const struct buf *key, const struct buf *certificates);

/* Each appends PEM, or marks `out` as failed. */
void ca_write_key(const struct ca *issuer, struct buf *out);
void ca_write_chain(const struct ca *issuer, struct buf *out);

bool ca_has_begun(const struct ca *issuer, time_t now);
bool ca_has_expired(const struct ca *issuer, time_t now);

/* A server's certificate for the canonical name `host` alone. NULL on failure. */
X509 *ca_sign(const struct ca *issuer, const char *host, EVP_PKEY *key, time_t now);

void ca_free(struct ca *issuer);
