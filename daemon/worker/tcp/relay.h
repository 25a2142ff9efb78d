/*
 * Moves bytes both ways between two sockets, unchanged.
 *
 * The two halves are alike and independent. A half reads only when it has nothing left to write,
 * which is all the back-pressure there is, and passes its source's end on as a half-close. Small
 * messages are copied through one shared buffer, and bulk is spliced through a borrowed pipe; a
 * half holds either only while its sink is slow.
 *
 * A peer's socket breaks if the peer resets, or is written to after it has closed. The other peer
 * still gets all that the first had sent, and is reset only then.
 */
#pragma once

#include "base/buf.h"

struct conn;
struct pipe;

struct half {
    struct buf pending; /* read, and not yet written */
    struct pipe *pipe;  /* likewise; never both */
    uint64_t bytes;     /* written */
    size_t unpaid;      /* the end of `pending`, which no upload budget has been charged for */
    int error;          /* why it has stopped for good */
    bool got_fin;       /* the source ended in good order, whatever became of its socket later */
    bool bulk;          /* the next read is to be spliced */
    bool ended;         /* all that the source sent has been read */
    bool shut;          /* the sink has been told so */
};

/* Takes over a connection whose two watches are started. It may close it before returning. */
void relay_start(struct conn *conn);

void half_free(struct half *half);

/* Closes the one pipe that is kept for the next bulk transfer. */
void relay_free_spare_pipe(void);
