/* Where the audit log goes. The supervisor opens it, and each worker in turn writes it. */
#pragma once

#include "audit/audit.h"
#include "supervisor/supervisor.h"

/* Zeroed, it is closed. */
struct audit_file {
    int head_fd; /* the state directory's struct audit_head, which each worker maps */
    int fd;
    char *path;     /* absolute; NULL for a stream that has none */
    char *logs_dir; /* where runs log by default, if that exists */
};

/* Says why it failed. Close it in either case. */
int audit_file_open(struct audit_file *log, const struct supervisor_config *config,
                    int state_dir_fd);

enum {
    LOG_FOLLOW_MS = 1000
};

/* If the file was renamed or removed, opens its path anew and returns true. */
bool audit_file_follow(struct audit_file *log);
void audit_file_close(struct audit_file *log);

/* Appends the directory in which runs log by default; nothing if this user has no home. */
void audit_file_runs_dir(struct buf *path);
