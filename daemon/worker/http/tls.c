#include "worker/http/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "wire/addr.h"
#include "wire/name.h"
#include "worker/http/certificates.h"

/* ALPN's form: each name after its length. */
#define ALPN_HTTP1 "\10http/1.1"
#define ALPN_HTTP2 "\2h2"

/* As browsers order them. Processors have instructions for SHA-256, and few for SHA-384. */
#define SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

enum {
    READ_MIN = 512
};

/* Made at first use, so that a worker that inspects nothing pays nothing. */
static SSL_CTX *context;
static BIO_METHOD *buffers;

static int on_bio_read(BIO *bio, char *data, size_t capacity, size_t *size)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *size = tls->arrived_size < capacity ? tls->arrived_size : capacity;
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(data, tls->arrived, *size);
    tls->arrived += *size;
    tls->arrived_size -= *size;
    return 1;
}

static int on_bio_write(BIO *bio, const char *data, size_t size, size_t *written)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    buf_append(&tls->sealed, data, size);
    *written = size;
    return !tls->sealed.failed;
}

static long on_bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* A client that wants another protocol is refused: its bytes could not be judged. */
static int on_alpn(SSL *ssl, const uint8_t **chosen, uint8_t *chosen_size, const uint8_t *offered,
                   unsigned offered_size, void *unused)
{
    (void)ssl, (void)unused;
    static const uint8_t spoken[] = ALPN_HTTP2 ALPN_HTTP1 "\10http/1.0";
    return SSL_select_next_proto((uint8_t **)chosen, chosen_size, spoken, sizeof spoken - 1,
                                 offered, offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/*
 * Only a session in which the origin showed its certificate is kept, so resumption cannot go on for
 * ever. OpenSSL spoils a session when it is used or cut, so each use gets a copy.
 */
static int on_new_session(SSL *ssl, SSL_SESSION *session)
{
    struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    if (!SSL_is_server(ssl) && !SSL_session_reused(ssl) && !tls->certificate_asked && !tls->ticket)
        tls->ticket = SSL_SESSION_dup(session);
    return 0;
}

static bool prepare(void)
{
    if (context)
        return true;
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) ||
        !(buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "postern")) ||
        !BIO_meth_set_read_ex(buffers, on_bio_read) ||
        !BIO_meth_set_write_ex(buffers, on_bio_write) ||
        !BIO_meth_set_ctrl(buffers, on_bio_control) || !(context = SSL_CTX_new(TLS_method())) ||
        !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, SUITES) || !SSL_CTX_set_num_tickets(context, 1)) {
        tls_close();
        return false;
    }
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, on_new_session);
    SSL_CTX_set_alpn_select_cb(context, on_alpn, NULL);
    return true;
}

void tls_close(void)
{
    SSL_CTX_free(context);
    BIO_meth_free(buffers);
    context = NULL;
    buffers = NULL;
}

static struct tls *tls_new(void)
{
    struct tls *tls = prepare() ? calloc(1, sizeof *tls) : NULL;
    BIO *bio = tls && (tls->ssl = SSL_new(context)) ? BIO_new(buffers) : NULL;
    if (!bio) {
        tls_free(tls);
        return NULL;
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

static int finish_setup(struct tls **tls, int error)
{
    ERR_clear_error();
    if (error < 0) {
        tls_free(*tls);
        *tls = NULL;
    }
    return error;
}

int tls_accept(struct tls **tls, const char *host, uint32_t sandbox_id)
{
    char scope[NAME_SIZE + 16];
    uint8_t digest[SHA256_DIGEST_LENGTH];
    int size = snprintf(scope, sizeof scope, "%u %s", sandbox_id, host);
    if (!(*tls = tls_new()) || !SHA256((const uint8_t *)scope, (size_t)size, digest) ||
        !SSL_set_session_id_context((*tls)->ssl, digest, sizeof digest))
        return finish_setup(tls, -ENOMEM);
    SSL_set_accept_state((*tls)->ssl);
    return finish_setup(tls, certificates_present((*tls)->ssl, host));
}

int tls_accept_as(struct tls **tls, SSL_CTX *identity)
{
    if (!(*tls = tls_new()))
        return finish_setup(tls, -ENOMEM);
    SSL_set_accept_state((*tls)->ssl);
    return finish_setup(tls, SSL_set_SSL_CTX((*tls)->ssl, identity) ? 0 : -ENOMEM);
}

static bool demand_name(SSL *ssl, const char *host)
{
    X509_STORE *roots = certificates_roots();
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
    SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    /* As for curl, a trusted certificate need not be self-signed. */
    X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);
    /* An empty name would turn the check off. */
    if (!roots || !host[0] || !SSL_set1_verify_cert_store(ssl, roots))
        return false;
    struct addr address;
    if (addr_parse(&address, host) == 0)
        return X509_VERIFY_PARAM_set1_ip(checks, address.bytes, addr_size(&address));
    return X509_VERIFY_PARAM_set1_host(checks, host, 0) && SSL_set_tlsext_host_name(ssl, host);
}

/* The handshake goes on without one, which is enough for an origin that only invites it. */
static int on_certificate_request(SSL *ssl, void *tls)
{
    (void)ssl;
    ((struct tls *)tls)->certificate_asked = true;
    return 1;
}

static enum wire_status status_after(struct tls *tls, int result)
{
    /* When OpenSSL cannot allocate its read buffer, it still shows what the last call wanted. */
    if (SSL_want_read(tls->ssl) && tls->arrived_size == 0)
        return WIRE_MORE;
    if (SSL_get_error(tls->ssl, result) == SSL_ERROR_ZERO_RETURN)
        return WIRE_DONE;
    long verified = SSL_get_verify_result(tls->ssl);
    const char *cause = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    tls->untrusted = verified != X509_V_OK;
    tls->fault = tls->untrusted ? X509_verify_cert_error_string(verified)
                 : cause        ? cause
                                : "TLS failed";
    return WIRE_INVALID;
}

int tls_connect(struct tls **tls, const char *host, enum tls_offer offer, const SSL_SESSION *ticket)
{
    static const char *const offers[] = {
        [TLS_HTTP1_ONLY] = ALPN_HTTP1,
        [TLS_HTTP1_FIRST] = ALPN_HTTP1 ALPN_HTTP2,
        [TLS_HTTP2_FIRST] = ALPN_HTTP2 ALPN_HTTP1,
    };
    if (!(*tls = tls_new()))
        return finish_setup(tls, -ENOMEM);
    SSL *ssl = (*tls)->ssl;
    SSL_set_connect_state(ssl);
    SSL_set_cert_cb(ssl, on_certificate_request, *tls);
    SSL_SESSION *copy = ticket ? SSL_SESSION_dup(ticket) : NULL;
    SSL_set_session(ssl, copy);
    SSL_SESSION_free(copy);
    /* The last step seals the ClientHello. */
    bool ready = demand_name(ssl, host) &&
                 SSL_set_alpn_protos(ssl, (const uint8_t *)offers[offer],
                                     (unsigned)strlen(offers[offer])) == 0 &&
                 status_after(*tls, SSL_do_handshake(ssl)) == WIRE_MORE;
    return finish_setup(tls, ready ? 0 : -ENOMEM);
}

static enum wire_status read_records(struct tls *tls, struct buf *plain)
{
    for (size_t left; (left = tls->arrived_size + (size_t)SSL_pending(tls->ssl)) > 0;) {
        size_t size = left < READ_MIN ? READ_MIN : left;
        uint8_t *room = buf_reserve(plain, size);
        if (!room) {
            tls->fault = strerror(ENOMEM);
            return WIRE_INVALID;
        }
        if (!SSL_read_ex(tls->ssl, room, size, &size))
            return status_after(tls, 0);
        buf_commit(plain, size);
        tls->heard = true;
    }
    return WIRE_MORE;
}

enum wire_status tls_open(struct tls *tls, const uint8_t *data, size_t size, struct buf *plain)
{
    tls->arrived = data;
    tls->arrived_size = size;
    int result = tls->established ? 1 : SSL_do_handshake(tls->ssl);
    tls->established = result == 1;
    enum wire_status status =
        tls->established ? read_records(tls, plain) : status_after(tls, result);
    tls->arrived_size = 0;
    return status;
}

int tls_seal(struct tls *tls, struct buf *plain)
{
    if (plain->failed)
        return -ENOMEM;
    size_t size = buf_size(plain);
    if (size == 0)
        return 0;
    if (!tls->established || tls->fault || !SSL_write_ex(tls->ssl, buf_data(plain), size, &size)) {
        ERR_clear_error();
        return -EPROTO;
    }
    buf_consume(plain, size);
    return 0;
}

void tls_end(struct tls *tls)
{
    if (tls->established && !tls->fault && SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
}

bool tls_chose_http2(const struct tls *tls)
{
    const uint8_t *name;
    unsigned size;
    SSL_get0_alpn_selected(tls->ssl, &name, &size);
    return size == 2 && memcmp(name, "h2", size) == 0;
}

/* OpenSSL keeps a buffer for a part of a record, and several during a handshake. */
size_t tls_memory(const struct tls *tls)
{
    size_t own = !tls->established ? 64 * KIB : SSL_has_pending(tls->ssl) ? 36 * KIB : 20 * KIB;
    return own + tls->sealed.capacity;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    SSL_SESSION_free(tls->ticket);
    buf_free(&tls->sealed);
    free(tls);
}
