#include "worker/tcp/pipes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/loop.h"

/* A quarter of the kernel's default allowance for one user, past which all their pipes shrink. */
enum {
    PIPES_MAX = 16,
    SPARE_KEPT_MS = 500
};

static size_t open_count;
static struct pipe *spare;
static struct timeout spare_timeout, backoff;

static void destroy(struct pipe *pipe)
{
    close(pipe->read_fd);
    close(pipe->write_fd);
    free(pipe);
    open_count--;
}

static struct pipe *create(void)
{
    int fds[2];
    struct pipe *pipe = malloc(sizeof *pipe);
    if (!pipe || pipe2(fds, O_NONBLOCK | O_CLOEXEC) < 0) {
        free(pipe);
        return NULL;
    }
    *pipe = (struct pipe){.read_fd = fds[0], .write_fd = fds[1]};
    open_count++;
    /* Splicing through a small pipe is slower than copying. */
    if (fcntl(pipe->write_fd, F_SETPIPE_SZ, (int)PIPE_SIZE) < 0) {
        destroy(pipe);
        return NULL;
    }
    return pipe;
}

static void on_backoff_over(struct timeout *timeout)
{
    (void)timeout;
}

struct pipe *pipe_take(void)
{
    struct pipe *pipe = spare;
    spare = NULL;
    if (pipe || open_count >= PIPES_MAX || timeout_active(&backoff))
        return pipe;
    pipe = create();
    if (!pipe)
        timeout_start(&backoff, SPARE_KEPT_MS, on_backoff_over);
    return pipe;
}

static void on_spare_unused(struct timeout *timeout)
{
    (void)timeout;
    pipe_drop_spare();
}

void pipe_return(struct pipe *pipe)
{
    if (!pipe)
        return;
    if (pipe->filled > 0 || spare) {
        destroy(pipe);
        return;
    }
    spare = pipe;
    timeout_start(&spare_timeout, SPARE_KEPT_MS, on_spare_unused);
}

void pipe_drop_spare(void)
{
    if (spare)
        destroy(spare);
    spare = NULL;
    timeout_stop(&spare_timeout);
}
