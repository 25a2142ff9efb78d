/*
 * JKS is big-endian: magic, version and count; then for each certificate a tag, an alias, a time,
 * a type and the DER; then a SHA-1 of the password in UTF-16, a fixed phrase, and all of the above.
 */
#include "pki/bundle.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <stdio.h>
#include <string.h>

#include "pki/roots.h"
#include "wire/reader.h"

#define JKS_MAGIC 0xfeedfeedU
#define JKS_PHRASE "Mighty Aphrodite"

enum {
    JKS_VERSION = 2,
    JKS_TRUSTED_CERTIFICATE = 2,
    JKS_TIME_BYTES = 8,
    PEM_LINE_BYTES = 48, /* 64 characters */
};

static void append_u32(struct buf *out, uint32_t value)
{
    buf_append(out, &(uint32_t){htonl(value)}, sizeof(uint32_t));
}

static void append_java_text(struct buf *out, const char *text)
{
    buf_append(out, &(uint16_t){htons((uint16_t)strlen(text))}, sizeof(uint16_t));
    buf_append_text(out, text);
}

static void append_base64(struct buf *out, const uint8_t *data, size_t size)
{
    uint8_t *room = buf_reserve(out, size / 3 * 4 + 5);
    if (room)
        buf_commit(out, (size_t)EVP_EncodeBlock(room, data, (int)size));
}

static bool next_der(struct reader *entries, struct reader *der)
{
    *der = reader_vector(entries, sizeof(uint32_t));
    return !entries->failed;
}

static struct reader reader_of(const struct buf *buf)
{
    return reader_make(buf_data(buf), buf_size(buf));
}

/* One bad entry would make a client refuse the whole file. Parsing is slow, so it comes last. */
static void add_der(struct bundle *bundle, const uint8_t *data, size_t size)
{
    struct reader entries = reader_of(&bundle->entries);
    for (struct reader der; next_der(&entries, &der);)
        if (der.size == size && memcmp(der.data, data, size) == 0)
            return;
    const uint8_t *end = data;
    X509 *certificate = d2i_X509(NULL, &end, (long)size);
    if (certificate && end == data + size) {
        append_u32(&bundle->entries, (uint32_t)size);
        buf_append(&bundle->entries, data, size);
    }
    X509_free(certificate);
}

/* The other forms cannot say what a root is trusted for. */
static int add_root(void *bundle, const struct root *root)
{
    if (!root->has_settings)
        add_der(bundle, root->der, (size_t)root->size);
    return 0;
}

void bundle_add_pem(struct bundle *bundle, const struct buf *pem)
{
    if (roots_each(pem, add_root, bundle))
        bundle->entries.failed = true;
}

static bool add_jks(struct bundle *bundle, struct reader *store)
{
    if (reader_uint(store, 4) != JKS_VERSION)
        return false;
    for (uint32_t count = reader_uint(store, 4); count > 0; count--) {
        if (reader_uint(store, 4) != JKS_TRUSTED_CERTIFICATE)
            return false;
        reader_vector(store, 2); /* the alias */
        reader_take(store, JKS_TIME_BYTES);
        reader_vector(store, 2); /* the type */
        struct reader der = reader_vector(store, 4);
        add_der(bundle, der.data, der.size);
    }
    return !store->failed;
}

static bool add_pkcs12(struct bundle *bundle, struct reader store, const char *password)
{
    PKCS12 *parsed = d2i_PKCS12(NULL, &store.data, (long)store.size);
    STACK_OF(X509) *certificates = NULL;
    bool readable = parsed && PKCS12_parse(parsed, PKCS12_mac_present(parsed) ? password : NULL,
                                           NULL, NULL, &certificates);
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        uint8_t *der = NULL;
        int size = i2d_X509(sk_X509_value(certificates, i), &der);
        if (size > 0)
            add_der(bundle, der, (size_t)size);
        OPENSSL_free(der);
    }
    sk_X509_pop_free(certificates, X509_free);
    PKCS12_free(parsed);
    return readable;
}

bool bundle_add_java(struct bundle *bundle, const struct buf *store, const char *password)
{
    struct reader reader = reader_of(store);
    bool readable = reader_uint(&reader, 4) == JKS_MAGIC
                        ? add_jks(bundle, &reader)
                        : add_pkcs12(bundle, reader_of(store), password);
    ERR_clear_error();
    return readable;
}

void bundle_print_pem(const struct bundle *bundle, struct buf *out)
{
    struct reader entries = reader_of(&bundle->entries);
    for (struct reader der; next_der(&entries, &der);) {
        buf_append_text(out, "-----BEGIN CERTIFICATE-----\n");
        while (der.size) {
            struct reader line =
                reader_take(&der, der.size < PEM_LINE_BYTES ? der.size : PEM_LINE_BYTES);
            append_base64(out, line.data, line.size);
            buf_append_text(out, "\n");
        }
        buf_append_text(out, "-----END CERTIFICATE-----\n");
    }
    out->failed |= bundle->entries.failed;
}

static void append_jks_digest(struct buf *store)
{
    struct buf input = {0};
    for (const char *at = BUNDLE_JAVA_PASSWORD; *at; at++)
        buf_append(&input, (char[]){0, *at}, 2);
    buf_append_text(&input, JKS_PHRASE);
    buf_append(&input, buf_data(store), buf_size(store));
    uint8_t digest[SHA_DIGEST_LENGTH];
    if (input.failed || !SHA1(buf_data(&input), buf_size(&input), digest))
        store->failed = true;
    else
        buf_append(store, digest, sizeof(digest));
    buf_free(&input);
}

void bundle_print_java(const struct bundle *bundle, struct buf *out)
{
    struct reader entries = reader_of(&bundle->entries), der;
    uint32_t count = 0;
    for (struct reader rest = entries; next_der(&rest, &der);)
        count++;
    append_u32(out, JKS_MAGIC);
    append_u32(out, JKS_VERSION);
    append_u32(out, count);
    for (unsigned i = 0; next_der(&entries, &der); i++) {
        char alias[32];
        (void)snprintf(alias, sizeof(alias), "postern-%u", i);
        append_u32(out, JKS_TRUSTED_CERTIFICATE);
        append_java_text(out, alias);
        buf_append(out, (uint8_t[JKS_TIME_BYTES]){0}, JKS_TIME_BYTES);
        append_java_text(out, "X.509");
        append_u32(out, (uint32_t)der.size);
        buf_append(out, der.data, der.size);
    }
    append_jks_digest(out);
    out->failed |= bundle->entries.failed;
}

void bundle_print_chromium(const struct bundle *bundle, struct buf *out)
{
    struct reader entries = reader_of(&bundle->entries);
    buf_append_text(out, "{\"CACertificates\": [");
    for (struct reader der; next_der(&entries, &der);) {
        buf_append_text(out, "\"");
        append_base64(out, der.data, der.size);
        buf_append_text(out, entries.size ? "\", " : "\"");
    }
    buf_append_text(out, "]}\n");
    out->failed |= bundle->entries.failed;
}
