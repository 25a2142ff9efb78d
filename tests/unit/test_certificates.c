/* What depends on the clock, which this program supplies in place of the C library's. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "pki/ca_sign.h"
#include "worker/http/certificates.h"

static const time_t DAY = 86400, START = 1800000000;
static time_t clock_now;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
time_t time(time_t *out)
{
    if (out)
        *out = clock_now;
    return clock_now;
}

static void set_authority(void)
{
    struct ca issuer;
    struct buf pem = {0};
    assert_int_equal(ca_generate(&issuer, START), 0);
    ca_write_key(&issuer, &pem);
    ca_write_chain(&issuer, &pem);
    assert_int_equal(certificates_set_authority(&pem), 0);
    ca_free(&issuer);
    buf_free(&pem);
}

/* The seconds that are left to the leaf that is presented `at` that time, or a negative errno. */
static time_t life_left(const char *host, time_t at)
{
    clock_now = at;
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    SSL *ssl = SSL_new(context);
    time_t left = certificates_present(ssl, host);
    if (left == 0) {
        struct tm end;
        assert_true(ASN1_TIME_to_tm(X509_get0_notAfter(SSL_get_certificate(ssl)), &end));
        left = timegm(&end) - at;
    }
    SSL_free(ssl);
    SSL_CTX_free(context);
    return left;
}

static void a_leaf_is_renewed_after_a_day_and_when_the_clock_goes_back(void **state)
{
    (void)state;
    set_authority();
    assert_int_equal(life_left("example.com", START), 7 * DAY);
    assert_int_equal(life_left("example.com", START + DAY - 1), 6 * DAY + 1);
    assert_int_equal(life_left("example.com", START + DAY), 7 * DAY);
    assert_int_equal(life_left("example.com", START), 7 * DAY);
    certificates_close();
}

static void nothing_is_signed_without_a_ca_or_past_its_end(void **state)
{
    (void)state;
    assert_int_equal(life_left("example.com", START), -ENOKEY);
    set_authority();
    assert_int_equal(life_left("example.com", START + 3650 * DAY - 60), 60);
    assert_int_equal(life_left("example.com", START + 3650 * DAY), -EKEYEXPIRED);
    certificates_close();
}

static void the_least_recently_used_leaf_makes_room(void **state)
{
    (void)state;
    set_authority();
    life_left("busy.example.com", START);
    life_left("idle.example.com", START);
    life_left("busy.example.com", START);
    for (int i = 0; i < 511; i++) {
        char host[32];
        (void)snprintf(host, sizeof host, "%d.example.com", i);
        life_left(host, START);
    }
    assert_int_equal(life_left("busy.example.com", START + 1), 7 * DAY - 1);
    assert_int_equal(life_left("idle.example.com", START + 1), 7 * DAY);
    certificates_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leaf_is_renewed_after_a_day_and_when_the_clock_goes_back),
        cmocka_unit_test(nothing_is_signed_without_a_ca_or_past_its_end),
        cmocka_unit_test(the_least_recently_used_leaf_makes_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
