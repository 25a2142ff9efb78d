/* The input is a TLS stream. How it is cut, into segments or into records, changes no answer. */
#include <sys/param.h>

#include "tests/fuzz/fuzz.h"
#include "wire/hello.h"

static void check_same(const struct hello *a, const struct hello *b)
{
    assert(strcmp(a->name, b->name) == 0 && a->ech == b->ech && a->fault == b->fault);
}

static void check_every_split(const struct hello *whole, enum wire_status expected,
                              const uint8_t *data, size_t size)
{
    struct hello hello = {0};
    enum wire_status status = WIRE_MORE;
    size_t given = 0;
    while (status == WIRE_MORE && given < size)
        status = hello_read(&hello, data, ++given);
    assert(status == expected && hello.size == whole->size);
    assert(status != WIRE_DONE || given == whole->size);
    check_same(&hello, whole);
}

static void check_other_records(const struct hello *whole, const uint8_t *data, size_t record_size)
{
    struct buf message = {0}, records = {0};
    for (struct reader input = reader_make(data, whole->size); input.size > 0;) {
        reader_take(&input, 3);
        struct reader fragment = reader_vector(&input, 2);
        buf_append(&message, fragment.data, fragment.size);
    }
    while (buf_size(&message) > 0) {
        size_t size = MIN(record_size, buf_size(&message));
        const uint8_t header[] = {TLS_HANDSHAKE, 3, 1, (uint8_t)(size >> 8), (uint8_t)size};
        buf_append(&records, header, sizeof header);
        buf_append(&records, buf_data(&message), size);
        buf_consume(&message, size);
    }
    struct hello hello = {0};
    enum wire_status status = hello_read(&hello, buf_data(&records), buf_size(&records));
    assert((status == WIRE_DONE) == (buf_size(&records) <= HELLO_MAX_BYTES));
    if (status == WIRE_DONE)
        check_same(&hello, whole);
    buf_free(&records);
}

/* No byte of a second hello passes before all of it has been read. */
static void check_retry_client(const uint8_t *data, size_t size)
{
    struct hello_retry whole = {0}, split = {0};
    size_t expected_passed = 0, passed = 0;
    enum wire_status expected = hello_retry_scan_client(&whole, data, size, &expected_passed);
    enum wire_status status = WIRE_MORE;
    for (size_t given = 1; given <= size && status == WIRE_MORE; given++) {
        size_t passable = 0;
        status = hello_retry_scan_client(&split, data + passed, given - passed, &passable);
        assert(passable <= given - passed);
        assert(status != WIRE_DONE || passable == split.hello.size);
        passed += passable;
    }
    assert(status == expected && split.done == whole.done);
    assert(status == WIRE_DONE || passed == expected_passed);
    check_same(&split.hello, &whole.hello);
}

static void check_retry_server(const uint8_t *data, size_t size)
{
    struct hello_retry whole = {0}, split = {0};
    hello_retry_scan_server(&whole, data, size);
    for (size_t i = 0; i < size; i++)
        hello_retry_scan_server(&split, data + i, 1);
    assert(split.done == whole.done && split.server_size == whole.server_size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct hello hello = {0};
    enum wire_status status = hello_read(&hello, data, size);
    assert((status == WIRE_INVALID) == (hello.fault != NULL));
    assert(!hello.name[0] || (status == WIRE_DONE && is_canonical(hello.name)));
    check_every_split(&hello, status, data, size);
    if (status == WIRE_DONE)
        check_other_records(&hello, data, 1 + data[size - 1]);

    size_t first_size = status == WIRE_DONE ? hello.size : 0;
    check_retry_client(data + first_size, size - first_size);
    check_retry_server(data, size);
    return 0;
}
