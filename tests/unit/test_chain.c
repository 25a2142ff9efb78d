#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "cli/log/chain.h"

enum {
    RECORDS = 4
};

static void write_log(struct buf *log, char head[SHA256_HEX_SIZE])
{
    memset(head, '0', SHA256_HEX_SIZE - 1);
    head[SHA256_HEX_SIZE - 1] = '\0';
    for (int seq = 1; seq <= RECORDS; seq++) {
        size_t start = buf_size(log);
        buf_printf(log, "{\"v\":1,\"seq\":%d,\"event\":\"dns\",\"prev\":\"%s\"}", seq, head);
        assert_int_equal(text_sha256(head, buf_data(log) + start, buf_size(log) - start), 0);
        buf_append_text(log, "\n");
    }
}

static struct chain check(const struct buf *log, size_t size, size_t step, const char *head)
{
    struct chain chain = {.head = head};
    struct lines lines = {.position.file = "log", .on_line = chain_add, .context = &chain};
    for (size_t at = 0; at < size; at += step)
        assert_int_equal(
            lines_feed(&lines, buf_data(log) + at, size - at < step ? size - at : step), 0);
    assert_int_equal(lines_finish(&lines), 0);
    lines_free(&lines);
    chain_finish(&chain);
    return chain;
}

static void the_size_of_reads_does_not_matter(void **state)
{
    (void)state;
    struct buf log = {0};
    char head[SHA256_HEX_SIZE];
    write_log(&log, head);
    for (size_t step = 1; step <= buf_size(&log); step++) {
        struct chain chain = check(&log, buf_size(&log), step, head);
        assert_int_equal(chain.fault, CHAIN_INTACT);
        assert_int_equal(chain.records, RECORDS);
    }
    buf_free(&log);
}

static void every_flipped_bit_is_found_on_its_line(void **state)
{
    (void)state;
    struct buf log = {0};
    char head[SHA256_HEX_SIZE];
    write_log(&log, head);
    for (size_t at = 0, line = 1; at < buf_size(&log); line += log.memory[at++] == '\n') {
        for (unsigned bit = 1; bit <= UINT8_MAX; bit *= 2) {
            log.memory[at] ^= bit;
            struct chain chain = check(&log, buf_size(&log), KIB, head);
            log.memory[at] ^= bit;
            assert_int_not_equal(chain.fault, CHAIN_INTACT);
            /* A last record that has lost its end is as good as cut off. */
            assert_int_equal(chain.fault_position.line,
                             chain.fault == CHAIN_TRUNCATED ? chain.records : line);
        }
    }
    buf_free(&log);
}

static void every_cut_passes_without_the_head_and_fails_with_it(void **state)
{
    (void)state;
    struct buf log = {0};
    char head[SHA256_HEX_SIZE];
    write_log(&log, head);
    for (size_t size = buf_size(&log) / RECORDS; size < buf_size(&log) - 1; size++) {
        assert_int_equal(check(&log, size, KIB, NULL).fault, CHAIN_INTACT);
        assert_int_equal(check(&log, size, KIB, head).fault, CHAIN_TRUNCATED);
    }
    buf_free(&log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_size_of_reads_does_not_matter),
        cmocka_unit_test(every_flipped_bit_is_found_on_its_line),
        cmocka_unit_test(every_cut_passes_without_the_head_and_fails_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
