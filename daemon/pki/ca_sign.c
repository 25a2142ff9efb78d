#include "pki/ca_sign.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "wire/addr.h"
#include "wire/name.h"

enum {
    CA_DAYS = 3650,
    LEAF_DAYS = 7,
    BACKDATED_DAYS = 1, /* a guest's clock may be behind */
    SERIAL_BITS = 127,
    MIN_SECURITY_BITS = 112, /* RSA with 2048 bits */
};

static bool set_random_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    bool done = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return done;
}

static bool add_to_subject(X509 *certificate, int nid, const char *text)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_ASC,
                                      (const unsigned char *)text, -1, -1, 0);
}

/* A name too long to be a common name is left out; clients look at the alternative name. */
static bool describe(X509 *certificate, const char *name, EVP_PKEY *key, time_t now, int days)
{
    return X509_set_version(certificate, X509_VERSION_3) && set_random_serial(certificate) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, &now) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, &now) &&
           add_to_subject(certificate, NID_organizationName, "postern") &&
           (strlen(name) > ub_common_name || add_to_subject(certificate, NID_commonName, name)) &&
           X509_set_pubkey(certificate, key);
}

/* `value` is written as in x509v3_config(5). */
static bool extend(X509 *certificate, X509 *signer, int nid, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, signer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool done = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return done;
}

/* With no digest named, OpenSSL takes the one that suits the key. */
static bool sign(X509 *certificate, X509 *signer, EVP_PKEY *key)
{
    return X509_set_issuer_name(certificate, X509_get_subject_name(signer)) &&
           extend(certificate, signer, NID_subject_key_identifier, "hash") &&
           X509_sign(certificate, key, NULL) > 0;
}

int ca_generate(struct ca *issuer, time_t now)
{
    uint8_t random[8];
    char digits[2 * sizeof random + 1], name[ub_common_name];
    *issuer = (struct ca){0};
    if (RAND_bytes(random, sizeof random) != 1)
        return -EIO;
    text_hex(digits, random, sizeof random);
    (void)snprintf(name, sizeof name, "postern inspection CA %s", digits);

    X509 *ca = X509_new();
    *issuer = (struct ca){EVP_EC_gen("P-256"), ca, sk_X509_new_null()};
    if (ca && issuer->key && issuer->chain && describe(ca, name, issuer->key, now, CA_DAYS) &&
        extend(ca, ca, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        extend(ca, ca, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        sign(ca, ca, issuer->key) && sk_X509_push(issuer->chain, ca) > 0)
        return 0;
    X509_free(ca);
    ca_free(issuer);
    return -ENOMEM;
}

X509 *ca_sign(const struct ca *issuer, const char *host, EVP_PKEY *key, time_t now)
{
    /* A canonical name has no comma, so this cannot become a list. */
    char alternative[sizeof "DNS:" + NAME_SIZE];
    struct addr address;
    (void)snprintf(alternative, sizeof alternative, "%s:%s",
                   addr_parse(&address, host) == 0 ? "IP" : "DNS", host);
    X509 *ca = issuer->certificate, *leaf = X509_new();
    const ASN1_TIME *last = X509_get0_notAfter(ca);
    if (leaf && describe(leaf, host, key, now, LEAF_DAYS) &&
        (ASN1_TIME_compare(X509_get0_notAfter(leaf), last) <= 0 ||
         X509_set1_notAfter(leaf, last)) &&
        extend(leaf, ca, NID_basic_constraints, "critical,CA:FALSE") &&
        extend(leaf, ca, NID_key_usage, "critical,digitalSignature") &&
        extend(leaf, ca, NID_ext_key_usage, "serverAuth") &&
        extend(leaf, ca, NID_subject_alt_name, alternative) &&
        extend(leaf, ca, NID_authority_key_identifier, "keyid,issuer") &&
        sign(leaf, ca, issuer->key))
        return leaf;
    X509_free(leaf);
    return NULL;
}

/* Without this, OpenSSL would ask at the terminal. */
// NOLINTNEXTLINE(readability-non-const-parameter): the type is OpenSSL's.
static int on_passphrase(char *passphrase, int size, int writing, void *asked)
{
    (void)passphrase, (void)size, (void)writing;
    *(bool *)asked = true;
    return -1;
}

static const char *parse_key(struct ca *issuer, const struct buf *pem)
{
    bool encrypted = false;
    BIO *text = BIO_new_mem_buf(buf_data(pem), (int)buf_size(pem));
    issuer->key = text ? PEM_read_bio_PrivateKey(text, NULL, on_passphrase, &encrypted) : NULL;
    BIO_free(text);
    if (!issuer->key)
        return encrypted ? "the key is encrypted; decrypt it with `openssl pkey`"
                         : "there is no private key in PEM form";
    if (EVP_PKEY_get_security_bits(issuer->key) < MIN_SECURITY_BITS)
        return "the key is too short for clients to accept";
    return NULL;
}

/* The key's certificate goes first, wherever the file has it. */
static const char *parse_chain(struct ca *issuer, const struct buf *pem)
{
    bool encrypted = false;
    BIO *text = BIO_new_mem_buf(buf_data(pem), (int)buf_size(pem));
    issuer->chain = sk_X509_new_null();
    for (X509 *next; text && (next = PEM_read_bio_X509(text, NULL, on_passphrase, &encrypted));) {
        bool own = !issuer->certificate && X509_check_private_key(next, issuer->key) == 1;
        if (sk_X509_insert(issuer->chain, next, own ? 0 : -1) <= 0)
            X509_free(next);
        else if (own)
            issuer->certificate = next;
    }
    BIO_free(text);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return "a certificate is damaged";
    if (sk_X509_num(issuer->chain) <= 0)
        return "there is no certificate in PEM form";
    if (!issuer->certificate)
        return "the key does not match the certificate";
    if (X509_check_ca(issuer->certificate) != 1)
        return "the certificate is not a CA's: it needs CA:TRUE and keyCertSign";
    return NULL;
}

const char *ca_parse(struct ca *issuer, const struct buf *key, const struct buf *certificates)
{
    *issuer = (struct ca){0};
    const char *fault = parse_key(issuer, key);
    if (!fault)
        fault = parse_chain(issuer, certificates);
    if (fault)
        ca_free(issuer);
    ERR_clear_error();
    return fault;
}

/* Takes `text`. */
static void append_written(struct buf *out, BIO *text, bool written)
{
    char *data = NULL;
    long size = written ? BIO_get_mem_data(text, &data) : 0;
    buf_append(out, data, (size_t)size);
    out->failed |= !written;
    BIO_free(text);
}

void ca_write_key(const struct ca *issuer, struct buf *out)
{
    BIO *text = BIO_new(BIO_s_secmem());
    out->secret = true;
    append_written(out, text,
                   text && PEM_write_bio_PrivateKey(text, issuer->key, NULL, NULL, 0, NULL, NULL));
}

void ca_write_chain(const struct ca *issuer, struct buf *out)
{
    for (int i = 0; i < sk_X509_num(issuer->chain); i++) {
        BIO *text = BIO_new(BIO_s_mem());
        append_written(out, text,
                       text && PEM_write_bio_X509(text, sk_X509_value(issuer->chain, i)));
    }
}

bool ca_has_begun(const struct ca *issuer, time_t now)
{
    return X509_cmp_time(X509_get0_notBefore(issuer->certificate), &now) < 0;
}

bool ca_has_expired(const struct ca *issuer, time_t now)
{
    return X509_cmp_time(X509_get0_notAfter(issuer->certificate), &now) <= 0;
}

void ca_free(struct ca *issuer)
{
    EVP_PKEY_free(issuer->key);
    sk_X509_pop_free(issuer->chain, X509_free);
    *issuer = (struct ca){0};
}
