/* Where audit lines go, and the chain that links them. Never blocks on a pipe or a lock. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "audit/audit.h"
#include "base/buf.h"

struct sink {
    int fd;
    bool is_file;            /* can be read back, and may be shared with other writers */
    off_t known_size;        /* of the file, when `head` was last true of it */
    off_t reserved;          /* the file has room on the disk up to here */
    struct audit_head *head; /* the caller's */
    struct buf line;         /* for a stream: the rest of the line that is being written */
    struct audit_head after_line;
    bool begun; /* for a stream: this process has written to it */
};

int sink_open(struct sink *sink, int fd, struct audit_head *head);
void sink_close(struct sink *sink);

/*
 * Writes records from the front of `queue`, where each is its members and a newline, and adds
 * their number to `*written`. Returns zero once the queue is empty, -EAGAIN if the log is merely
 * blocked, or the error.
 */
int sink_write(struct sink *sink, struct buf *queue, uint64_t *written);
