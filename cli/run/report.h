/* What the sandbox's first two processes tell postern, over a SOCK_SEQPACKET pair. */
#pragma once

#include <sys/types.h>

#include "sys/listeners.h"

enum report_kind {
    REPORT_NETWORK, /* from init */
    REPORT_READY,   /* from the command's process, which then waits for a byte before exec */
    REPORT_STOPPED, /* the rest are from init, about the command */
    REPORT_CONTINUED,
    REPORT_EXITED,
    REPORT_KILLED,
};

struct report {
    enum report_kind kind;
    int value; /* the signal or the exit status */

    /* REPORT_NETWORK only. The descriptors travel along, and the receiver owns its copies. */
    struct listeners listeners;
    int nflog_fd;

    pid_t sender; /* filled in on receipt, on a socket with SO_PASSCRED */
};

int report_send(int fd, const struct report *report);

/* -EPIPE once no sender is left. `flags` are recv()'s. */
int report_receive(int fd, struct report *report, int flags);
