/* Each case runs in a child of its own, under the filter, and touches only its own descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "sys/privilege.h"

enum {
    FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

static bool is_filtered(enum role role, long call, long a, long b, long c, long d)
{
    pid_t child = fork();
    if (child == 0) {
        int status =
            syscalls_restrict(role) ? 2 : syscall(call, a, b, c, d, -1L, 0L) < 0 && errno == ENOSYS;
        syscall(SYS_exit_group, status);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status);
}

static void neither_child_can_reach_the_rules_or_run_code(void **state)
{
    (void)state;
    for (enum role role = ROLE_WORKER; role <= ROLE_MARKER; role++) {
        assert_false(is_filtered(role, SYS_socket, AF_INET, SOCK_STREAM | FLAGS, 0, 0));
        assert_true(
            is_filtered(role, SYS_socket, AF_NETLINK, SOCK_DGRAM | FLAGS, NETLINK_NETFILTER, 0));
        assert_true(is_filtered(role, SYS_socket, AF_INET, SOCK_RAW | FLAGS, IPPROTO_ICMP, 0));
        assert_true(is_filtered(role, SYS_socket, AF_UNIX, SOCK_STREAM | FLAGS, 0, 0));
        assert_true(is_filtered(role, SYS_execve, (long)"", 0, 0, 0));
        assert_true(is_filtered(role, SYS_unlinkat, AT_FDCWD, (long)"", 0, 0));
        assert_true(is_filtered(role, SYS_kill, getpid(), 0, 0, 0));
        assert_false(is_filtered(role, SYS_mmap, 0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS));
        assert_true(is_filtered(role, SYS_mmap, 0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS));
    }
}

static void the_marker_can_only_mark(void **state)
{
    (void)state;
    assert_false(is_filtered(ROLE_MARKER, SYS_setsockopt, -1, SOL_SOCKET, SO_MARK, 0));
    assert_true(is_filtered(ROLE_MARKER, SYS_setsockopt, -1, IPPROTO_IP, 64, 0));
    assert_true(is_filtered(ROLE_MARKER, SYS_connect, -1, 0, 0, 0));
    assert_true(is_filtered(ROLE_MARKER, SYS_openat, AT_FDCWD, (long)"", O_RDONLY, 0));
}

static void the_worker_can_only_append_to_an_open_file(void **state)
{
    (void)state;
    const long punch = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE;
    assert_false(is_filtered(ROLE_WORKER, SYS_write, -1, 0, 0, 0));
    assert_false(is_filtered(ROLE_WORKER, SYS_fallocate, -1, FALLOC_FL_KEEP_SIZE, 0, 1));
    assert_true(is_filtered(ROLE_WORKER, SYS_fallocate, -1, punch, 0, 1));
    assert_true(is_filtered(ROLE_WORKER, SYS_ftruncate, -1, 0, 0, 0));
    assert_true(is_filtered(ROLE_WORKER, SYS_fcntl, -1, F_SETFL, 0, 0));
    assert_true(is_filtered(ROLE_WORKER, SYS_pwritev2, -1, 0, 0, 0));
    assert_true(is_filtered(ROLE_WORKER, SYS_mmap, 0, 4096, PROT_WRITE, MAP_SHARED));
    assert_true(is_filtered(ROLE_WORKER, SYS_mmap, 0, 4096, PROT_WRITE, MAP_SHARED_VALIDATE));
    assert_true(is_filtered(ROLE_WORKER, SYS_copy_file_range, -1, 0, -1, 0));
}

static void a_loop_that_is_made_before_the_filter_has_no_ring(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        uv_loop_t uv;
        bool refused = syscalls_init_loop(&uv) == 0 && syscall(__NR_io_uring_setup, 0, NULL) < 0 &&
                       errno == ENOSYS;
        syscall(SYS_exit_group, !refused);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neither_child_can_reach_the_rules_or_run_code),
        cmocka_unit_test(the_marker_can_only_mark),
        cmocka_unit_test(the_worker_can_only_append_to_an_open_file),
        cmocka_unit_test(a_loop_that_is_made_before_the_filter_has_no_ring),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
