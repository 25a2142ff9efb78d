#include "sys/state_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/log.h"
#include "sys/path.h"

int directory_make(const char *path)
{
    int fd = path_make_directory(path, S_IRWXU, NULL, NULL);
    return fd < 0 ? fd : close(fd);
}

const char *runs_dir_path(char path[RUNS_DIR_SIZE])
{
    snprintf(path, RUNS_DIR_SIZE, RUNS_DIR_PREFIX "%u", geteuid());
    return path;
}

int runs_dir_open(bool create)
{
    char path[RUNS_DIR_SIZE];
    return directory_open_private(runs_dir_path(path), create);
}

int directory_open_private(const char *path, bool create)
{
    if (create && mkdir(path, 0700) < 0 && errno != EEXIST)
        return -errno;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    struct stat status;
    if (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 077))
        return fd;
    close(fd);
    return -EPERM;
}

static bool is_empty(const char *path)
{
    DIR *dir = opendir(path);
    if (!dir)
        return false;
    int entries = 0;
    while (entries <= 2 && readdir(dir))
        entries++;
    closedir(dir);
    return entries <= 2;
}

/* Returns what keeps the directory from being private, or NULL. */
static const char *make_private(const struct state_dir *dir)
{
    struct stat status;
    if (fstat(dir->fd, &status) < 0)
        return strerror(errno);
    if (status.st_uid != geteuid())
        return "it belongs to another user";
    /* A directory with other contents or a sticky bit is not ours to change. */
    if ((status.st_mode & 077) && !(status.st_mode & S_ISVTX) && is_empty(dir->path))
        return fchmod(dir->fd, 0700) < 0 ? strerror(errno) : NULL;
    return status.st_mode & 022 ? "other users can write to it" : NULL;
}

static int open_locked(struct state_dir *dir, const char *path)
{
    int error = directory_make(path);
    if (error)
        return error;
    dir->path = realpath(path, NULL);
    if (!dir->path)
        return -errno;
    dir->fd = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir->fd < 0)
        return -errno;
    if (flock(dir->fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    return 0;
}

int state_dir_open(struct state_dir *dir, const char *path)
{
    *dir = (struct state_dir){.fd = -1};
    int error = open_locked(dir, path);
    const char *fault = error ? strerror(-error) : make_private(dir);
    if (!fault)
        return 0;
    if (error == -EBUSY)
        log_msg("another postern is already running with the state directory %s", path);
    else
        log_msg("cannot use %s as the state directory: %s; choose another with --state-dir", path,
                fault);
    state_dir_close(dir);
    return error ? error : -EPERM;
}

int state_dir_open_temporary(struct state_dir *dir)
{
    char parent[RUNS_DIR_SIZE], path[2 * RUNS_DIR_SIZE];
    snprintf(path, sizeof path, "%s/" RUN_DIR_PREFIX "XXXXXX", runs_dir_path(parent));
    int error = runs_dir_open(true);
    if (error >= 0) {
        close(error);
        error = mkdtemp(path) ? 0 : -errno;
    }
    if (error) {
        log_msg("cannot make a state directory in %s: %s; choose one with --state-dir", parent,
                error == -EPERM ? "it is not private to this user" : strerror(-error));
        return error;
    }
    error = state_dir_open(dir, path);
    if (error)
        rmdir(path);
    dir->temporary = !error;
    return error;
}

const char *state_name_for(char name[NAME_MAX + 1], const char *kind, const char *sandbox,
                           uint32_t instance)
{
    (void)snprintf(name, NAME_MAX + 1, "%.10s-%.230s@%u", kind, sandbox, instance);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
    return name;
}

void state_dir_close(struct state_dir *dir)
{
    if (!dir->path)
        return;
    if (dir->temporary) {
        unlinkat(dir->fd, STATE_HEAD_NAME, 0);
        unlinkat(dir->fd, STATE_LEDGER_NAME, 0);
        rmdir(dir->path);
    }
    if (dir->fd >= 0)
        close(dir->fd);
    free(dir->path);
    *dir = (struct state_dir){0};
}
