#include "cli/run/mount.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/run/layer.h"
#include "sys/fdpass.h"
#include "sys/log.h"
#include "sys/path.h"

/* An older glibc lacks it, and <linux/fcntl.h> cannot be included beside <fcntl.h>. */
#ifndef AT_RECURSIVE
#define AT_RECURSIVE 0x8000
#endif

int mount_bind(const char *source, const char *target, unsigned attributes)
{
    enum {
        WHOLE = AT_EMPTY_PATH | AT_RECURSIVE
    };
    struct mount_attr attr = {.attr_set = attributes | MOUNT_ATTR_NOSUID};
    int from = path_open(source);
    int to = from < 0 ? -1 : path_open(target);
    int copy = to < 0 ? -1
                      : (int)syscall(__NR_open_tree, from, "",
                                     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | WHOLE);
    int error = 0;
    if (copy < 0 || syscall(__NR_mount_setattr, copy, "", WHOLE, &attr, sizeof attr) ||
        syscall(__NR_move_mount, copy, "", to, "",
                MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH))
        error = cannot("mount %s on %s", source, target);
    fdpass_close((int[]){from, to, copy}, 3);
    return error;
}

static int mount_memory(const char *target, mode_t mode, unsigned long flags)
{
    char options[32];
    (void)snprintf(options, sizeof options, "mode=%o,size=64m", mode & 07777);
    return mount("postern", target, "tmpfs", MS_NOSUID | MS_NODEV | flags, options)
               ? cannot("mount a tmpfs on %s", target)
               : 0;
}

int mount_tmpfs(const char *target, mode_t mode)
{
    return mount_memory(target, mode, 0);
}

int mount_mask(const char *path)
{
    struct stat status;
    if (lstat(path, &status))
        return cannot("hide %s", path);
    return S_ISDIR(status.st_mode) ? mount_memory(path, status.st_mode, MS_RDONLY)
                                   : mount_bind("/dev/null", path, MOUNT_READ_ONLY);
}

/* A directory is named by its descriptor, since a path may hold the options' commas and colons. */
static int name_directory(struct buf *options, const char *before, const char *directory,
                          const char *name)
{
    char path[PATH_MAX];
    int fd = path_open(path_join(path, directory, name));
    buf_printf(options, "%s/proc/self/fd/%d", before, fd);
    return fd;
}

/*
 * With xino, a directory keeps its inode number when the kernel forgets it. Without volatile, the
 * unmount would wait until the whole of the layer's file system is on disk.
 */
int mount_overlay(const char *top, const char *lower, const char *layer, const char *target)
{
    struct buf options = {0};
    int fds[] = {-1, -1, -1, -1};
    buf_append_text(&options, "userxattr,xino=on,lowerdir=");
    if (top)
        fds[0] = name_directory(&options, "", top, ".");
    fds[1] = name_directory(&options, top ? ":" : "", lower, ".");
    if (layer) {
        fds[2] = name_directory(&options, ",volatile,upperdir=", layer, LAYER_FILES);
        fds[3] = name_directory(&options, ",workdir=", layer, LAYER_WORK);
    }
    struct statvfs filesystem;
    unsigned long flags = MS_NOSUID | MS_NODEV | (layer ? 0 : MS_RDONLY);
    if (fstatvfs(fds[1], &filesystem) == 0 && (filesystem.f_flag & ST_NOEXEC))
        flags |= MS_NOEXEC;
    int error = mount("postern", target, "overlay", flags, buf_text(&options)) ? -errno : 0;
    fdpass_close(fds, COUNT_OF(fds));
    buf_free(&options);
    return error;
}
