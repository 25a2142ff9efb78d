#include "sys/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sys/fdpass.h"

enum {
    MAX_LINKS = 40 /* the kernel's */
};

struct walk {
    char done[PATH_MAX]; /* without links; empty for the root */
    char rest[PATH_MAX];
    unsigned links;
    mode_t make_mode; /* of the directories that are missing; zero to make none */
};

bool path_within(const char *path, const char *directory)
{
    size_t size = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, size) == 0 && (path[size] == '/' || !path[size]);
}

char *path_join(char out[PATH_MAX], const char *directory, const char *name)
{
    size_t size = *name == '/' ? 0 : strlen(directory), name_size = strlen(name);
    bool slash = *name != '/' && strcmp(directory, "/") != 0;
    *out = '\0';
    if (size + slash + name_size < PATH_MAX)
        memcpy(stpcpy(mempcpy(out, directory, size), slash ? "/" : ""), name, name_size + 1);
    return out;
}

char *path_parent(char out[PATH_MAX], const char *path)
{
    const char *slash = strrchr(path, '/');
    (void)snprintf(out, PATH_MAX, "%.*s", slash && slash > path ? (int)(slash - path) : 1, path);
    return out;
}

/* This takes one call where realpath() takes one for each component. */
static bool is_canonical(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    if (strstr(path, "//") || strstr(path, "/./") || strstr(path, "/..") ||
        strchr("/.", path[strlen(path) - 1]))
        return false;
    int fd = (int)syscall(__NR_openat2, AT_FDCWD, path, &how, sizeof how);
    return fd >= 0 ? close(fd) == 0 : errno == ENOENT;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_resolve(char out[PATH_MAX], const char *path)
{
    char start[PATH_MAX], real[PATH_MAX];
    if (*path != '/' || !*path_join(start, "", path))
        return false;
    if (is_canonical(path))
        return *path_join(out, "", path);
    while (!realpath(*start ? start : "/", real)) {
        if (errno != ENOENT)
            return false;
        *strrchr(start, '/') = '\0';
    }
    const char *rest = path + strlen(start);
    rest += strspn(rest, "/");
    if (strstr(rest, "..") || !*path_join(out, real, *rest ? rest : real))
        return false;
    for (char *end = out + strlen(out) - 1; end > out && *end == '/'; end--)
        *end = '\0';
    return true;
}

char *path_expand(char out[PATH_MAX], const char *path, const char *home)
{
    bool at_home = *home && path[0] == '~' && (!path[1] || path[1] == '/');
    if (snprintf(out, PATH_MAX, "%s%s", at_home ? home : "", path + at_home) >= PATH_MAX)
        *out = '\0';
    return out;
}

static int open_by_components(const char *path)
{
    int fd = open(*path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
    while (fd >= 0 && *(path += strspn(path, "/"))) {
        char name[PATH_MAX];
        size_t size = strcspn(path, "/");
        (void)snprintf(name, sizeof(name), "%.*s", (int)size, path);
        path += size;
        /* A link opens as itself, and nothing can be opened below it. */
        int next = openat(fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), error = errno;
        close(fd);
        errno = error;
        fd = next;
    }
    return fd;
}

int path_open(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(__NR_openat2, AT_FDCWD, path, &how, sizeof how);
    /* systemd's RestrictSUIDSGID= takes openat2() away from a service. */
    return fd < 0 && errno == ENOSYS && *path ? open_by_components(path) : fd;
}

static void ascend(struct walk *walk)
{
    char *slash = strrchr(walk->done, '/');
    if (slash)
        *slash = '\0';
}

static int prepend(struct walk *walk, const char *path)
{
    char joined[PATH_MAX];
    int size = snprintf(joined, sizeof(joined), "%s/%s", path, walk->rest);
    if (size < 0 || size >= PATH_MAX)
        return -ENAMETOOLONG;
    memcpy(walk->rest, joined, (size_t)size + 1);
    if (*path == '/')
        walk->done[0] = '\0';
    return 0;
}

static void make_missing(const struct walk *walk)
{
    char parent[PATH_MAX];
    int fd = path_open(path_parent(parent, walk->done));
    mkdirat(fd, path_name(walk->done), walk->make_mode);
    fdpass_close(&fd, 1);
}

/* A link is looked at and read through one descriptor, so it cannot be swapped in between. */
static int arrive(struct walk *walk, path_visitor *visit, void *context)
{
    struct stat status;
    if (walk->make_mode)
        make_missing(walk);
    if (lstat(walk->done, &status))
        return -errno;
    if (!S_ISLNK(status.st_mode))
        return visit ? visit(context, walk->done, &status, NULL) : 0;
    if (++walk->links > MAX_LINKS)
        return -ELOOP;
    char target[PATH_MAX] = "";
    int link = path_open(walk->done);
    if (link < 0 || fstat(link, &status) || readlinkat(link, "", target, sizeof(target) - 1) < 0) {
        int error = -errno;
        fdpass_close(&link, 1);
        return error;
    }
    close(link);
    int error = visit ? visit(context, walk->done, &status, target) : 0;
    ascend(walk);
    return error ? error : prepend(walk, target);
}

static int walk_path(struct walk *walk, const char *path, path_visitor *visit, void *context)
{
    char cwd[PATH_MAX];
    int error = prepend(walk, path);
    if (!error && *path != '/')
        error = getcwd(cwd, sizeof(cwd)) ? prepend(walk, cwd) : -errno;
    while (!error && walk->rest[0]) {
        size_t size = strcspn(walk->rest, "/");
        size_t used = strlen(walk->done);
        bool dots = size <= 2 && strspn(walk->rest, ".") == size;
        if (used + size + 2 > PATH_MAX)
            return -ENAMETOOLONG;
        if (!dots)
            (void)snprintf(walk->done + used, PATH_MAX - used, "/%.*s", (int)size, walk->rest);
        else if (size == 2)
            ascend(walk);
        memmove(walk->rest, walk->rest + size + 1, strlen(walk->rest + size));
        if (!dots)
            error = arrive(walk, visit, context);
    }
    return error;
}

int path_walk(const char *path, path_visitor *visit, void *context)
{
    return walk_path(&(struct walk){0}, path, visit, context);
}

int path_make_directory(const char *path, mode_t mode, path_visitor *visit, void *context)
{
    struct walk walk = {.make_mode = mode};
    int error = walk_path(&walk, path, visit, context);
    int fd = error ? error : path_open(*walk.done ? walk.done : "/");
    return error || fd >= 0 ? fd : -errno;
}

const struct dirent *listing_next(DIR *listing)
{
    struct dirent *entry;
    while (listing && (entry = readdir(listing))) {
        struct stat status;
        if (entry->d_type == DT_UNKNOWN &&
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            entry->d_type = IFTODT(status.st_mode);
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry;
    }
    if (listing)
        closedir(listing);
    return NULL;
}

void paths_add(struct buf *paths, const char *path)
{
    buf_append(paths, path, strlen(path) + 1);
}

bool paths_have(const struct buf *paths, const char *path)
{
    paths_each (each, paths)
        if (strcmp(each, path) == 0)
            return true;
    return false;
}

const char *paths_next(const struct buf *paths, const char *previous)
{
    const char *first = (const char *)buf_data(paths);
    const char *next = previous ? previous + strlen(previous) + 1 : first;
    return next < first + buf_size(paths) ? next : NULL;
}
