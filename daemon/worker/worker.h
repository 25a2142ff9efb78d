/* The process that reads the workload's bytes. The supervisor drives it: ipc/worker_protocol.h. */
#pragma once

#include "sys/spawn.h"

/* Drops privilege, and serves until told to stop, or until the supervisor or the marker has gone.
 */
int worker_main(const struct spawn *spawn);

/* Finishes the request whose handler returned -EINPROGRESS. Its message is valid until then. */
void worker_complete(int error);

/* metrics.c: takes the listener, which the supervisor hands over once the rules are in place. */
int metrics_open(int listener);
void metrics_close(void);
