#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "wire/http1.h"

/* Parses `text` in pieces of `step` bytes and, if it is a whole message, writes it anew. */
static enum wire_status rewrite(llhttp_type_t type, const char *text, size_t size, size_t step,
                                struct buf *out)
{
    struct http_message message = {0};
    struct http1_parser parser;
    http1_parser_start(&parser, type, &message);
    enum wire_status status = WIRE_MORE;
    for (size_t at = 0, used = 0; status == WIRE_MORE && at < size; at += used)
        status = http1_parse(&parser, (const uint8_t *)text + at,
                             step < size - at ? step : size - at, &used);
    if (status == WIRE_MORE && type == HTTP_RESPONSE)
        status = http1_parse_end(&parser);
    if (status == WIRE_DONE) {
        bool chunked = message.head.has_body && !message.head.has_length;
        http1_write_head(out, &message.head, chunked, false);
        http1_write_body(out, buf_data(&message.body), buf_size(&message.body), chunked);
        if (chunked)
            http1_write_last_chunk(out, &message.trailers);
    }
    http_message_free(&message);
    return status;
}

/* `expected` is NULL for a message that must be refused. */
static void assert_rewritten(llhttp_type_t type, const char *text, const char *expected)
{
    for (size_t step = 1; step <= strlen(text); step++) {
        struct buf out = {0};
        if (rewrite(type, text, strlen(text), step, &out) != (expected ? WIRE_DONE : WIRE_INVALID))
            fail_msg("wrong status in steps of %zu for: %s", step, text);
        assert_string_equal(buf_text(&out), expected ? expected : "");
        buf_free(&out);
    }
}

static void a_request_is_rebuilt_the_same_at_every_split(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"GET /a%2fb?q=1 HTTP/1.1\r\nX-A:  b \r\nEmpty:\r\nhost: Example.com:80\r\n\r\n",
         "GET /a%2fb?q=1 HTTP/1.1\r\nHost: Example.com:80\r\nX-A: b\r\nEmpty: \r\n\r\n"},
        {"GET http://example.com?q HTTP/1.1\r\nHost: example.com\r\n\r\n",
         "GET /?q HTTP/1.1\r\nHost: example.com\r\n\r\n"},
        {"PUT / HTTP/1.1\r\nHost: a\r\nConnection: host, content-length, x-hop\r\nX-Hop: "
         "1\r\nContent-Length: 2\r\n\r\nhi",
         "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"},
        {"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: "
         "Chunked\r\n\r\n1;x=y\r\na\r\n01\r\nb\r\n0\r\nSum: 1\r\nHost: b\r\n\r\n",
         "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nSum: "
         "1\r\n\r\n"},
        {"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
         "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"},
        {"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: "
         "h2c\r\nHTTP2-Settings: AA\r\n\r\n",
         "GET / HTTP/1.1\r\nHost: a\r\n\r\n"},
        {"\r\nget_v2.x  /\xc3\xa0?q=\xc3\xa9 HTTP/1.2\nHost: a\r\nX: 1\r\n\t2\r\n\n",
         "get_v2.x /\xc3\xa0?q=\xc3\xa9 HTTP/1.1\r\nHost: a\r\nX: 1 \t2\r\n\r\n"},
        {"QUERY / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding:\tchunked\t\r\n\r\n"
         "1 ; x = \"\\\"\";y\r\na\r\n0;z\r\n\r\n",
         "QUERY / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"},
        {"POST / HTTP/1.1\r\nHost: a\r\nConnection: x\r\nX: 1\r\nY: 2\r\nConnection: y, upgrade\r\n"
         "Upgrade: tcp\r\nContent-Length: 2\t\r\n\r\nhi",
         "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nConnection: Upgrade\r\n"
         "Upgrade: tcp\r\n\r\nhi"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_rewritten(HTTP_REQUEST, cases[i][0], cases[i][1]);
}

static void an_ambiguous_request_is_refused_at_every_split(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\nHost : b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\n b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a@b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a:80@b\r\n\r\n",
        "GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET ftp://b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a#b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\nX: 1\rHost: b\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: +1\r\n\r\na",
        ("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: "
         "chunked\r\n\r\n0\r\n\r\n"),
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: identity\r\n\r\n",
        "PUT / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\naXX0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;x\na\r\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;\rx\r\na\r\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n10000000000000001\r\na\r\n",
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\na",
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length : 1\r\n\r\na",
        "PUT / HTTP/1.1\r\nHost: a\r\nX: 1\nContent-Length: 1\r\n\r\na",
        "GET / HTTP/1.1\r\n Host: a\r\n\r\n",
        "GET / HTTP/1.1\r\r\nHost: a\r\n\r\n",
        "GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a\xa0 HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET\t/ HTTP/1.1\r\nHost: a\r\n\r\n",
        " / HTTP/1.1\r\nHost: a\r\n\r\n",
        "head / HTTP/1.1\r\nHost: a\r\n\r\n",
        "G(T / HTTP/1.1\r\nHost: a\r\n\r\n",
        "ABCDEFGHIJKLMNOPQRSTUVWX / HTTP/1.1\r\nHost: a\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_rewritten(HTTP_REQUEST, cases[i], NULL);
}

static void a_response_keeps_its_meaning(void **state)
{
    (void)state;
    assert_rewritten(HTTP_RESPONSE, "HTTP/1.0 200 OK\r\n\r\nabc",
                     "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n");
    assert_rewritten(HTTP_RESPONSE, "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n",
                     "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n");
    assert_rewritten(HTTP_RESPONSE, "HTTP/1.1 204\r\n\r\n", "HTTP/1.1 204 \r\n\r\n");
    assert_rewritten(HTTP_RESPONSE, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", NULL);
}

static void a_sloppy_response_is_repaired_unless_its_end_is_unknown(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"HTTP/1.1  200\nA : b\n c\nno colon\nB C: d\nE: \1f\rg\nContent-Length: 2, 2\n"
         "content-length: 2\n\nhi",
         "HTTP/1.1 200 \r\nA: b  c\r\nE: f g\r\nContent-Length: 2\r\n\r\nhi"},
        {"HTTP/1.0 200 OK\nContent-Length: 9\nTransfer-Encoding: identity, chunked\n\n"
         "2 \nhi\n0\nT : v\nContent-Length: 1\n\n",
         "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nT: v\r\n\r\n"},
        {"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi", NULL},
        {"HTTP/1.1 200 OK\r\nContent-Length: -2\r\n\r\nhi", NULL},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", NULL},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nhi\r\n0\r\n\r\n", NULL},
        {"HTTP/1.1 200 OK\r\nA: b\r\n", NULL},
        {"HTTP/1.1 2000 OK\r\n\r\n", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_rewritten(HTTP_RESPONSE, cases[i][0], cases[i][1]);
}

static void a_connection_is_not_reused_after_doubtful_framing(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        bool keeps_alive;
    } cases[] = {
        {"HTTP/1.1 200 OK\nContent-Length: 0\nContent-Length: 0\n\n", true},
        {"HTTP/1.1 200 OK\nContent-Length : 0\n\n", false},
        {"HTTP/1.1 200 OK\nContent-Length: 3\nTransfer-Encoding: chunked\n\n0\n\n", false},
        {"HTTP/1.0 200 OK\nConnection: keep-alive\nTransfer-Encoding: chunked\n\n0\n\n", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_message message = {0};
        struct http1_parser parser;
        size_t used;
        http1_parser_start(&parser, HTTP_RESPONSE, &message);
        assert_int_equal(
            http1_parse(&parser, (const uint8_t *)cases[i].text, strlen(cases[i].text), &used),
            WIRE_DONE);
        assert_int_equal(parser.keeps_alive, cases[i].keeps_alive);
        http_message_free(&message);
    }
}

static void what_is_forwarded_parses_to_itself(void **state)
{
    (void)state;
    static const char alphabet[] = "\r\n\t :;,0a/\0\x7f\xff";
    unsigned seed = 3;
    size_t accepted = 0;
    for (int round = 0; round < 50000; round++) {
        char text[] = "POST /p?q HTTP/1.1\r\nHost: a.example\r\nX-A: b\r\nTransfer-Encoding: "
                      "chunked\r\n\r\n2\r\nhi\r\n0\r\nT: v\r\n\r\n";
        for (int flips = 1 + rand_r(&seed) % 2; flips > 0; flips--)
            text[rand_r(&seed) % (sizeof text - 1)] =
                alphabet[rand_r(&seed) % (sizeof alphabet - 1)];
        struct buf once = {0}, twice = {0};
        if (rewrite(HTTP_REQUEST, text, sizeof text - 1, 1 + rand_r(&seed) % sizeof text, &once) ==
            WIRE_DONE) {
            assert_int_equal(
                rewrite(HTTP_REQUEST, buf_text(&once), buf_size(&once), SIZE_MAX, &twice),
                WIRE_DONE);
            assert_string_equal(buf_text(&once), buf_text(&twice));
            accepted++;
        }
        buf_free(&once);
        buf_free(&twice);
    }
    assert_true(accepted > 1000);
}

static void the_head_limit_is_exact(void **state)
{
    (void)state;
    for (int extra = 0; extra < 2; extra++) {
        struct buf text = {0}, out = {0};
        buf_printf(&text, "GET / HTTP/1.1\r\nHost: a\r\nX: %0*d\r\n\r\n",
                   (int)HTTP_HEAD_MAX_BYTES - 32 + extra, 0);
        assert_int_equal(buf_size(&text), HTTP_HEAD_MAX_BYTES + extra);
        assert_int_equal(rewrite(HTTP_REQUEST, buf_text(&text), buf_size(&text), 5000, &out),
                         extra ? WIRE_INVALID : WIRE_DONE);
        buf_free(&text);
        buf_free(&out);
    }
}

static void other_protocols_are_not_taken_for_http(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum wire_status status;
    } cases[] = {
        {"GE", WIRE_MORE},        {"GET ", WIRE_MORE},
        {"GET /", WIRE_DONE},     {"\r\nget  http://a/", WIRE_DONE},
        {"LIST_2 /", WIRE_DONE},  {"GET key\r\n", WIRE_INVALID},
        {"PING", WIRE_INVALID},   {"SSH-2.0-x", WIRE_INVALID},
        {"EHLO a", WIRE_INVALID},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(
            http1_recognize((const uint8_t *)cases[i].text, strlen(cases[i].text), true),
            cases[i].status);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_rebuilt_the_same_at_every_split),
        cmocka_unit_test(an_ambiguous_request_is_refused_at_every_split),
        cmocka_unit_test(a_response_keeps_its_meaning),
        cmocka_unit_test(a_sloppy_response_is_repaired_unless_its_end_is_unknown),
        cmocka_unit_test(a_connection_is_not_reused_after_doubtful_framing),
        cmocka_unit_test(what_is_forwarded_parses_to_itself),
        cmocka_unit_test(the_head_limit_is_exact),
        cmocka_unit_test(other_protocols_are_not_taken_for_http),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
