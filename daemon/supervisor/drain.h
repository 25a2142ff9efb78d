/*
 * A command may write to a socket, close it and exit, trusting the kernel to deliver the bytes.
 * Under `run` they are then still on their way through the worker, which must outlive them.
 */
#pragma once

struct supervisor;

/* Once the command is gone: returns when origins have all that it sent, or take no more. */
void drain_uploads(struct supervisor *supervisor);
