#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/macros.h"
#include "wire/proxy.h"

#define BYTES(text) (const uint8_t *)(text), strlen(text)

static void urls_are_read_as_people_write_them(void **state)
{
    (void)state;
    const struct {
        const char *url, *at, *login;
        bool tls;
    } cases[] = {
        {"proxy.example.com:3128", "proxy.example.com:3128", "", false},
        {"HTTP://Proxy.Example.com/", "proxy.example.com:80", "", false},
        {"https://[2001:db8::1]", "[2001:db8::1]:443", "", true},
        {"http://a%5Cb:p@s/s%zz@192.0.2.1:8080", "192.0.2.1:8080", "a\\b:p@s/s%zz", false},
        {"http://token@proxy", "proxy:80", "token:", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct proxy_server server = {0};
        struct buf login = {0};
        char text[AUTHORITY_TEXT_SIZE];
        assert_null(proxy_parse_url(&server, &login, cases[i].url));
        assert_string_equal(authority_format(&server.at, text), cases[i].at);
        assert_string_equal(buf_text(&login), cases[i].login);
        assert_int_equal(server.tls, cases[i].tls);
        buf_free(&login);
    }
    const char *bad[] = {"http://", "socks5://a", "a:0", "a:65536", "a:1/proxy.pac", "a b"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_non_null(proxy_parse_url(&(struct proxy_server){0}, &(struct buf){0}, bad[i]));
}

static void exceptions_cover_whole_labels_ranges_and_ports(void **state)
{
    (void)state;
    const struct {
        const char *entry, *covered, *other;
    } cases[] = {
        {"example.com", "a.example.com", "notexample.com"},
        {".example.com", "example.com", "192.0.2.1"},
        {"*.example.com:8443", "a.example.com:8443", "a.example.com"},
        {"*:22", "192.0.2.1:22", "192.0.2.1"},
        {"10.1.2.3/8", "10.9.9.9", "example.com"},
        {"fd00::/8", "[fd99::5]:1", "[2001:db8::1]:1"},
        {"::1", "[::1]:1", "127.0.0.1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct proxy_exception exception;
        struct authority covered, other;
        assert_int_equal(proxy_parse_exception(&exception, cases[i].entry, strlen(cases[i].entry)),
                         0);
        assert_int_equal(authority_parse(&covered, cases[i].covered, strlen(cases[i].covered), 443),
                         0);
        assert_int_equal(authority_parse(&other, cases[i].other, strlen(cases[i].other), 443), 0);
        assert_true(proxy_exception_covers(&exception, &covered));
        assert_false(proxy_exception_covers(&exception, &other));
    }
    const char *bad[] = {"<local>", "10.0.0.0/33", "10.0.0.0/", "/8", "*:", ".", "*."};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_true(proxy_parse_exception(&(struct proxy_exception){0}, bad[i], strlen(bad[i])) <
                    0);
}

static void a_reply_ends_at_its_empty_line(void **state)
{
    (void)state;
    const struct {
        const char *head;
        unsigned status;
    } cases[] = {
        {"HTTP/1.1 200 Connection established\r\n\r\n", 200},
        {"HTTP/1.0 200\n\n", 200},
        {"HTTP/1.1 407 No\r\nProxy-Authenticate: Basic\r\n\r\n", 407},
        {"HTTP/1.1 2000 OK\r\n\r\n", 0},
        {"HTTP/1.1 20 OK\r\n\r\n", 0},
        {"SSH-2.0-x 200 \r\n\r\n", 0},
        {"\n\n", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf reply = {0};
        size_t size = strlen(cases[i].head);
        buf_printf(&reply, "%s220 the origin's\r\n\r\n", cases[i].head);
        for (size_t given = 0; given <= buf_size(&reply); given++)
            assert_int_equal(proxy_head_size(buf_data(&reply), given), given < size ? 0 : size);
        assert_int_equal(proxy_read_status(buf_data(&reply), size), cases[i].status);
        buf_free(&reply);
    }
}

static void only_a_request_for_a_proxy_has_a_target(void **state)
{
    (void)state;
    const char *connect = "CONNECT Example.com:443 HTTP/1.1\r\n\r\n";
    struct authority target;
    char text[AUTHORITY_TEXT_SIZE];
    size_t size;
    for (size_t given = 0; given < strlen(connect); given++)
        assert_int_equal(proxy_read_request(&target, &size, (const uint8_t *)connect, given),
                         WIRE_MORE);
    assert_int_equal(proxy_read_request(&target, &size, BYTES(connect)), WIRE_DONE);
    assert_string_equal(authority_format(&target, text), "example.com:443");
    assert_int_equal(size, strlen(connect));

    assert_int_equal(proxy_read_request(&target, &size, BYTES("GET http://[::1]?a")), WIRE_DONE);
    assert_string_equal(authority_format(&target, text), "[::1]:80");
    assert_int_equal(size, 0);

    const char *others[] = {"GET / HTTP/1.1\r\n", "\x16\x03", "GET http://a@example.com/",
                            "GET ftp://example.com/", "CONNECT example.com HTTP/1.1\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_int_equal(proxy_read_request(&target, &size, BYTES(others[i])), WIRE_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(urls_are_read_as_people_write_them),
        cmocka_unit_test(exceptions_cover_whole_labels_ranges_and_ports),
        cmocka_unit_test(a_reply_ends_at_its_empty_line),
        cmocka_unit_test(only_a_request_for_a_proxy_has_a_target),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
