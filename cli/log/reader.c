#include "cli/log/reader.h"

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

static bool starts_with(const struct line *line, const char *prefix)
{
    return line->size >= strlen(prefix) && memcmp(line->text, prefix, strlen(prefix)) == 0;
}

bool line_is_message(const struct line *line)
{
    return line->size == 0 || starts_with(line, "postern: ");
}

static const char *encoding_fault(const struct line *first)
{
    if (starts_with(first, "\xff\xfe") || starts_with(first, "\xfe\xff"))
        return "it was saved as UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`";
    if (starts_with(first, "\x1f\x8b"))
        return "it is compressed; pipe it through `zcat -f`, and give - as the file";
    return NULL;
}

static int deliver(struct lines *lines, bool ended)
{
    static const char mark[] = "\xef\xbb\xbf";
    lines->position.line++;
    struct line line = {lines->position, (const char *)buf_data(&lines->partial),
                        buf_size(&lines->partial), ended, NULL};
    if (line.position.line == 1 && (lines->fault = encoding_fault(&line)))
        return -EBADMSG;
    /* A byte order mark may be on any line, since files may have been joined. */
    if (starts_with(&line, mark)) {
        line.text += strlen(mark);
        line.size -= strlen(mark);
    }
    if (line.size > 0 && line.text[line.size - 1] == '\r')
        line.size--;

    json_t *value = json_loadb(line.text, line.size, 0, NULL);
    line.record = json_is_object(value) ? value : NULL;
    int error = lines->on_line(lines->context, &line);
    json_decref(value);
    buf_clear(&lines->partial);
    return error;
}

int lines_feed(struct lines *lines, const void *data, size_t size)
{
    const char *bytes = data;
    for (size_t at = 0; at < size; at++) {
        const char *newline = memchr(bytes + at, '\n', size - at);
        size_t part = newline ? (size_t)(newline - bytes) - at : size - at;
        if (buf_size(&lines->partial) + part > LINE_MAX_BYTES) {
            lines->fault = "a line is longer than 4 MiB, which no record is";
            return -EBADMSG;
        }
        buf_append(&lines->partial, bytes + at, part);
        if (lines->partial.failed)
            return -ENOMEM;
        at += part;
        int error = newline ? deliver(lines, true) : 0;
        if (error)
            return error;
    }
    return 0;
}

int lines_finish(struct lines *lines)
{
    int error = buf_size(&lines->partial) > 0 ? deliver(lines, false) : 0;
    lines->position.line = 0;
    return error;
}

void lines_free(struct lines *lines)
{
    buf_free(&lines->partial);
}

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

/* After a rotation the daemon may still write to the old file, until the new one has data. */
static int open_successor(const char *path, const struct stat *current)
{
    struct stat named;
    if (stat(path, &named) < 0 || named.st_size == 0 ||
        (named.st_dev == current->st_dev && named.st_ino == current->st_ino))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC);
}

static int follow_file(int fd, const char *path, struct lines *lines)
{
    for (struct stat status; fstat(fd, &status) == 0 && S_ISREG(status.st_mode);) {
        int error;
        if (status.st_size < lseek(fd, 0, SEEK_CUR)) {
            log_msg("%s has become shorter; reading it from its start", path);
            lseek(fd, 0, SEEK_SET);
            if ((error = lines_finish(lines)))
                return error;
        }
        int successor = open_successor(path, &status);
        error = read_to_end(fd, lines);
        if (successor >= 0) {
            dup2(successor, fd);
            close(successor);
        }
        if (error || (successor >= 0 && (error = lines_finish(lines))))
            return error;
        if (successor < 0 && poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_MS) > 0)
            break; /* Standard output has no reader any more. */
    }
    return lines_finish(lines);
}

static int read_file(const char *path, bool follow, line_visitor *on_line, void *context)
{
    bool is_input = strcmp(path, "-") == 0;
    int fd = is_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        log_msg("cannot open %s: %s", path, strerror(errno));
        return -ENOENT;
    }
    struct lines lines = {
        {.file = is_input ? "standard input" : path}, on_line, .context = context};
    int error = read_to_end(fd, &lines);
    if (!error)
        error = follow && !is_input ? follow_file(fd, path, &lines) : lines_finish(&lines);
    if (error && error != -EPIPE && error != -ECANCELED)
        log_msg("cannot read %s: %s", lines.position.file,
                lines.fault ? lines.fault : strerror(-error));
    lines_free(&lines);
    close(fd);
    return error;
}

int reader_read_files(struct text_list paths, bool follow, line_visitor *on_line, void *context)
{
    int error = 0;
    for (size_t i = 0; i < paths.count && !error; i++)
        error = read_file(paths.items[i], follow && i + 1 == paths.count, on_line, context);
    return error;
}
