/* Where the CA comes from. Each function says why it failed. */
#pragma once

#include "base/buf.h"
#include "sys/state_dir.h"

/* PEM. A zeroed authority is none. */
struct ca_store {
    struct buf certificate; /* with any chain */
    struct buf secret;      /* the key, and then the same again */
};

/* A new one, which exists only in memory. */
int ca_store_generate(struct ca_store *authority);

/* --ca-cert and --ca-key. -EINVAL means that they cannot serve. */
int ca_store_read(struct ca_store *authority, const char *certificate_path, const char *key_path);

/*
 * Unless there is a CA already, takes the state directory's, which is made if need be. Either way,
 * leaves the certificate there for `postern ca`.
 */
int ca_store_keep(struct ca_store *authority, const struct state_dir *dir);

void ca_store_free(struct ca_store *authority);
