/* The PEM is parsed at its first use: until then, a worker pays nothing for OpenSSL's tables. */
#include "worker/http/certificates.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/map.h"
#include "pki/ca_sign.h"
#include "pki/roots.h"
#include "sys/log.h"

enum {
    LEAVES_MAX = 512,
    RENEWAL_SECONDS = 24 * 60 * 60,
};

struct leaf {
    struct map_node node;
    struct list link;
    X509 *certificate;
    time_t signed_at;
    char host[];
};

static struct {
    struct buf pem;
    struct ca issuer;
    EVP_PKEY *leaf_key;
    struct map leaves;
    bool expiry_reported;
} authority;

static struct list leaves_by_use = {&leaves_by_use, &leaves_by_use}; /* the latest is last */

static struct {
    struct buf pem;
    X509_STORE *store;
} roots;

static void drop_leaf(struct leaf *leaf)
{
    map_remove(&authority.leaves, &leaf->node);
    list_remove(&leaf->link);
    X509_free(leaf->certificate);
    free(leaf);
}

static void close_authority(void)
{
    list_each (node, &leaves_by_use)
        drop_leaf(CONTAINER_OF(node, struct leaf, link));
    map_free(&authority.leaves);
    EVP_PKEY_free(authority.leaf_key);
    ca_free(&authority.issuer);
    buf_free(&authority.pem);
    memset(&authority, 0, sizeof authority);
}

static void close_roots(void)
{
    X509_STORE_free(roots.store);
    roots.store = NULL;
    buf_free(&roots.pem);
}

int certificates_set_authority(const struct buf *pem)
{
    close_authority();
    buf_append(&authority.pem, buf_data(pem), buf_size(pem));
    return authority.pem.failed ? -ENOMEM : 0;
}

int certificates_set_roots(const struct buf *pem)
{
    close_roots();
    buf_append(&roots.pem, buf_data(pem), buf_size(pem));
    return roots.pem.failed ? -ENOMEM : 0;
}

/* The supervisor has parsed the same text, so only memory can be lacking. */
static int open_authority(void)
{
    if (!buf_size(&authority.pem))
        return -ENOKEY;
    if (!authority.issuer.key && ca_parse(&authority.issuer, &authority.pem, &authority.pem))
        return -ENOMEM;
    if (!authority.leaf_key)
        authority.leaf_key = EVP_EC_gen("P-256");
    return authority.leaf_key ? 0 : -ENOMEM;
}

static struct leaf *add_leaf(const char *host, time_t now)
{
    if (authority.leaves.count == LEAVES_MAX)
        drop_leaf(CONTAINER_OF(leaves_by_use.next, struct leaf, link));
    size_t size = strlen(host);
    struct leaf *leaf = calloc(1, sizeof *leaf + size + 1);
    if (!leaf)
        return NULL;
    memcpy(leaf->host, host, size + 1);
    leaf->signed_at = now;
    leaf->certificate = ca_sign(&authority.issuer, host, authority.leaf_key, now);
    if (leaf->certificate && map_insert(&authority.leaves, &leaf->node, leaf->host, size) == 0)
        return leaf;
    X509_free(leaf->certificate);
    free(leaf);
    return NULL;
}

static X509 *leaf_for(const char *host, time_t now)
{
    struct map_node *node = map_find(&authority.leaves, host, strlen(host));
    struct leaf *leaf = node ? CONTAINER_OF(node, struct leaf, node) : NULL;
    /* The clock may be set either way. */
    if (leaf && llabs(now - leaf->signed_at) >= RENEWAL_SECONDS) {
        drop_leaf(leaf);
        leaf = NULL;
    }
    if (!leaf && !(leaf = add_leaf(host, now)))
        return NULL;
    list_remove(&leaf->link);
    list_append(&leaves_by_use, &leaf->link);
    return leaf->certificate;
}

int certificates_present(SSL *ssl, const char *host)
{
    int error = open_authority();
    if (error)
        return error;
    time_t now = time(NULL);
    if (ca_has_expired(&authority.issuer, now)) {
        if (!authority.expiry_reported)
            log_msg("the CA has expired, so no inspected host can be reached until a restart");
        authority.expiry_reported = true;
        return -EKEYEXPIRED;
    }
    X509 *leaf = leaf_for(host, now);
    if (leaf && SSL_use_cert_and_key(ssl, leaf, authority.leaf_key, authority.issuer.chain, 1))
        return 0;
    ERR_clear_error();
    return -ENOMEM;
}

/* A machine that is its own sandbox may trust postern's CA, which vouches for no origin. */
X509_STORE *certificates_roots(void)
{
    if (roots.store || open_authority() == -ENOMEM)
        return roots.store;
    X509_STORE *store = X509_STORE_new();
    if (store && roots_add_to_store(store, &roots.pem, authority.issuer.key) >= 0) {
        roots.store = store;
        buf_free(&roots.pem);
    } else {
        X509_STORE_free(store);
    }
    return roots.store;
}

void certificates_close(void)
{
    close_authority();
    close_roots();
}
