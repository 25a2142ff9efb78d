/* The few large pipes through which bulk is spliced. A connection keeps one only while it is full.
 */
#pragma once

#include "base/macros.h"

#define PIPE_SIZE MIB

struct pipe {
    int read_fd, write_fd;
    size_t filled;
};

/* An empty pipe, or NULL if none can be had; the caller then copies. */
struct pipe *pipe_take(void);

/* Takes back a pipe, or NULL. What is still in it is discarded. */
void pipe_return(struct pipe *pipe);

/* Closes the pipe that is kept ready. */
void pipe_drop_spare(void);
