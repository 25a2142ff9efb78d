/*
 * What postern and the sandbox's init say to each other, over two SOCK_SEQPACKET pairs.
 *
 *   postern                         init
 *   struct init_network  -------->  builds the network, while postern decides the layout
 *                        <--------  REPORT_NETWORK
 *   struct init_command  -------->  builds the mounts, while postern starts the worker
 *                        <--------  REPORT_READY, and then the command's stops and its end
 *   paths to hide        -------->
 *   ORDER_TRUST, a CA    -------->  makes the command trust it, and replies with one byte
 *
 * The functions wait. Those for the two structs say why they fail.
 */
#pragma once

#include <signal.h>

#include "cli/run/layout.h"
#include "sys/listeners.h"

/* The lists are arrays of struct address_range. */
struct init_network {
    uint32_t sandbox_id;
    struct buf loopback; /* TCP ports of the sandbox's loopback that lead to the host's */
    struct buf udp;      /* UDP that the worker relays; empty if none is allowed */
};

struct init_command {
    struct buf arguments, variables; /* strings, each with a NUL */
    struct buf ca, roots;            /* PEM; empty if nothing is inspected */
    struct {
        sigset_t mask;
        bool ignores_children, own_group;
    } process;
};

int init_send_network(int socket, const struct init_network *network);
int init_receive_network(int socket, struct init_network *network);

/* The receiver's layout has its own table of mounts. */
int init_send_command(int socket, const struct init_command *command, const struct layout *layout);
int init_receive_command(int socket, struct init_command *command, struct layout *layout);

/* For a run that began with no CA. The order is a packet of its own, and is no path. */
#define ORDER_TRUST "trust"
int init_send_trust(int socket, const struct buf *ca, const struct buf *roots);
int init_receive_trust(int socket, struct buf *ca, struct buf *roots);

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
    int nflog_fd, nft_fd;

    pid_t sender; /* filled in on receipt, on a socket with SO_PASSCRED */
};

int report_send(int fd, const struct report *report);

/* -EPIPE once no sender is left. `flags` are recv()'s. */
int report_receive(int fd, struct report *report, int flags);
