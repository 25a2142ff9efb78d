#include "cli/log/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/log.h"

enum {
    FOLLOW_MS = 100
};

static int read_to_end(int fd, struct lines *lines)
{
    char block[64 * KIB];
    for (;;) {
        /* The read may wait for long, and what came before it should be seen meanwhile. */
        if (fflush(stdout) != 0 || ferror(stdout))
            return -EPIPE;
        ssize_t size = read(fd, block, sizeof block);
        if (size <= 0)
            return size < 0 ? -errno : 0;
        int error = lines_feed(lines, block, (size_t)size);
        if (error)
            return error;
    }
}

/* The daemon writes to the old file for a moment after a rotation, but not once the new has data.
 */
static int open_successor(const char *path, const struct stat *current)
{
    struct stat named;
    if (stat(path, &named) < 0 || named.st_size == 0 ||
        (named.st_dev == current->st_dev && named.st_ino == current->st_ino))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC);
}

static int follow(int fd, const char *path, struct lines *lines)
{
    int error = 0;
    for (struct stat status; !error && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);) {
        int successor = open_successor(path, &status);
        if (status.st_size < lseek(fd, 0, SEEK_CUR)) {
            log_msg("%s has become shorter; reading it from its start", path);
            error = lines_finish(lines);
            lseek(fd, 0, SEEK_SET);
        }
        error = error ? error : read_to_end(fd, lines);
        if (successor >= 0) {
            error = error ? error : lines_finish(lines);
            dup2(successor, fd);
            close(successor);
        } else if (poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_MS) > 0) {
            break; /* Nobody reads any more. */
        }
    }
    return error;
}

static int read_file(const struct source *source, const char *path, bool follows)
{
    bool is_input = strcmp(path, "-") == 0;
    int fd = is_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        log_msg("cannot open %s: %s", path, strerror(errno));
        return -ENOENT;
    }
    struct lines lines = {.place.file = is_input ? "standard input" : path,
                          .on_line = source->on_line,
                          .context = source->context};
    int error = read_to_end(fd, &lines);
    if (!error && follows && !is_input)
        error = follow(fd, path, &lines);
    error = error ? error : lines_finish(&lines);
    if (error && error != -EPIPE && error != -ECANCELED)
        log_msg("cannot read %s: %s", lines.place.file,
                lines.fault ? lines.fault : strerror(-error));
    lines_free(&lines);
    close(fd);
    return error;
}

int source_read(const struct source *source)
{
    int error = 0;
    for (size_t i = 0; i < source->count && !error; i++)
        error = read_file(source, source->paths[i], source->follow && i + 1 == source->count);
    return error;
}
