/*
 * No child can start or signal a process, make memory executable, or make a Unix, netlink or raw
 * socket. Only the finder can open a file, to read it, and it can make no socket at all. Other
 * calls fail with ENOSYS, which libraries take as a sign to do without.
 *
 * The audit log is open with O_APPEND, under which Linux makes even pwrite() append. The worker has
 * no way round that: no ftruncate(), no F_SETFL, no shared mapping, and no fallocate() that frees.
 */
#include "sys/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

#if defined(__SANITIZE_ADDRESS__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#else
#define SANITIZED 0
#endif

// clang-format off
static const int for_all[] = {
    SCMP_SYS(close), SCMP_SYS(recv), SCMP_SYS(recvfrom), SCMP_SYS(sendmsg), SCMP_SYS(write),
    SCMP_SYS(exit), SCMP_SYS(exit_group), SCMP_SYS(restart_syscall), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(madvise),
};

static const int for_worker[] = {
    /* Sockets and pipes. */
    SCMP_SYS(accept4), SCMP_SYS(bind), SCMP_SYS(connect), SCMP_SYS(shutdown), SCMP_SYS(getsockname),
    SCMP_SYS(getpeername), SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(send),
    SCMP_SYS(sendto), SCMP_SYS(sendmmsg), SCMP_SYS(recvmsg), SCMP_SYS(recvmmsg), SCMP_SYS(read),
    SCMP_SYS(writev), SCMP_SYS(splice), SCMP_SYS(pipe2),
    /* The loop. */
    SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait),
    SCMP_SYS(eventfd2), SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(clock_gettime),
    SCMP_SYS(clock_gettime64), SCMP_SYS(clock_getres), SCMP_SYS(gettimeofday), SCMP_SYS(time),
    SCMP_SYS(clock_nanosleep), SCMP_SYS(nanosleep),
    /* The audit log and the ledger, which are already open. */
    SCMP_SYS(flock), SCMP_SYS(fstat), SCMP_SYS(fstat64), SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(fstatfs), SCMP_SYS(fstatfs64),
    /* The C library. */
    SCMP_SYS(mremap), SCMP_SYS(futex), SCMP_SYS(getrandom), SCMP_SYS(getpid), SCMP_SYS(gettid),
    SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigaction), SCMP_SYS(getrlimit), SCMP_SYS(ugetrlimit),
};

static const int for_marker[] = {SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(recvmsg)};

static const int for_finder[] = {
    SCMP_SYS(send), SCMP_SYS(sendto), SCMP_SYS(recvmsg), SCMP_SYS(getsockname), SCMP_SYS(read),
    SCMP_SYS(readlinkat), SCMP_SYS(getdents64),
    SCMP_SYS(fstat), SCMP_SYS(fstat64), SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(clock_gettime), SCMP_SYS(clock_gettime64),
};

/* What the sanitizers need to find leaks and to report. */
static const int for_sanitizers[] = {
    SCMP_SYS(clone), SCMP_SYS(ptrace), SCMP_SYS(prctl), SCMP_SYS(open), SCMP_SYS(openat),
    SCMP_SYS(getdents), SCMP_SYS(getdents64), SCMP_SYS(lseek), SCMP_SYS(wait4), SCMP_SYS(readlink),
    SCMP_SYS(sigaltstack), SCMP_SYS(sched_yield), SCMP_SYS(getppid), SCMP_SYS(stat), SCMP_SYS(pipe),
};
// clang-format on

enum {
    WORKER = 1 << ROLE_WORKER | 1 << ROLE_PUBLISHER | 1 << ROLE_METRICS,
    GATE_MARKER = 1 << ROLE_GATE_MARKER,
    MARKER = 1 << ROLE_MARKER | GATE_MARKER,
    FINDER = 1 << ROLE_FINDER,
    ALL = WORKER | MARKER | FINDER,
    FCNTL = sizeof(long) == 8 ? SCMP_SYS(fcntl) : SCMP_SYS(fcntl64),
};

#define EQUALS(argument, value) SCMP_CMP(argument, SCMP_CMP_EQ, value, 0)
#define LACKS(argument, bits) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, 0)
#define SOCKET(family, type) \
    EQUALS(0, family), EQUALS(1, (type) | SOCK_NONBLOCK | SOCK_CLOEXEC), EQUALS(2, 0)

/* Calls that are allowed only with these arguments. */
static int allow_conditional(scmp_filter_ctx filter, enum role role)
{
    const struct {
        int roles, call;
        unsigned count;
        struct scmp_arg_cmp arguments[3];
    } rules[] = {
        {ALL, SCMP_SYS(mmap), 2, {LACKS(2, PROT_EXEC), LACKS(3, MAP_SHARED)}},
        {ALL, SCMP_SYS(mmap2), 2, {LACKS(2, PROT_EXEC), LACKS(3, MAP_SHARED)}},
        {ALL, SCMP_SYS(mprotect), 1, {LACKS(2, PROT_EXEC)}},
        {ALL, SCMP_SYS(tgkill), 1, {EQUALS(0, getpid())}}, /* abort() */
        {WORKER | MARKER, SCMP_SYS(socket), 3, {SOCKET(AF_INET, SOCK_STREAM)}},
        {WORKER | MARKER, SCMP_SYS(socket), 3, {SOCKET(AF_INET, SOCK_DGRAM)}},
        {WORKER | MARKER, SCMP_SYS(socket), 3, {SOCKET(AF_INET6, SOCK_STREAM)}},
        {WORKER | MARKER, SCMP_SYS(socket), 3, {SOCKET(AF_INET6, SOCK_DGRAM)}},
        {WORKER, FCNTL, 1, {EQUALS(1, F_GETFL)}},
        {WORKER, FCNTL, 1, {EQUALS(1, F_GETFD)}},
        {WORKER, FCNTL, 1, {EQUALS(1, F_SETFD)}},
        {WORKER, FCNTL, 1, {EQUALS(1, F_SETPIPE_SZ)}},
        {WORKER, SCMP_SYS(fallocate), 1, {EQUALS(1, FALLOC_FL_KEEP_SIZE)}},
        {WORKER, SCMP_SYS(ioctl), 1, {EQUALS(1, FIONBIO)}},
        {WORKER, SCMP_SYS(prlimit64), 2, {EQUALS(0, 0), EQUALS(2, 0)}},
        /* With NET_ADMIN, other socket options could change the firewall. */
        {MARKER, SCMP_SYS(setsockopt), 2, {EQUALS(1, SOL_SOCKET), EQUALS(2, SO_MARK)}},
        {GATE_MARKER, SCMP_SYS(setns), 1, {EQUALS(1, CLONE_NEWNET)}},
        {SANITIZED ? MARKER : 0, SCMP_SYS(sigaltstack), 0, {{0}}},
        {FINDER, SCMP_SYS(openat), 1, {LACKS(2, O_ACCMODE | O_CREAT | O_TRUNC)}},
    };
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(rules) && !error; i++)
        if (rules[i].roles & (1 << role))
            error = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rules[i].call, rules[i].count,
                                           rules[i].arguments);
    return error;
}

static int allow_plain(scmp_filter_ctx filter, enum role role)
{
    static const struct {
        int roles;
        const int *calls;
        size_t count;
    } lists[] = {
        {ALL, for_all, COUNT_OF(for_all)},
        {WORKER, for_worker, COUNT_OF(for_worker)},
        {MARKER, for_marker, COUNT_OF(for_marker)},
        {FINDER, for_finder, COUNT_OF(for_finder)},
        {SANITIZED ? WORKER | FINDER : 0, for_sanitizers, COUNT_OF(for_sanitizers)},
    };
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t j = 0; (lists[i].roles & (1 << role)) && j < lists[i].count && !error; j++)
            error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, lists[i].calls[j], 0);
    return error;
}

/* TSYNC takes in the worker's thread that compiles policies. */
int syscalls_restrict(enum role role)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    if (!filter)
        return -ENOMEM;
    int error;
    if (!(error = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1)) &&
        !(error = allow_plain(filter, role)) && !(error = allow_conditional(filter, role)))
        error = seccomp_load(filter);
    seccomp_release(filter);
    return error;
}

/* Allowing the ring is no alternative: seccomp does not see the operations that pass through it. */
int syscalls_init_loop(uv_loop_t *uv)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter)
        return -ENOMEM;
    int error = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(io_uring_setup), 0);
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    return error ? error : uv_loop_init(uv);
}
