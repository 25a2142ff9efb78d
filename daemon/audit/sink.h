/* Where audit lines go, and the chain that links them. Never blocks on a pipe or a lock. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "audit/audit.h"
#include "base/buf.h"

struct sink {
    int fd;
    bool is_file; /* can be read back, and may be shared with other writers */
    uint64_t inode;
    uint64_t room;             /* on its disk, as last seen; the most for a stream */
    off_t room_known_until;    /* as a size of the file */
    off_t reserved;            /* the file has room on the disk up to here */
    struct audit_chain *chain; /* the caller's */
    pid_t pid;
    bool is_writer;
    struct buf line; /* for a stream: the rest of the line that is being written */
    struct audit_head after_line;
    bool begun; /* for a stream: this process has written to it */
};

int sink_open(struct sink *sink, int fd, struct audit_chain *chain);
int sink_reopen(struct sink *sink, int fd);
void sink_close(struct sink *sink);

/*
 * Writes records from the front of `queue`, where each is its members and a newline, and adds
 * their number to `*written`. Returns zero once the queue is empty, -EAGAIN if the log is merely
 * blocked, -EBUSY if another worker is writing, or the error.
 */
int sink_write(struct sink *sink, struct buf *queue, uint64_t *written);
