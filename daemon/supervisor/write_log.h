/*
 * Where each of this user's runs could write, and when. A file's ctime cannot be forged, so this
 * says whether a command could have made the file's last change.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"

/* One run's records. Start with `began_ns` and the list `paths`, and the rest zeroed. */
struct write_log {
    int64_t began_ns;
    struct buf paths, exempt;
    struct buf pins; /* descriptors that keep the exempt inodes' numbers from being used again */
    int fd;
    off_t offset;
};

/* Leaves out a file or a directory, until it is replaced. Call it before that gets its mount. */
void write_log_exempt(struct write_log *log, const char *path);

/* Records in `directory` that the paths are writable. */
int write_log_begin(struct write_log *log, const char *directory);

/* Records that they no longer are. A file that changes after this returns is not covered. */
void write_log_end(struct write_log *log, int64_t ended_ns);

/*
 * Whether a command could have made the last change to an entry on the way to `path`: a link, or
 * with `file` the file too. With a `since_ns`, whether one could have changed any since then.
 */
bool write_log_covers(const char *directory, const char *path, bool file, int64_t since_ns);

/* The earliest ctime that a change made now can get, and the latest that one made so far has. */
int64_t write_log_earliest_ns(void);
int64_t write_log_latest_ns(void);

/* Waits until every later change gets a ctime after `ns`, which takes at most one timer tick. */
void write_log_wait_past(int64_t ns);

int64_t write_log_ns(struct timespec time);

/* A file's ctime, or the latest that it can stand for where only whole seconds are kept. */
int64_t write_log_time(const struct stat *status);
