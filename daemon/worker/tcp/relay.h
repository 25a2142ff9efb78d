/*
 * Moves bytes both ways between two sockets, unchanged.
 *
 * The two halves are alike and independent. A half reads only when it has nothing left to write,
 * which is all the back-pressure there is, and passes its source's end on as a half-close. Small
 * messages are copied through one shared buffer, and bulk is spliced through a borrowed pipe; a
 * half holds either only while its sink is slow.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

struct conn;
struct pipe;

struct half {
    struct buf pending; /* read, and not yet written */
    struct pipe *pipe;  /* likewise; never both */
    uint64_t bytes;     /* written */
    size_t unpaid;      /* the end of `pending`, which no upload budget has been charged for */
    bool bulk;          /* the next read is to be spliced */
    bool ended;         /* the source sends no more */
    bool shut;          /* the sink has been told so */
};

/* Takes over a connection whose two watches are started. It may close it before returning. */
void relay_start(struct conn *conn);

void half_free(struct half *half);
