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
    SCMP_SYS(pread64), SCMP_SYS(pwrite64),
    /* The C library. */
    SCMP_SYS(mremap), SCMP_SYS(futex), SCMP_SYS(getrandom), SCMP_SYS(getpid), SCMP_SYS(gettid),
    SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigaction), SCMP_SYS(getrlimit), SCMP_SYS(ugetrlimit),
};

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

static int allow_each(scmp_filter_ctx filter, const int *calls, size_t count)
{
    int error = 0;
    for (size_t i = 0; i < count && !error; i++)
        error = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    return error;
}

#define EQUALS(argument, value) SCMP_CMP(argument, SCMP_CMP_EQ, value, 0)
#define LACKS(argument, bits) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, 0)
#define ALLOW_IF(call, ...)                                                  \
    seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(call),           \
                           COUNT_OF(((struct scmp_arg_cmp[]){__VA_ARGS__})), \
                           (struct scmp_arg_cmp[]){__VA_ARGS__})

static int allow_inet_sockets(scmp_filter_ctx filter)
{
    static const int families[] = {AF_INET, AF_INET6}, types[] = {SOCK_STREAM, SOCK_DGRAM};
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(families) * COUNT_OF(types) && !error; i++)
        error = ALLOW_IF(socket, EQUALS(0, families[i / 2]),
                         EQUALS(1, types[i % 2] | SOCK_NONBLOCK | SOCK_CLOEXEC), EQUALS(2, 0));
    return error;
}

static int allow_for_all(scmp_filter_ctx filter)
{
    int error = allow_each(filter, for_all, COUNT_OF(for_all));
    const struct scmp_arg_cmp no_code = LACKS(2, PROT_EXEC), private = LACKS(3, MAP_SHARED);
    error = error ? error : ALLOW_IF(mmap, no_code, private);
    error = error ? error : ALLOW_IF(mmap2, no_code, private);
    error = error ? error : ALLOW_IF(mprotect, no_code);
    /* abort() */
    return error ? error : ALLOW_IF(tgkill, EQUALS(0, getpid()));
}

static int allow_for_worker(scmp_filter_ctx filter)
{
    int error = allow_each(filter, for_worker, COUNT_OF(for_worker));
    static const int commands[] = {F_GETFL, F_GETFD, F_SETFD, F_SETPIPE_SZ};
    for (size_t i = 0; i < COUNT_OF(commands) && !error; i++)
        if (!(error = ALLOW_IF(fcntl, EQUALS(1, commands[i]))))
            error = ALLOW_IF(fcntl64, EQUALS(1, commands[i]));
    if (!error)
        error = ALLOW_IF(fallocate, EQUALS(1, FALLOC_FL_KEEP_SIZE));
    if (!error)
        error = ALLOW_IF(ioctl, EQUALS(1, FIONBIO));
    if (!error)
        error = ALLOW_IF(prlimit64, EQUALS(0, 0), EQUALS(2, 0));
    if (!error && SANITIZED)
        error = allow_each(filter, for_sanitizers, COUNT_OF(for_sanitizers));
    return error;
}

/* With NET_ADMIN, other socket options could change the firewall. */
static int allow_for_marker(scmp_filter_ctx filter)
{
    int error = ALLOW_IF(setsockopt, EQUALS(1, SOL_SOCKET), EQUALS(2, SO_MARK));
    return error || !SANITIZED ? error
                               : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sigaltstack), 0);
}

static int allow_for_finder(scmp_filter_ctx filter)
{
    int error = allow_each(filter, for_finder, COUNT_OF(for_finder));
    if (!error)
        error =
            ALLOW_IF(openat, SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY));
    return error || !SANITIZED ? error
                               : allow_each(filter, for_sanitizers, COUNT_OF(for_sanitizers));
}

int syscalls_restrict(enum role role)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    if (!filter)
        return -ENOMEM;
    /* For the worker's thread that compiles policies too. */
    int error = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    if (!error)
        error = allow_for_all(filter);
    if (!error)
        error = role == ROLE_FINDER ? allow_for_finder(filter) : allow_inet_sockets(filter);
    if (!error && role != ROLE_FINDER)
        error = role == ROLE_MARKER ? allow_for_marker(filter) : allow_for_worker(filter);
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    return error;
}
