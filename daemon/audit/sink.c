#include "audit/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "audit/format.h"

/* How far back a file is searched for its last record. No record comes near this size. */
#define TAIL_MAX (4 * MIB)
#define TAIL_FIRST (16 * KIB)

/* What the next record must say of its place, beyond `prev`. */
struct seam {
    bool resumed;                      /* it is the first here, of a chain that began elsewhere */
    bool unended;                      /* the last line lacks its newline */
    char prev_record[SHA256_HEX_SIZE]; /* if that line is torn: the last whole record's hash */
};

static void start_chain(struct audit_head *head)
{
    head->seq = 0;
    memset(head->hash, '0', SHA256_HEX_SIZE - 1);
    head->hash[SHA256_HEX_SIZE - 1] = '\0';
}

/* Another worker may have written anything there. */
static struct audit_head shared_head(const struct sink *sink)
{
    struct audit_head head = sink->chain->head;
    head.hash[SHA256_HEX_SIZE - 1] = '\0';
    if (head.seq == 0 || strspn(head.hash, "0123456789abcdef") != SHA256_HEX_SIZE - 1)
        start_chain(&head);
    return head;
}

/* Appends the line for the record at `members`, advances `head`, and returns the bytes used. */
static size_t chain_record(struct buf *out, struct audit_head *head, struct seam *seam,
                           const uint8_t *members, size_t available)
{
    size_t size = (size_t)((const uint8_t *)memchr(members, '\n', available) - members);
    buf_append(out, "\n", seam->unended);
    size_t start = buf_size(out);
    buf_append_text(out, AUDIT_LINE_START);
    buf_append_number(out, ++head->seq);
    buf_append(out, members, size);
    if (seam->resumed && head->seq > 1)
        buf_append_text(out, ",\"resumed\":true");
    if (seam->prev_record[0])
        buf_printf(out, ",\"prev_record\":\"%s\"", seam->prev_record);
    *seam = (struct seam){0};
    buf_append_text(out, ",\"prev\":\"");
    buf_append_text(out, head->hash);
    buf_append_text(out, "\"}");
    if (text_sha256(head->hash, buf_data(out) + start, buf_size(out) - start) < 0)
        out->failed = true;
    buf_append(out, "\n", 1);
    return size + 1;
}

/* The `seq` of a whole record; zero for anything else. */
static uint64_t seq_of(const char *line, size_t size)
{
    json_t *record = json_loadb(line, size, 0, NULL);
    json_int_t seq = json_integer_value(json_object_get(record, "seq"));
    json_decref(record);
    return seq > 0 ? (uint64_t)seq : 0;
}

/*
 * The chain goes on from the last line, even a torn one, and the numbers from the last whole
 * record, or from `head` if the file has none. Returns false if `tail` does not reach back that
 * far.
 */
static bool head_from_tail(struct audit_head *head, struct seam *seam, const char *tail,
                           size_t size, bool whole_file)
{
    bool unended = tail[size - 1] != '\n';
    const char *end = tail + size - !unended;
    char last_hash[SHA256_HEX_SIZE];
    for (bool last = true;; last = false) {
        const char *newline = memrchr(tail, '\n', (size_t)(end - tail));
        if (!newline && !whole_file)
            return false;
        const char *line = newline ? newline + 1 : tail;
        size_t line_size = (size_t)(end - line) - (end > line && end[-1] == '\r');
        struct audit_head found = {.seq = seq_of(line, line_size)};
        if (text_sha256(found.hash, line, line_size) < 0)
            return false;
        if (last)
            memcpy(last_hash, found.hash, sizeof last_hash);
        if (found.seq || !newline) {
            *head = found.seq ? found : *head;
            *seam = (struct seam){.resumed = !found.seq, .unended = unended};
            if (!last || !found.seq)
                memcpy(seam->prev_record, head->hash, sizeof head->hash);
            memcpy(head->hash, last_hash, sizeof last_hash);
            return true;
        }
        end = newline;
    }
}

/* Learns the head from a file that is new to us or that another writer has changed. */
static int read_head(const struct sink *sink, size_t file_size, struct audit_head *head,
                     struct seam *seam)
{
    for (size_t wanted = TAIL_FIRST; wanted <= TAIL_MAX; wanted *= 4) {
        size_t size = wanted < file_size ? wanted : file_size;
        char *tail = malloc(size);
        if (!tail)
            return -ENOMEM;
        bool read = pread(sink->fd, tail, size, (off_t)(file_size - size)) == (ssize_t)size;
        bool found = read && head_from_tail(head, seam, tail, size, size == file_size);
        free(tail);
        if (found || !read)
            return found ? 0 : -EIO;
    }
    return -EBADMSG;
}

/*
 * Another writer only adds to the chain. If the file has lost what we wrote, going on from its new
 * end would hide that, so the chain goes on from our own head and stays broken there.
 */
static void keep_own_head(const struct sink *sink, struct audit_head *head, struct seam *seam)
{
    const char *record = seam->prev_record[0] ? seam->prev_record : head->hash;
    struct audit_head own = shared_head(sink);
    if (sink->chain->size < 0 || head->seq > own.seq ||
        (head->seq == own.seq && strcmp(record, own.hash) == 0))
        return;
    *head = own;
    *seam = (struct seam){.unended = seam->unended};
}

/*
 * The worker cannot cut the file back, so it reserves the room first, and a full disk then tears no
 * line. A file system that cannot reserve is written to all the same.
 */
static int reserve(struct sink *sink, off_t size, size_t more)
{
    if (size != sink->chain->size)
        sink->reserved = sink->room_known_until = 0;
    off_t needed = (off_t)more, ample = needed + MIN(size / 8, (off_t)MIB);
    if (size + needed <= sink->reserved)
        return 0;
    if (fallocate(sink->fd, FALLOC_FL_KEEP_SIZE, size, ample) == 0)
        sink->reserved = size + ample;
    else if (fallocate(sink->fd, FALLOC_FL_KEEP_SIZE, size, needed) && errno != EOPNOTSUPP)
        return -errno;
    return 0;
}

/* It looks more often as the room runs out. */
static void measure_room(struct sink *sink, off_t size)
{
    struct statfs disk;
    if (size < sink->room_known_until || fstatfs(sink->fd, &disk) < 0 || !disk.f_blocks)
        return;
    sink->room = (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize;
    sink->room_known_until = size + (off_t)MIN(sink->room / 16, 64 * KIB);
}

/* Returns how many bytes were written, and sets `*error` if those are not all. */
static size_t append_lines(const struct sink *sink, const struct buf *lines, int *error)
{
    size_t done = 0;
    while (!*error && done < buf_size(lines)) {
        ssize_t size = write(sink->fd, buf_data(lines) + done, buf_size(lines) - done);
        if (size > 0)
            done += (size_t)size;
        else
            *error = size < 0 ? -errno : -EIO;
    }
    return done;
}

static int write_locked_file(struct sink *sink, struct buf *queue, uint64_t *written)
{
    struct stat status;
    if (fstat(sink->fd, &status) < 0)
        return -errno;

    /* An empty file may be a rotated one, so the chain that we know goes on into it. */
    struct audit_head head = shared_head(sink);
    struct seam seam = {.resumed = status.st_size == 0};
    if (status.st_size > 0 && status.st_size != sink->chain->size) {
        int error = read_head(sink, (size_t)status.st_size, &head, &seam);
        if (error < 0)
            return error;
        keep_own_head(sink, &head, &seam);
    }

    struct buf lines = {0};
    size_t first = seam.unended;
    buf_reserve(&lines, 2 * buf_size(queue));
    for (size_t at = 0; at < buf_size(queue);)
        at += chain_record(&lines, &head, &seam, buf_data(queue) + at, buf_size(queue) - at);

    int error = lines.failed ? -ENOMEM : reserve(sink, status.st_size, buf_size(&lines));
    size_t done = append_lines(sink, &lines, &error);
    if (error == 0) {
        sink->chain->head = head;
        sink->chain->size = status.st_size + (off_t)done;
    }
    measure_room(sink, status.st_size);
    /* After a short write, the next one finds the file changed, and goes on from the torn line. */
    const uint8_t *end = buf_data(&lines) + done;
    for (const uint8_t *at = buf_data(&lines) + first;
         at < end && (at = memchr(at, '\n', (size_t)(end - at))); at++) {
        buf_consume(queue, (size_t)((uint8_t *)memchr(buf_data(queue), '\n', buf_size(queue)) -
                                    buf_data(queue)) +
                               1);
        ++*written;
    }
    buf_free(&lines);
    return error;
}

static int write_file(struct sink *sink, struct buf *queue, uint64_t *written)
{
    if (flock(sink->fd, LOCK_EX | LOCK_NB) < 0)
        return -errno;
    int error = write_locked_file(sink, queue, written);
    flock(sink->fd, LOCK_UN);
    return error;
}

/*
 * Standard output is shared with other processes, so it cannot be made non-blocking; but what
 * polls as writable takes PIPE_BUF bytes without blocking.
 */
static int write_stream(struct sink *sink, struct buf *queue, uint64_t *written)
{
    while (buf_size(&sink->line) > 0 || buf_size(queue) > 0) {
        if (buf_size(&sink->line) == 0) {
            sink->after_line = shared_head(sink);
            struct seam seam = {.resumed = !sink->begun};
            size_t used = 0;
            while (used < buf_size(queue) && buf_size(&sink->line) < PIPE_BUF - KIB)
                used += chain_record(&sink->line, &sink->after_line, &seam, buf_data(queue) + used,
                                     buf_size(queue) - used);
            if (sink->line.failed) {
                buf_free(&sink->line);
                return -ENOMEM;
            }
            buf_consume(queue, used);
            sink->begun = true;
        }
        if (poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, 0) <= 0)
            return -EAGAIN;
        size_t size = buf_size(&sink->line);
        ssize_t sent = write(sink->fd, buf_data(&sink->line), size < PIPE_BUF ? size : PIPE_BUF);
        if (sent < 0)
            return errno == EINTR ? -EAGAIN : -errno;
        buf_consume(&sink->line, (size_t)sent);
        if (buf_size(&sink->line) == 0) {
            *written += sink->after_line.seq - shared_head(sink).seq;
            sink->chain->head = sink->after_line;
        }
    }
    return 0;
}

int sink_open(struct sink *sink, int fd, struct audit_chain *chain)
{
    *sink = (struct sink){.fd = fd, .room = UINT64_MAX, .chain = chain, .pid = getpid()};
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fstat(fd, &status) < 0)
        return -errno;
    sink->is_file = S_ISREG(status.st_mode) && (flags & O_APPEND) && (flags & O_ACCMODE) == O_RDWR;
    sink->inode = status.st_ino;
    return 0;
}

static void yield(struct sink *sink)
{
    if (sink->is_writer)
        sink->chain->writer = 0;
    sink->is_writer = false;
}

void sink_close(struct sink *sink)
{
    yield(sink);
    buf_free(&sink->line);
    close(sink->fd);
}

/* If it is the same stream, that may be owed the rest of a line. */
int sink_reopen(struct sink *sink, int fd)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && !sink->is_file && status.st_ino == sink->inode)
        return close(fd) < 0 ? -errno : 0;
    sink_close(sink);
    return sink_open(sink, fd, sink->chain);
}

/* A line that a stream has taken only a part of keeps the others out. */
int sink_write(struct sink *sink, struct buf *queue, uint64_t *written)
{
    if (!buf_size(queue) && !buf_size(&sink->line))
        return 0;
    if (!sink->is_writer &&
        !atomic_compare_exchange_strong(&sink->chain->writer, &(int32_t){0}, sink->pid))
        return -EBUSY;
    sink->is_writer = true;
    int error = -EAGAIN;
    if (sink->inode == sink->chain->inode || buf_size(&sink->line))
        error = (sink->is_file ? write_file : write_stream)(sink, queue, written);
    if (!buf_size(&sink->line))
        yield(sink);
    return error;
}
