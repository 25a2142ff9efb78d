/*
 * Unix sockets cross network namespaces, and many services behind them will go out when asked.
 * Through an overlay none of the host's can be reached. Elsewhere each is masked.
 */
#pragma once

#include "cli/run/layout.h"

/* Whether a program has this socket, found out without connecting to it. */
bool host_socket_is_live(const char *path);

/* Unsets the variables that name a socket which is not exposed. Call it among the host's files. */
void host_sockets_unset_variables(const struct layout *layout);
