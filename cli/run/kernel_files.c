/* The command's /proc, /sys and /dev. */
#include <errno.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

static int mount_proc(const char *target)
{
    if (mount("proc", target, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0)
        return 0;
    int error = cannot("mount a fresh /proc");
    if (error == -EPERM)
        log_msg("a container that masks parts of /proc forbids this; unmask them (Docker's "
                "systempaths=unconfined), or use `postern daemon --all` beside it");
    return error;
}

/* Uid 0 owns the disks' device files, and needs no capability to open them. */
static int mount_few_devices(const char *dev)
{
    static const char *const devices[] = {"null", "zero", "full", "random", "urandom", "tty"};
    static const char *const links[][2] = {
        {"/proc/self/fd", "fd"},       {"/proc/self/fd/0", "stdin"}, {"/proc/self/fd/1", "stdout"},
        {"/proc/self/fd/2", "stderr"}, {"pts/ptmx", "ptmx"},
    };
    char host[PATH_MAX], own[PATH_MAX];
    int error = mount_tmpfs(dev, 0755);
    for (size_t i = 0; !error && i < COUNT_OF(devices); i++)
        if (access(path_join(host, "/dev", devices[i]), F_OK) == 0)
            error = mknod(path_join(own, dev, devices[i]), S_IFREG, 0)
                        ? cannot("make %s", host)
                        : mount_bind(host, own, MOUNT_DEVICES);
    for (size_t i = 0; !error && i < COUNT_OF(links); i++)
        if (symlink(links[i][0], path_join(own, dev, links[i][1])))
            error = cannot("make /dev/%s", links[i][1]);
    if (error)
        return error;
    if (mkdir(path_join(own, dev, "pts"), 0755) || mkdir(path_join(own, dev, "shm"), 0755) ||
        mknod(path_join(own, dev, "console"), S_IFREG, 0))
        return cannot("make %s", own);
    return 0;
}

/*
 * The user's other terminals are out of reach, since what is typed there could be read. The
 * caller's own appears as the console, where ttyname() finds it.
 */
static int mount_dev(const char *dev)
{
    char own[PATH_MAX];
    const char *terminal = NULL;
    for (int fd = 0; !terminal && fd <= STDERR_FILENO; fd++)
        terminal = ttyname(fd);
    int error = geteuid() == 0 ? mount_few_devices(dev) : mount_bind("/dev", dev, MOUNT_DEVICES);
    if (error)
        return error;
    if (access(path_join(own, dev, "pts"), F_OK) == 0 &&
        mount("devpts", own, "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666"))
        return cannot("mount /dev/pts");
    return terminal && access(path_join(own, dev, "console"), F_OK) == 0
               ? mount_bind(terminal, own, MOUNT_DEVICES)
               : 0;
}

/* A user may own part of the cgroup tree, and with it the power to freeze or kill postern. */
int kernel_files_mount(const char *path, const char *target)
{
    if (strcmp(path, "/proc") == 0)
        return mount_proc(target);
    return strcmp(path, "/dev") == 0 ? mount_dev(target)
                                     : mount_bind(path, target, MOUNT_READ_ONLY);
}

/*
 * Uid 0 may write the machine's sysctls, such as core_pattern. In a nested user namespace it could
 * mount a cgroup tree afresh, so it gets none: this limit binds only the sandbox.
 */
int kernel_files_restrain_root(void)
{
    static const char *const controls[] = {
        "/proc/sys",  "/proc/sysrq-trigger", "/proc/irq",    "/proc/bus",    "/proc/fs",
        "/proc/acpi", "/proc/scsi",          "/proc/driver", "/proc/asound", "/proc/dynamic_debug",
    };
    if (geteuid() != 0)
        return 0;
    if ((errno = -file_set("/proc/sys/user/max_user_namespaces", "0")))
        return cannot("forbid nested user namespaces");
    if (mount(NULL, "/dev", NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL))
        return cannot("make /dev read-only");
    int error = 0;
    for (size_t i = 0; !error && i < COUNT_OF(controls); i++)
        if (access(controls[i], F_OK) == 0)
            error = mount_bind(controls[i], controls[i], MOUNT_READ_ONLY);
    return error;
}
