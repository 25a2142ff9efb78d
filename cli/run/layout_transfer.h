/* postern decides the layout while init builds the network, and then sends it over a socket. */
#pragma once

#include "cli/run/layout.h"

/* These wait, and say why they fail. The receiver's layout has its own table of mounts. */
int layout_send(int socket, const struct layout *layout);
int layout_receive(int socket, struct layout *layout);
