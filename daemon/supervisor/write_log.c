/*
 * A record is "BEGAN ENDED EXEMPT PATH" and a NUL. The times have a fixed width, and ENDED is zero
 * until the run fills it in. EXEMPT lists inodes as ",DEVICE:INODE,". A live run holds a lock on
 * its records, so whoever finds an open one unlocked knows that its run has died, and ends it.
 */
#include "supervisor/write_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "sys/fdpass.h"
#include "sys/files.h"
#include "sys/path.h"

#define LOG_NAME "writable"
#define LOG_MAX_BYTES (1024 * MIB)
#define TIME_FORMAT "%020" PRId64
#define INODE_FORMAT ",%ju:%ju,"
#define NS_PER_S INT64_C(1000000000)

enum {
    TIME_WIDTH = 20,
    MAX_WAITS = 100,
    WAIT_NS = 200000,
};

int64_t write_log_ns(struct timespec time)
{
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return write_log_ns(now);
}

int64_t write_log_earliest_ns(void)
{
    return read_clock(CLOCK_REALTIME_COARSE);
}

int64_t write_log_latest_ns(void)
{
    return read_clock(CLOCK_REALTIME);
}

void write_log_wait_past(int64_t ns)
{
    for (int i = 0; i < MAX_WAITS && write_log_earliest_ns() <= ns; i++)
        nanosleep(&(struct timespec){.tv_nsec = WAIT_NS}, NULL);
}

int64_t write_log_time(const struct stat *status)
{
    return write_log_ns(status->st_ctim) + (status->st_ctim.tv_nsec ? 0 : 2 * NS_PER_S);
}

static int open_log(const char *directory, int flags)
{
    char path[PATH_MAX];
    return open(path_join(path, directory, LOG_NAME), O_RDWR | O_CLOEXEC | flags, 0600);
}

static int write_records(const struct write_log *log, int64_t ended_ns)
{
    struct buf text = {0};
    paths_each (path, &log->paths)
        buf_printf(&text, TIME_FORMAT " " TIME_FORMAT " %.*s %s%c", log->began_ns, ended_ns,
                   (int)buf_size(&log->exempt), (const char *)buf_data(&log->exempt), path, '\0');
    ssize_t size = pwrite(log->fd, buf_data(&text), buf_size(&text), log->offset);
    int error = !text.failed && size == (ssize_t)buf_size(&text) ? 0 : size < 0 ? -errno : -ENOSPC;
    buf_free(&text);
    return error;
}

/* A lock on everything past the end gives the right to append. */
static int append_records(struct write_log *log)
{
    struct flock appending = {.l_type = F_WRLCK, .l_start = INT64_MAX - 1, .l_len = 1};
    if (fcntl(log->fd, F_OFD_SETLKW, &appending) || (log->offset = lseek(log->fd, 0, SEEK_END)) < 0)
        return -errno;
    int error = write_records(log, 0);
    off_t end = lseek(log->fd, 0, SEEK_END);
    struct flock own = {.l_type = F_WRLCK, .l_start = log->offset, .l_len = end - log->offset};
    if (!error && fcntl(log->fd, F_OFD_SETLK, &own))
        error = -errno;
    if (error && ftruncate(log->fd, log->offset))
        error = -errno;
    appending.l_type = F_UNLCK;
    fcntl(log->fd, F_OFD_SETLK, &appending);
    return error;
}

void write_log_exempt(struct write_log *log, const char *path)
{
    struct stat status;
    int pin = path_open(path);
    if (pin < 0)
        return;
    buf_append(&log->pins, &pin, sizeof pin);
    if (fstat(pin, &status) == 0)
        buf_printf(&log->exempt, INODE_FORMAT, (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

int write_log_begin(struct write_log *log, const char *directory)
{
    if (!buf_size(&log->paths))
        return 0;
    log->fd = directory ? open_log(directory, O_CREAT) : -1;
    return !directory ? -ENOENT : log->fd < 0 ? -errno : append_records(log);
}

void write_log_end(struct write_log *log, int64_t ended_ns)
{
    if (log->fd > 0) {
        write_records(log, ended_ns);
        close(log->fd);
        write_log_wait_past(ended_ns);
    }
    fdpass_close((const void *)buf_data(&log->pins), buf_size(&log->pins) / sizeof(int));
    buf_free(&log->paths);
    buf_free(&log->exempt);
    buf_free(&log->pins);
}

struct query {
    int fd;
    struct buf records;
    bool file;
    int64_t since_ns;
    struct buf inodes; /* of the entry and the directories above it, each with a NUL */
};

static int64_t end_of_open_record(const struct query *query, const char *record)
{
    off_t offset = record - (const char *)buf_data(&query->records);
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    if (fcntl(query->fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK)
        return INT64_MAX;
    char text[TIME_WIDTH + 1];
    int64_t now_ns = write_log_latest_ns();
    (void)snprintf(text, sizeof text, TIME_FORMAT, now_ns);
    return pwrite(query->fd, text, TIME_WIDTH, offset + TIME_WIDTH + 1) < 0 ? INT64_MAX : now_ns;
}

static void list_inodes(struct buf *inodes, const char *entry)
{
    char path[PATH_MAX];
    struct stat status;
    buf_clear(inodes);
    for (path_join(path, "", entry); lstat(path, &status) == 0; *strrchr(path, '/') = '\0')
        buf_printf(inodes, INODE_FORMAT "%c", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino,
                   '\0');
}

static bool is_exempt(const struct query *query, const char *exempt, size_t size)
{
    paths_each (inode, &query->inodes)
        if (memmem(exempt, size, inode, strlen(inode)))
            return true;
    return false;
}

/* Returns 1 to end the walk at an entry that is covered. */
static int check_entry(void *context, const char *entry, const struct stat *status,
                       const char *target)
{
    struct query *query = context;
    if (!target && !query->since_ns && !(query->file && S_ISREG(status->st_mode)))
        return 0;
    int64_t first_ns = query->since_ns ? query->since_ns : write_log_ns(status->st_ctim);
    int64_t last_ns = query->since_ns ? INT64_MAX : write_log_time(status);
    list_inodes(&query->inodes, entry);
    paths_each (record, &query->records) {
        char *rest;
        int64_t began_ns = strtoll(record, &rest, 10), ended_ns = strtoll(rest, &rest, 10);
        const char *path = strchr(rest, '/');
        if (!path || !path_within(entry, path) || last_ns < began_ns ||
            (S_ISDIR(status->st_mode) && strcmp(entry, path) == 0) ||
            is_exempt(query, rest, (size_t)(path - rest)))
            continue;
        if (first_ns <= (ended_ns ? ended_ns : end_of_open_record(query, record)))
            return 1;
    }
    return 0;
}

bool write_log_covers(const char *directory, const char *path, bool file, int64_t since_ns)
{
    struct query query = {.fd = open_log(directory, 0), .file = file, .since_ns = since_ns};
    if (query.fd < 0)
        return errno != ENOENT;
    bool unread = file_read_to_end(query.fd, LOG_MAX_BYTES, &query.records) != 0;
    buf_append(&query.records, "", 1);
    bool covered = unread || query.records.failed || path_walk(path, check_entry, &query) > 0;
    close(query.fd);
    buf_free(&query.records);
    buf_free(&query.inodes);
    return covered;
}
