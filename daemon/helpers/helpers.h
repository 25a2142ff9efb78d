/*
 * The main() of each small child (sys/spawn.h). Each returns zero, or a negative errno after it has
 * said why.
 */
#pragma once

#include "sys/spawn.h"

/* Makes the worker's outbound sockets (sys/egress.h). Descriptor: its channel to the worker. */
int marker_main(const struct spawn *spawn);

/*
 * Under `run`, tells the worker which process holds a socket. Descriptors: its channel to the
 * worker, and any socket of the sandbox's network. Argument: init's pid.
 */
int finder_main(const struct spawn *spawn);

/*
 * Serves `run --publish`. Descriptors: a channel, to which it writes a byte once it serves and at
 * whose end it exits; and any socket of the sandbox's network. Arguments: each port, as
 * port_pair_parse() takes it.
 */
int publisher_main(const struct spawn *spawn);

/* Descriptors: a SOCK_SEQPACKET socket on which its pages come, and the listener. */
int metrics_main(const struct spawn *spawn);
