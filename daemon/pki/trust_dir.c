#include "pki/trust_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"

enum {
    MAX_LINK_DEPTH = 8
};

static int open_directory(int base, const char *path, unsigned depth);

/* A link is judged and read through one descriptor, so it cannot be swapped in between. */
// NOLINTNEXTLINE(misc-no-recursion): MAX_LINK_DEPTH bounds it
static int open_entry(int parent, const char *name, unsigned depth)
{
    if (mkdirat(parent, name, 0755) && errno != EEXIST)
        return -errno;
    int fd = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    struct stat status;
    char target[PATH_MAX] = "";
    int result;
    if (fstat(fd, &status) || !S_ISLNK(status.st_mode))
        return fd;
    if (depth == MAX_LINK_DEPTH || (status.st_uid != 0 && status.st_uid != geteuid()))
        result = -ELOOP;
    else if (readlinkat(fd, "", target, sizeof(target) - 1) < 0)
        result = -errno;
    else
        result = open_directory(parent, target, depth + 1);
    close(fd);
    return result;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int open_directory(int base, const char *path, unsigned depth)
{
    char names[PATH_MAX];
    if (snprintf(names, sizeof(names), "%s", path) >= (int)sizeof(names))
        return -ENAMETOOLONG;
    int fd = openat(base, *path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char *rest = names;
    for (char *name; fd >= 0 && (name = strtok_r(rest, "/", &rest));) {
        int parent = fd;
        fd = open_entry(parent, name, depth);
        close(parent);
    }
    return fd;
}

/* The descriptor keeps naming the directory that was checked; the last name is never followed. */
static int replace(int directory, const char *name, const struct buf *contents)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", directory, name);
    return contents->failed ? -ENOMEM : file_replace(path, contents, 0644);
}

static int write_files(int directory, const struct bundle *ca, const struct bundle *all)
{
    const struct {
        const char *name;
        void (*print)(const struct bundle *bundle, struct buf *out);
        const struct bundle *bundle;
    } files[] = {
        {TRUST_CA_NAME, bundle_print_pem, ca},
        {TRUST_CHROMIUM_NAME, bundle_print_chromium, ca},
        {TRUST_JAVA_NAME, bundle_print_java, all},
        {TRUST_BUNDLE_NAME, bundle_print_pem, all},
    };
    int error = 0;
    for (size_t i = 0; !error && i < COUNT_OF(files); i++) {
        struct buf contents = {0};
        files[i].print(files[i].bundle, &contents);
        error = replace(directory, files[i].name, &contents);
        buf_free(&contents);
    }
    return error;
}

int trust_dir_write(const char *path, const struct buf *ca, struct bundle *roots)
{
    struct bundle own = {0};
    bundle_add_pem(&own, ca);
    bundle_add_pem(roots, ca);
    mode_t mask = umask(022);
    int directory = open_directory(AT_FDCWD, path, 0);
    int error = directory < 0 ? directory : write_files(directory, &own, roots);
    umask(mask);
    if (directory >= 0)
        close(directory);
    buf_free(&own.entries);
    if (error)
        log_msg("cannot write the trust directory %s: %s", path,
                error == -ELOOP ? "the way there has another user's symbolic link, or a loop"
                                : strerror(-error));
    return error;
}
