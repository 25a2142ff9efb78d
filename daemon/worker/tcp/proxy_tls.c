#include "worker/tcp/proxy_tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

struct proxy_tls {
    struct watch_layer layer;
    SSL *ssl;
    bool ended;     /* reading has, perhaps behind bytes that were returned first */
    int read_error; /* with `ended` */
};

static X509_STORE *(*trusted_roots)(void);
static SSL_CTX *context; /* made at first use */

void proxy_tls_open(X509_STORE *(*roots)(void))
{
    trusted_roots = roots;
}

void proxy_tls_close(void)
{
    SSL_CTX_free(context);
    context = NULL;
}

static struct proxy_tls *tls_of(const struct watch *watch)
{
    return CONTAINER_OF(watch->layer, struct proxy_tls, layer);
}

/* For a call that moved nothing: -EAGAIN, zero at the stream's end, or an error. */
static int result_of(struct watch *watch, int returned)
{
    int code = SSL_get_error(tls_of(watch)->ssl, returned);
    ERR_clear_error();
    switch (code) {
    case SSL_ERROR_WANT_READ:
        watch->readable = false;
        return -EAGAIN;
    case SSL_ERROR_WANT_WRITE:
        watch->writable = false;
        return -EAGAIN;
    case SSL_ERROR_ZERO_RETURN:
        return watch->broken ? -ECONNRESET : 0;
    default:
        return code == SSL_ERROR_SYSCALL ? -ECONNRESET : -EPROTO;
    }
}

static ssize_t on_read(struct watch *watch, uint8_t *data, size_t capacity, bool peek)
{
    struct proxy_tls *tls = tls_of(watch);
    size_t total = 0, size;
    while (!tls->ended && total < capacity && !(peek && total > 0)) {
        if ((peek ? SSL_peek_ex : SSL_read_ex)(tls->ssl, data + total, capacity - total, &size)) {
            total += size;
            continue;
        }
        int result = result_of(watch, 0);
        if (result == -EAGAIN)
            return total > 0 ? (ssize_t)total : -EAGAIN;
        tls->ended = true;
        tls->read_error = result;
    }
    return total > 0 ? (ssize_t)total : tls->read_error;
}

/* A record counts as taken only once the kernel has all of it, so no byte waits here unseen. */
static ssize_t on_write(struct watch *watch, const uint8_t *data, size_t size)
{
    size_t total = 0, written;
    while (total < size) {
        if (!SSL_write_ex(tls_of(watch)->ssl, data + total, size - total, &written))
            break;
        total += written;
    }
    if (total == size || result_of(watch, 0) == -EAGAIN)
        return (ssize_t)total;
    watch->broken = watch->readable = true;
    return -EPIPE;
}

static void on_free(struct watch_layer *layer)
{
    struct proxy_tls *tls = CONTAINER_OF(layer, struct proxy_tls, layer);
    SSL_free(tls->ssl);
    free(tls);
}

static bool prepare(void)
{
    if (context)
        return true;
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) ||
        !(context = SSL_CTX_new(TLS_client_method())) ||
        !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) {
        proxy_tls_close();
        return false;
    }
    /* A tunnel ends with a FIN or a reset, as one through an http proxy does. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return true;
}

static bool demand_identity(SSL *ssl, const struct authority *proxy)
{
    X509_STORE *roots = trusted_roots();
    if (!roots || !SSL_set1_verify_cert_store(ssl, roots))
        return false;
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (proxy->name[0])
        return SSL_set1_host(ssl, proxy->name) && SSL_set_tlsext_host_name(ssl, proxy->name);
    return X509_VERIFY_PARAM_set1_ip(SSL_get0_param(ssl), proxy->address.bytes,
                                     addr_size(&proxy->address));
}

int proxy_tls_start(struct watch *watch, const struct authority *proxy)
{
    struct proxy_tls *tls = prepare() ? calloc(1, sizeof *tls) : NULL;
    if (!tls)
        return -ENOMEM;
    tls->layer = (struct watch_layer){on_read, on_write, on_free};
    watch->layer = &tls->layer;
    tls->ssl = SSL_new(context);
    bool ready = tls->ssl && SSL_set_fd(tls->ssl, watch->fd) && demand_identity(tls->ssl, proxy);
    ERR_clear_error();
    return ready ? 0 : -ENOMEM;
}

int proxy_tls_handshake(struct watch *watch, const char **fault)
{
    SSL *ssl = tls_of(watch)->ssl;
    int returned = SSL_is_init_finished(ssl) ? 1 : SSL_connect(ssl);
    if (returned == 1)
        return 0;
    if (result_of(watch, returned) == -EAGAIN)
        return -EAGAIN;
    *fault = SSL_get_verify_result(ssl) == X509_V_OK
                 ? "TLS with the proxy failed; check the scheme and port of its URL"
                 : "the proxy's certificate is not trusted, or not for its name; see SSL_CERT_FILE";
    return -EPROTO;
}
