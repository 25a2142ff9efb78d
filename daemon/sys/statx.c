/* Keep <sys/stat.h> out of this file: in some C libraries it defines struct statx a second time. */
#include "sys/statx.h"

#include <errno.h>
#include <linux/fcntl.h>
#include <linux/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int statx_is_mount_root(const char *path, int flags)
{
    struct statx status;
    if (syscall(__NR_statx, AT_FDCWD, path, flags, 0, &status))
        return -errno;
    return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

int statx_birth_time(const char *path, struct timespec *out)
{
    struct statx status;
    if (syscall(__NR_statx, AT_FDCWD, path, 0, STATX_BTIME, &status))
        return -errno;
    if (!(status.stx_mask & STATX_BTIME))
        return -ENODATA;
    *out = (struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
    return 0;
}
