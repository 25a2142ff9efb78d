/* Where the audit log goes. The supervisor opens it, and each worker in turn writes it. */
#pragma once

#include "audit/audit.h"

/* Zeroed, it is closed. */
struct audit_file {
    int head_fd; /* the state directory's struct audit_chain, which each worker maps */
    struct audit_chain *chain;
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

/* Before any worker starts. `is_inherited` says that an earlier supervisor's are still writing. */
void audit_file_share(struct audit_file *log, bool is_inherited);

/* After a worker's end, which may have come while it was writing. */
void audit_file_forget_writer(struct audit_file *log, pid_t pid);

/* If the file was renamed or removed, opens its path anew and returns true. */
bool audit_file_follow(struct audit_file *log);
void audit_file_close(struct audit_file *log);

/* Appends the directory in which runs log by default; nothing if this user has no home. */
void audit_file_runs_dir(struct buf *path);
