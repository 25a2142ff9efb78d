/*
 * The sandbox as postern sees it from outside, and as its caller should: as one ordinary process.
 * A function that fails has already said why.
 *
 * Call them in the order of this file.
 */
#pragma once

#include <uv.h>

#include "cli/run/init_channel.h"

struct child;

struct child_end {
    int status;
    int signal; /* that killed the command, or zero */
};

/* Starts init, which builds the network. The signals that postern forwards stay blocked. */
int child_create(struct child **child, const struct init_network *network);

/* Fills in `command->process`. Init goes on to build the mounts. */
int child_send_command(struct child *child, struct init_command *command,
                       const struct layout *layout);

/* The caller owns the descriptors. */
int child_await_network(struct child *child, struct report *network);

/* Starts the publisher, and waits until it serves. `inside` is any socket of the network. */
int child_publish(struct child *child, const char *const *ports, size_t count, int inside);

/* Waits until it is built, with the command held before exec. */
int child_await_command(struct child *child);

/* The process from which all others in the sandbox descend. */
pid_t child_init(const struct child *child);

/* Asks for one more path to be hidden from the command. False if it must be asked again. */
bool child_hide(const struct child *child, const char *path);

/* Has a live sandbox trust a CA, and waits briefly for that. Says nothing if it fails. */
int child_trust(struct child *child, const struct buf *ca, const struct buf *roots);

/* Called just before postern stops with its command, and again when it goes on. */
typedef void child_stop_listener(void *context, bool stopped);

/* Lets the command go, and runs the loop until it ends or something else stops the loop. */
struct child_end child_run(struct child *child, uv_loop_t *loop, child_stop_listener *on_stop,
                           void *context);

/* Kills what is left of the sandbox, and waits for that. Takes NULL. */
void child_kill(struct child *child);

/* After child_kill(), and after the loop has finished closing handles. Takes NULL. */
void child_free(struct child *child);

/* Dies of the signal that killed the command, if one did. Otherwise returns the status. */
int child_exit_status(struct child_end end);
