/* Where the CA comes from. Each function says why it failed. */
#pragma once

#include "base/buf.h"
#include "sys/spawn.h"
#include "sys/state_dir.h"

/* PEM. A zeroed store is none. */
struct ca_store {
    struct buf certificate; /* with any chain */
    struct buf key;         /* and then the certificates again */
};

/* A new one, which exists only in memory. */
int ca_store_generate(struct ca_store *store);

/* --ca-cert and --ca-key. -EINVAL means that they cannot serve. */
int ca_store_read(struct ca_store *store, const char *certificate_path, const char *key_path);

/*
 * Unless there is a CA already, takes the state directory's, which is made if need be. Either way,
 * leaves the certificate there for `postern ca`.
 */
int ca_store_keep(struct ca_store *store, const struct state_dir *dir);

/*
 * The main() of the child in which ca_store_keep() does that: OpenSSL's first use takes megabytes,
 * which the supervisor would keep for life. Argument: the state directory.
 */
int ca_store_main(const struct spawn *spawn);

void ca_store_free(struct ca_store *store);
