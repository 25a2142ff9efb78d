/* Where the audit log goes. The supervisor opens it, and each worker in turn writes it. */
#pragma once

#include "base/buf.h"

/* Zeroed, it is closed. */
struct audit_file {
    int head_fd; /* the state directory's struct audit_head, which each worker maps */
    int fd;
    char *path;     /* absolute; NULL for a stream that has none */
    char *logs_dir; /* where runs log by default, if that exists */
};

/*
 * Without a `path`, the first logs to standard output, and the second to a new file in this user's
 * directory for the logs of runs. They say why they failed. Close the log in either case.
 */
typedef int audit_file_opener(struct audit_file *log, const char *path, int state_dir_fd);
audit_file_opener audit_file_open, audit_file_open_for_run;

/* If the file was renamed or removed, opens its path anew and returns true. */
bool audit_file_follow(struct audit_file *log);
void audit_file_close(struct audit_file *log);

/* Appends the directory in which runs log by default; nothing if this user has no home. */
void audit_file_runs_dir(struct buf *path);
