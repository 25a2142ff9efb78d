/* Trusted roots in PEM. */
#pragma once

#include <openssl/types.h>

#include "base/buf.h"

/*
 * Fills the empty `roots` from SSL_CERT_FILE, or else the system's bundle, and from SSL_CERT_DIR.
 * With neither variable, OpenSSL's directory counts too. Having none is an error, which `cause`
 * explains.
 */
int roots_read(struct buf *roots, struct buf *cause);

/* Adds those of a list of OpenSSL's directories, separated by colons. `list` may be NULL. */
void roots_read_directories(struct buf *roots, const char *list);

struct root {
    const uint8_t *der; /* not yet parsed, which is slow */
    long size;
    bool has_settings; /* a TRUSTED CERTIFICATE, after which comes what it is trusted for */
};

/* Visits each certificate, and passes over keys, comments and damage. Zero or -ENOMEM. */
int roots_each(const struct buf *pem, int (*visit)(void *context, const struct root *root),
               void *context);

/* Returns how many it added, or -ENOMEM. It leaves out the CA of the key `except`, unless NULL. */
int roots_add_to_store(X509_STORE *store, const struct buf *pem, const EVP_PKEY *except);
