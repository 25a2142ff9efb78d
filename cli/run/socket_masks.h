/* Masks the host's sockets where the sandbox shows the host's own files, as in the project. */
#pragma once

#include "cli/run/layout.h"

struct mnl_socket;

struct socket_masks {
    struct mnl_socket *diag;
    struct buf last, before_last; /* the sockets that those two updates saw */
};

/* Takes a sock_diag socket of the host's network namespace, or a negative number. */
void socket_masks_open(struct socket_masks *masks, int diag);

/* Call it in the new root. `overlays` lists where no mask is needed. */
int socket_masks_update(struct socket_masks *masks, const struct layout *layout,
                        const struct buf *overlays);
