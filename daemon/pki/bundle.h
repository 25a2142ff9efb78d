/* A set of trusted certificates, read from and written in the forms that clients keep them in. */
#pragma once

#include "base/buf.h"

#define BUNDLE_JAVA_PASSWORD "changeit" /* that of every JDK's own; it protects nothing */

/* A zeroed bundle is empty. Free it with buf_free(), and check `failed` as for any buf. */
struct bundle {
    struct buf entries; /* each distinct certificate in DER, after a 32-bit length */
};

/* Keys, comments and whatever else is no certificate are left out. */
void bundle_add_pem(struct bundle *bundle, const struct buf *pem);

/* Takes JKS, or PKCS#12 under `password`. Returns whether it could be read to its end. */
bool bundle_add_java(struct bundle *bundle, const struct buf *store, const char *password);

void bundle_print_pem(const struct bundle *bundle, struct buf *out);

/* As JKS, which every Java from 8 on loads, with or without the password. `out` must be empty. */
void bundle_print_java(const struct bundle *bundle, struct buf *out);

/* As a policy file for Chromium and Chrome. */
void bundle_print_chromium(const struct bundle *bundle, struct buf *out);
