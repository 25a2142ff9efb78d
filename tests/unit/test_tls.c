#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ssl.h>
#include <stdlib.h>

#include "worker/http/tls.h"

static bool out_of_memory;

static void *allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return out_of_memory ? NULL : malloc(size);
}

static SSL_CTX *new_identity(void)
{
    SSL_CTX *identity = SSL_CTX_new(TLS_method());
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    assert_true(X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()));
    assert_true(SSL_CTX_use_cert_and_key(identity, certificate, key, NULL, 1));
    X509_free(certificate);
    EVP_PKEY_free(key);
    return identity;
}

/* Gives the server what the client has written, and the client the answer. */
static enum wire_status deliver(SSL *client, struct tls *server, struct buf *plain)
{
    uint8_t data[4096];
    size_t size = 0;
    assert_true(BIO_read_ex(SSL_get_wbio(client), data, sizeof data, &size));
    enum wire_status status = tls_open(server, data, size, plain);
    BIO_write(SSL_get_rbio(client), buf_data(&server->sealed), (int)buf_size(&server->sealed));
    buf_free(&server->sealed);
    return status;
}

static void a_record_that_finds_no_memory_is_a_fault(void **state)
{
    (void)state;
    SSL_CTX *identity = new_identity();
    struct tls *server;
    struct buf plain = {0};
    assert_int_equal(tls_accept_as(&server, identity), 0);
    SSL *client = SSL_new(identity);
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    for (int flight = 0; flight < 2; flight++) {
        SSL_connect(client);
        assert_int_equal(deliver(client, server, &plain), WIRE_MORE);
    }
    SSL_write(client, "a", 1);
    assert_int_equal(deliver(client, server, &plain), WIRE_MORE);
    assert_string_equal(buf_text(&plain), "a");

    /* A record without data, as a session ticket also is, leaves OpenSSL wanting to read. */
    assert_true(SSL_key_update(client, SSL_KEY_UPDATE_NOT_REQUESTED) && SSL_do_handshake(client));
    assert_int_equal(deliver(client, server, &plain), WIRE_MORE);

    SSL_write(client, "b", 1);
    out_of_memory = true;
    enum wire_status status = deliver(client, server, &plain);
    out_of_memory = false;
    assert_int_equal(status, WIRE_INVALID);
    assert_non_null(server->fault);

    buf_free(&plain);
    SSL_free(client);
    tls_free(server);
    SSL_CTX_free(identity);
    tls_close();
}

int main(void)
{
    if (!CRYPTO_set_mem_functions(allocate, NULL, NULL))
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_that_finds_no_memory_is_a_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
