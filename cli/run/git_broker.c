#include "cli/run/git_broker.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "sys/files.h"
#include "sys/path.h"
#include "wire/git_config.h"

/* The call that the C library makes for rename(3), and which of its arguments is the new name. */
#if defined(SYS_rename)
#define RENAME_CALL SYS_rename
#define NEW_NAME 1
#elif defined(SYS_renameat)
#define RENAME_CALL SYS_renameat
#define NEW_NAME 3
#else
#define RENAME_CALL SYS_renameat2
#define NEW_NAME 3
#endif

static const char *const submodule_keys[] = {"submodule.*.url", NULL};

int git_broker_open(const struct layout *layout)
{
    bool needed = false;
    places_each (place, &layout->places)
        needed |= place->is_git_config;
    if (!needed)
        return -1;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RENAME_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &(struct sock_fprog){COUNT_OF(code), code});
}

/* The place of the configuration that the call would replace, if any. */
static const struct place *find_config(const struct seccomp_notif *call,
                                       const struct layout *layout)
{
    char name[PATH_MAX] = "", path[PATH_MAX];
    struct iovec local = {name, sizeof name - 1};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in the other process
    struct iovec remote = {(void *)(uintptr_t)call->data.args[NEW_NAME], sizeof name - 1};
    struct stat wanted, status;
    if (process_vm_readv((pid_t)call->pid, &local, 1, &remote, 1, 0) <= 0 ||
        strcmp(path_name(name), "config") != 0 ||
        snprintf(path, sizeof path, "/proc/%u/%s/%s", call->pid, *name == '/' ? "root" : "cwd",
                 name) >= PATH_MAX ||
        stat(path, &wanted))
        return NULL;
    places_each (place, &layout->places)
        if (place->is_git_config && stat(place->path, &status) == 0 &&
            status.st_dev == wanted.st_dev && status.st_ino == wanted.st_ino)
            return place;
    return NULL;
}

/* Returns the descriptor, or -1. */
static int open_and_read(int directory, const char *name, int flags, struct buf *text)
{
    struct stat status;
    int fd = openat(directory, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                   file_read_to_end(fd, GIT_CONFIG_MAX_BYTES, text) == 0))
        return fd;
    close(fd);
    return -1;
}

/* It writes in place, under git's own lock, since a new file would have no mount on it. */
static bool apply_if_allowed(int git, bool is_writable)
{
    struct buf before = {0}, after = {0};
    int config = open_and_read(git, "config", O_RDWR, &before);
    int lock = open_and_read(git, "config.lock", O_RDONLY, &after);
    ssize_t size = (ssize_t)buf_size(&after);
    bool applied =
        config >= 0 && lock >= 0 && size > 0 &&
        (is_writable || git_config_change_is_harmless(&before, &after, submodule_keys)) &&
        posix_fallocate(config, 0, size) == 0 &&
        pwrite(config, buf_data(&after), (size_t)size, 0) == size && ftruncate(config, size) == 0 &&
        unlinkat(git, "config.lock", 0) == 0;
    if (config >= 0)
        close(config);
    if (lock >= 0)
        close(lock);
    buf_free(&before);
    buf_free(&after);
    return applied;
}

/* A copy of the git directory's mount, without those beneath it, leads to the file itself. */
static bool replace_config(const struct place *config)
{
    char parent[PATH_MAX];
    int directory = path_open(path_parent(parent, config->path));
    if (directory < 0)
        return false;
    int git = (int)syscall(__NR_open_tree, directory, "",
                           OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    bool applied = git >= 0 && apply_if_allowed(git, config->kind == PLACE_WRITE);
    if (git >= 0)
        close(git);
    close(directory);
    return applied;
}

void git_broker_serve(int fd, const struct layout *layout)
{
    struct seccomp_notif call = {0};
    if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return;
    const struct place *config = find_config(&call, layout);
    struct seccomp_notif_resp answer = {
        .id = call.id,
        .flags = config && replace_config(config) ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE,
    };
    ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
