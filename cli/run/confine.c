#include "cli/run/confine.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "sys/fdpass.h"
#include "sys/log.h"
#include "sys/privilege.h"

#define TUN_DEVICE makedev(10, 200)

/* The kernel reads these arguments as 32 bits, so the high ones must not hide a match. */
#define INT_ARGUMENT_IS(index, value)                    \
    {                                                    \
        (index), SCMP_CMP_MASKED_EQ, UINT32_MAX, (value) \
    }

int confine_privilege(void)
{
    /* The caller's keyring may hold its Kerberos tickets. A kernel or a filter may have none. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return cannot("leave the session's keyring");
    /* The securebits stay unlocked: ping exits if it cannot set one. */
    for (cap_value_t each = 0; each < cap_max_bits(); each++)
        if (prctl(PR_CAPBSET_DROP, each, 0, 0, 0))
            return cannot("drop capabilities");
    return privilege_keep_only(0);
}

/* Any other socket can be aimed anew, and stays in the host's network namespace. */
static bool is_connected_unix_stream(int fd)
{
    struct sockaddr_un peer = {0};
    socklen_t peer_size = sizeof(peer);
    int type = 0;
    socklen_t type_size = sizeof(type);
    return getpeername(fd, (struct sockaddr *)&peer, &peer_size) == 0 &&
           peer.sun_family == AF_UNIX &&
           getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 && type != SOCK_DGRAM;
}

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == file->st_dev &&
           status.st_ino == file->st_ino;
}

static const char *own_file_danger(const struct layout *layout, const struct stat *file)
{
    places_each (place, &layout->places)
        if (place->origin == ORIGIN_POSTERN && is_same_file(place->path, file))
            return place->kind == PLACE_HIDDEN && !place->reads_empty
                       ? "a credential"
                       : "the policy or the audit log";
    paths_each (path, &layout->policy_files)
        if (is_same_file(path, file))
            return "the policy or the audit log";
    return NULL;
}

/* NULL if the command may have the descriptor. */
static const char *danger_of(int fd, const struct layout *layout)
{
    struct stat status;
    if (fstat(fd, &status) || (fcntl(fd, F_GETFL) & O_PATH))
        return "a handle on the host's files";
    switch (status.st_mode & S_IFMT) {
    case S_IFIFO:
        return NULL;
    case S_IFCHR:
        return status.st_rdev == TUN_DEVICE ? "a network device" : NULL;
    case S_IFSOCK:
        return is_connected_unix_stream(fd) ? NULL : "a network socket";
    case S_IFREG:
        return own_file_danger(layout, &status);
    case S_IFDIR:
        return "a directory";
    default:
        return "a disk or a kernel object";
    }
}

/*
 * Through /proc/self/fd, a read-only descriptor opens its file again for writing. So the command
 * gets one that was opened on a read-only mount, at the same offset.
 */
static int seal_if_read_only(int fd)
{
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if ((flags & O_ACCMODE) != O_RDONLY || fstat(fd, &status) || !S_ISREG(status.st_mode) ||
        readlink(link, path, sizeof path - 1) < 0 || !is_same_file(path, &status) ||
        (status.st_uid != geteuid() && access(path, W_OK)))
        return 0;
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    int mount = (int)syscall(__NR_open_tree, AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC),
        copy = -1;
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", mount);
    int error = 0;
    if (mount < 0 ||
        syscall(__NR_mount_setattr, mount, "", AT_EMPTY_PATH, &read_only, sizeof read_only) ||
        (copy = open(link, flags | O_CLOEXEC)) < 0 ||
        lseek(copy, lseek(fd, 0, SEEK_CUR), SEEK_SET) < 0 || dup2(copy, fd) < 0)
        error = cannot("make descriptor %d read-only", fd);
    fdpass_close((int[]){mount, copy}, 2);
    return error;
}

int confine_descriptors(const struct layout *layout)
{
    static const char *const standard[] = {"input", "output", "error"};
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return cannot("list the open descriptors");
    int error = 0;
    for (struct dirent *entry; !error && (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] == '.' || (fcntl(fd, F_GETFD) & FD_CLOEXEC))
            continue;
        const char *danger = danger_of(fd, layout);
        if (danger && fd <= STDERR_FILENO) {
            log_msg("standard %s is %s, which the command must not hold; put a pipe in between",
                    standard[fd], danger);
            error = -EPERM;
        } else if (danger && fcntl(fd, F_SETFD, FD_CLOEXEC)) {
            error = cannot("close descriptor %d", fd);
        } else if (!danger) {
            error = seal_if_read_only(fd);
        }
    }
    closedir(directory);
    return error;
}

static const struct {
    int call, error;
    unsigned condition_count;
    struct scmp_arg_cmp condition;
} forbidden[] = {
    /* These type into the caller's terminal. */
    {SCMP_SYS(ioctl), EPERM, 1, INT_ARGUMENT_IS(1, TIOCSTI)},
    {SCMP_SYS(ioctl), EPERM, 1, INT_ARGUMENT_IS(1, TIOCLINUX)},
    /* vsock ignores network namespaces, and io_uring makes sockets unseen by this filter. */
    {SCMP_SYS(socket), EAFNOSUPPORT, 1, INT_ARGUMENT_IS(0, AF_VSOCK)},
    {SCMP_SYS(io_uring_setup), ENOSYS, 0, {0}},
    {SCMP_SYS(io_uring_enter), ENOSYS, 0, {0}},
    {SCMP_SYS(io_uring_register), ENOSYS, 0, {0}},
    /* With callout data, the kernel runs a helper on the host, and one of those asks DNS. */
    {SCMP_SYS(request_key), EPERM, 1, {2, SCMP_CMP_NE, 0, 0}},
};

/* A call through an ABI that is not in the filter kills its caller. */
static int add_other_abis(scmp_filter_ctx filter)
{
    switch (seccomp_arch_native()) {
    case SCMP_ARCH_X86_64: {
        int error = seccomp_arch_add(filter, SCMP_ARCH_X86);
        return error ? error : seccomp_arch_add(filter, SCMP_ARCH_X32);
    }
    case SCMP_ARCH_AARCH64:
        return seccomp_arch_add(filter, SCMP_ARCH_ARM);
    default:
        return 0;
    }
}

int confine_system_calls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int error = filter ? add_other_abis(filter) : -ENOMEM;
    for (size_t i = 0; !error && i < COUNT_OF(forbidden); i++)
        error =
            seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(forbidden[i].error), forbidden[i].call,
                                   forbidden[i].condition_count, &forbidden[i].condition);
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    errno = -error;
    return error ? cannot("install the system call filter") : 0;
}
