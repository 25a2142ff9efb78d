#include "sys/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK_BYTES (64 * KIB)

/* The size is not taken from stat(): pipes and files under /proc have none. */
int file_read_to_end(int fd, size_t limit, struct buf *out)
{
    for (size_t total = 0; total <= limit;) {
        uint8_t *room = buf_reserve(out, CHUNK_BYTES);
        if (!room)
            return -ENOMEM;
        ssize_t size = read(fd, room, CHUNK_BYTES);
        if (size < 0 && errno == EINTR)
            continue;
        if (size <= 0)
            return size ? -errno : 0;
        buf_commit(out, (size_t)size);
        total += (size_t)size;
    }
    return -EFBIG;
}

int file_read(const char *path, size_t limit, struct buf *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int result = file_read_to_end(fd, limit, out);
    close(fd);
    return result;
}

int file_read_regular(const char *path, size_t limit, struct buf *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    struct stat status;
    bool regular = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    int result = regular ? file_read_to_end(fd, limit, out) : -ESPIPE;
    close(fd);
    return result;
}

int file_set(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int error = write(fd, text, strlen(text)) < 0 ? -errno : 0;
    close(fd);
    return error;
}

static int write_whole(int fd, const struct buf *contents)
{
    for (size_t done = 0; done < buf_size(contents);) {
        ssize_t size = write(fd, buf_data(contents) + done, buf_size(contents) - done);
        if (size < 0)
            return -errno;
        done += (size_t)size;
    }
    return contents->failed ? -ENOMEM : 0;
}

static int open_draft(char draft[PATH_MAX], const char *path)
{
    if (snprintf(draft, PATH_MAX, "%s.XXXXXX", path) >= PATH_MAX)
        return -ENAMETOOLONG;
    int fd = mkostemp(draft, O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int file_check_replace(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return -EISDIR;
    char draft[PATH_MAX];
    int fd = open_draft(draft, path);
    if (fd < 0)
        return fd;
    close(fd);
    unlink(draft);
    return 0;
}

int file_replace(const char *path, const struct buf *contents, mode_t mode)
{
    char draft[PATH_MAX];
    int fd = open_draft(draft, path);
    if (fd < 0)
        return fd;
    int error = write_whole(fd, contents);
    if (!error && (fchmod(fd, mode) < 0 || fsync(fd) < 0 || rename(draft, path) < 0))
        error = -errno;
    close(fd);
    if (error)
        unlink(draft);
    return error;
}
