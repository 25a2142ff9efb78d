#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "audit/sink.h"

static void a_full_stream_that_is_given_again_loses_no_record(void **state)
{
    (void)state;
    int ends[2];
    char page[4096] = {0};
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    while (write(ends[1], page, sizeof page) > 0)
        continue;
    struct sink sink;
    struct audit_chain chain = {0};
    assert_int_equal(sink_open(&sink, ends[1], &chain), 0);
    chain.inode = sink.inode;
    struct buf queue = {0};
    uint64_t written = 0;
    buf_append_text(&queue, ",\"event\":\"dns\"\n");
    assert_int_equal(sink_write(&sink, &queue, &written), -EAGAIN);

    assert_int_equal(sink_reopen(&sink, dup(ends[1])), 0);
    while (read(ends[0], page, sizeof page) > 0)
        continue;
    assert_int_equal(sink_write(&sink, &queue, &written), 0);
    assert_int_equal(written, 1);
    assert_true(read(ends[0], page, sizeof page - 1) > 0);
    assert_non_null(strstr(page, "\"seq\":1,\"event\":\"dns\""));
    sink_close(&sink);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_stream_that_is_given_again_loses_no_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
