#include "ipc/instances.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/files.h"

static int entry_path(char path[2 * RUNS_DIR_SIZE], const char *suffix, bool create)
{
    char parent[RUNS_DIR_SIZE];
    int fd = runs_dir_open(create);
    if (fd < 0)
        return fd;
    close(fd);
    snprintf(path, (size_t)2 * RUNS_DIR_SIZE, "%s/" INSTANCE_PREFIX "%.6s", runs_dir_path(parent),
             suffix);
    return 0;
}

int instances_join(struct instance_entry *entry, const char *state_dir, const char *log)
{
    int error = entry_path(entry->path, "XXXXXX", true);
    if (error)
        return error;
    entry->fd = mkostemp(entry->path, O_CLOEXEC);
    if (entry->fd < 0) {
        entry->path[0] = '\0';
        return -errno;
    }
    /* systemd-tmpfiles spares a file with the sticky bit, however old. */
    (void)fchmod(entry->fd, S_ISVTX | 0600);
    /* Locked before it is filled: an empty entry is never taken for a dead one. */
    if (flock(entry->fd, LOCK_EX) == 0 &&
        dprintf(entry->fd, "%s%c%s%c", state_dir, 0, log ? log : "", 0) > 0)
        return 0;
    error = -errno;
    instances_leave(entry);
    return error;
}

void instances_leave(struct instance_entry *entry)
{
    if (!entry->path[0])
        return;
    unlink(entry->path);
    close(entry->fd);
    entry->path[0] = '\0';
}

bool instances_read(const char *path, struct buf *paths)
{
    return file_read_regular(path, (size_t)2 * PATH_MAX, paths) == 0 && buf_size(paths) > 0 &&
           buf_data(paths)[buf_size(paths) - 1] == '\0';
}

static void list_entry(const char *path, struct buf *paths)
{
    struct buf text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (instances_read(path, &text)) {
        if (flock(fd, LOCK_SH | LOCK_NB) == 0)
            unlink(path);
        else
            buf_append(paths, buf_data(&text), buf_size(&text));
    }
    buf_free(&text);
    close(fd);
}

void instances_list(const struct instance_entry *own, struct buf *paths)
{
    char pattern[2 * RUNS_DIR_SIZE];
    glob_t found;
    if (entry_path(pattern, "*", false) || glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (strcmp(found.gl_pathv[i], own->path) != 0)
            list_entry(found.gl_pathv[i], paths);
    }
    globfree(&found);
}
