/* Bytes with descriptors on a Unix socket. Neither call blocks; each returns a size or -errno. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum {
    FDPASS_MAX_FDS = 32
};

/* The caller keeps its descriptors. */
ssize_t fdpass_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count);

/*
 * `*fd_count` is the room in `fds`, and then how many arrived, close-on-exec. Those that do not fit
 * there or in the descriptor table are lost.
 */
ssize_t fdpass_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count);

/* Closes those that are not negative. */
void fdpass_close(const int *fds, size_t count);
