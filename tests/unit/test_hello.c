#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buf.h"
#include "sys/files.h"
#include "wire/hello.h"

static void put(struct buf *out, size_t value, size_t size)
{
    while (size--)
        buf_append(out, &(uint8_t){(uint8_t)(value >> 8 * size)}, 1);
}

static void put_zeros(struct buf *out, size_t size)
{
    while (size--)
        put(out, 0, 1);
}

static void put_sni(struct buf *out, const char *name, size_t size, size_t copies)
{
    put(out, 0, 2);
    put(out, 2 + copies * (3 + size), 2);
    put(out, copies * (3 + size), 2);
    while (copies--) {
        put(out, 0, 1);
        put(out, size, 2);
        buf_append(out, name, size);
    }
}

static void put_extension(struct buf *out, size_t type, size_t size)
{
    put(out, type, 2);
    put(out, size, 2);
    put_zeros(out, size);
}

/* A handshake message around `extensions`, which is freed. */
static struct buf message_with(struct buf *extensions)
{
    struct buf message = {0};
    put(&message, 1, 1);
    put(&message, 43 + buf_size(extensions), 3);
    put(&message, 0x0303, 2);
    put_zeros(&message, 33);
    put(&message, 0x000213010100, 6);
    put(&message, buf_size(extensions), 2);
    buf_append(&message, buf_data(extensions), buf_size(extensions));
    buf_free(extensions);
    return message;
}

/* The first record holds `first` bytes of the message, and each later one `later`. */
static struct buf records_of(const struct buf *message, size_t first, size_t later)
{
    struct buf records = {0};
    for (size_t at = 0, size = first; at < buf_size(message); at += size, size = later) {
        if (size > buf_size(message) - at)
            size = buf_size(message) - at;
        put(&records, 0x160301, 3);
        put(&records, size, 2);
        buf_append(&records, buf_data(message) + at, size);
    }
    return records;
}

static struct buf hello_with(struct buf *extensions)
{
    struct buf message = message_with(extensions);
    struct buf records = records_of(&message, 16384, 16384);
    buf_free(&message);
    return records;
}

static struct buf hello_for(const char *name)
{
    struct buf extensions = {0};
    put_sni(&extensions, name, strlen(name), 1);
    return hello_with(&extensions);
}

/* Reads the whole of `records`, which is freed. */
static enum wire_status read_once(struct hello *hello, struct buf records)
{
    *hello = (struct hello){0};
    enum wire_status status = hello_read(hello, buf_data(&records), buf_size(&records));
    buf_free(&records);
    return status;
}

static void assert_same_at_every_split(const struct buf *message, const char *name, bool ech)
{
    for (size_t first = 1; first <= buf_size(message); first++) {
        struct buf records = records_of(message, first, first % 7 ? 16384 : first / 7);
        struct hello hello = {0};
        for (size_t size = 0; size < buf_size(&records); size++)
            assert_int_equal(hello_read(&hello, buf_data(&records), size), WIRE_MORE);
        assert_int_equal(hello_read(&hello, buf_data(&records), buf_size(&records)), WIRE_DONE);
        assert_string_equal(hello.name, name);
        assert_int_equal(hello.ech, ech);
        assert_int_equal(hello.size, buf_size(&records));
        buf_free(&records);
    }
}

static void every_split_gives_the_same_answer(void **state)
{
    (void)state;
    struct buf extensions = {0};
    put_extension(&extensions, 51, 1216);
    put_sni(&extensions, "WWW.Example.com.", 16, 1);
    put_extension(&extensions, 0xfe0d, 200);
    struct buf message = message_with(&extensions);
    assert_same_at_every_split(&message, "www.example.com", true);
    buf_free(&message);
}

static void captured_hellos_give_their_names_at_every_split(void **state)
{
    const char *directory = *state;
    char path[4096], file[256], name[256], ech[8];
    struct buf table = {0};
    snprintf(path, sizeof path, "%s/expected.tsv", directory);
    assert_int_equal(file_read(path, MIB, &table), 0);
    size_t count = 0;
    for (const char *row = strchr(buf_text(&table), '\n');
         row && sscanf(row, "%255s %255s %7s", file, name, ech) == 3;
         row = strchr(row + 1, '\n'), count++) {
        struct buf capture = {0};
        snprintf(path, sizeof path, "%s/%s", directory, file);
        assert_int_equal(file_read(path, MIB, &capture), 0);
        buf_consume(&capture, TLS_RECORD_HEADER_SIZE);
        assert_same_at_every_split(&capture, strcmp(name, "-") == 0 ? "" : name,
                                   strcmp(ech, "yes") == 0);
        buf_free(&capture);
    }
    assert_true(count > 0);
    buf_free(&table);
}

static void damage_is_judged_the_same_however_it_arrives(void **state)
{
    (void)state;
    unsigned seed = 2;
    size_t refused = 0;
    for (int round = 0; round < 20000; round++) {
        struct buf records = hello_for("example.com");
        for (int flips = 1 + rand_r(&seed) % 3; flips > 0; flips--)
            records.memory[rand_r(&seed) % buf_size(&records)] = (uint8_t)rand_r(&seed);
        struct hello pieces = {0}, whole;
        enum wire_status status = WIRE_MORE;
        for (size_t size = 0; status == WIRE_MORE && size < buf_size(&records);) {
            size += 1 + rand_r(&seed) % (buf_size(&records) - size);
            status = hello_read(&pieces, buf_data(&records), size);
        }
        assert_int_equal(read_once(&whole, records), status);
        assert_string_equal(whole.name, pieces.name);
        refused += status == WIRE_INVALID;
    }
    assert_true(refused > 1000);
}

static void an_ambiguous_name_is_refused(void **state)
{
    (void)state;
    struct hello hello;
    struct buf extensions = {0};
    put_sni(&extensions, "a.example", 9, 2);
    assert_int_equal(read_once(&hello, hello_with(&extensions)), WIRE_INVALID);
    put_sni(&extensions, "a.example", 9, 1);
    put_sni(&extensions, "b.example", 9, 1);
    assert_int_equal(read_once(&hello, hello_with(&extensions)), WIRE_INVALID);
    put_sni(&extensions, "a.example\0b.example", 19, 1);
    assert_int_equal(read_once(&hello, hello_with(&extensions)), WIRE_INVALID);
    assert_int_equal(read_once(&hello, hello_for("a.example:443")), WIRE_INVALID);
    assert_int_equal(read_once(&hello, hello_for("")), WIRE_INVALID);
}

static void an_address_names_no_host(void **state)
{
    (void)state;
    struct hello hello;
    assert_int_equal(read_once(&hello, hello_for("192.0.2.1")), WIRE_DONE);
    assert_string_equal(hello.name, "");
}

static void the_size_limit_is_exact(void **state)
{
    (void)state;
    const size_t fits = HELLO_MAX_BYTES - (size_t)4 * TLS_RECORD_HEADER_SIZE - 47 - 4;
    struct hello hello;
    struct buf extensions = {0};
    put_extension(&extensions, 21, fits);
    assert_int_equal(read_once(&hello, hello_with(&extensions)), WIRE_DONE);
    put_extension(&extensions, 21, fits + 1);
    assert_int_equal(read_once(&hello, hello_with(&extensions)), WIRE_INVALID);
    assert_non_null(strstr(hello.fault, "64 KiB"));
}

static void a_second_hello_is_held_until_it_is_whole(void **state)
{
    (void)state;
    struct buf stream = {0}, second = hello_for("other.example");
    put(&stream, 0x140303000101, 6);
    put(&stream, 0x1703030003161616, 8);
    size_t before = buf_size(&stream);
    buf_append(&stream, buf_data(&second), buf_size(&second));

    for (size_t step = 1; step <= buf_size(&stream); step++) {
        struct hello_retry retry = {0};
        size_t passed = 0, arrived = 0;
        enum wire_status status = WIRE_MORE;
        while (status == WIRE_MORE) {
            assert_true(passed <= before && arrived < buf_size(&stream));
            arrived = arrived + step < buf_size(&stream) ? arrived + step : buf_size(&stream);
            size_t passable = 0;
            status = hello_retry_scan_client(&retry, buf_data(&stream) + passed, arrived - passed,
                                             &passable);
            passed += passable;
        }
        assert_int_equal(status, WIRE_DONE);
        assert_string_equal(retry.hello.name, "other.example");
    }
    buf_free(&stream);
    buf_free(&second);
}

static void only_a_retry_request_keeps_the_watch_up(void **state)
{
    (void)state;
    uint8_t reply[] = "\x15\x03\x03\x00\x02\x01\x70"
                      "\x16\x03\x03\x00\x58\x02\x00\x00\x54\x03\x03"
                      "\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91"
                      "\xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c";
    struct hello_retry retry = {0};
    for (size_t i = 0; i < sizeof reply; i++)
        hello_retry_scan_server(&retry, &reply[i], 1);
    assert_false(retry.done);

    reply[sizeof reply - 2] ^= 1;
    retry = (struct hello_retry){0};
    hello_retry_scan_server(&retry, reply, sizeof reply);
    assert_true(retry.done);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_gives_the_same_answer),
        cmocka_unit_test(damage_is_judged_the_same_however_it_arrives),
        cmocka_unit_test(an_ambiguous_name_is_refused),
        cmocka_unit_test(an_address_names_no_host),
        cmocka_unit_test(the_size_limit_is_exact),
        cmocka_unit_test(a_second_hello_is_held_until_it_is_whole),
        cmocka_unit_test(only_a_retry_request_keeps_the_watch_up),
    };
    char *captures = getenv("POSTERN_HELLOS");
    const struct CMUnitTest captured[] = {
        cmocka_unit_test_prestate(captured_hellos_give_their_names_at_every_split, captures)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (captures ? cmocka_run_group_tests(captured, NULL, NULL) : 0);
}
