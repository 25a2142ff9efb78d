/* The process that reads the workload's bytes. The supervisor drives it: ipc/worker_protocol.h. */
#pragma once

#include "ipc/message.h"
#include "sys/spawn.h"

/* Drops privilege, and serves until told to stop, or until the supervisor has gone. */
int worker_main(const struct spawn *spawn);

/* Finishes the request whose handler returned -EINPROGRESS. Its message is valid until then. */
void worker_complete(int error);

/* status.c */
int status_describe(struct message *reply);
