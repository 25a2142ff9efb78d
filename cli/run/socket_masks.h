/* Masks the host's sockets where the view shows the host's own files, as in the project. */
#pragma once

#include "cli/run/layout.h"

struct mnl_socket;

struct socket_masks {
    struct mnl_socket *diag;
    struct buf last, before_last; /* the sockets that those two updates saw */
};

/* Call it in the host's network namespace. */
void socket_masks_open(struct socket_masks *masks);
int socket_masks_fd(const struct socket_masks *masks);
void socket_masks_close(struct socket_masks *masks);

/* Call it in the view. `overlays` lists where no mask is needed. */
int socket_masks_update(struct socket_masks *masks, const struct layout *layout,
                        const struct buf *overlays);
