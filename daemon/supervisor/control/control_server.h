/* The control socket and the beacon (ipc/control_socket.h). A process has one server. */
#pragma once

#include "supervisor/supervisor.h"

/* What differs between `run` and `daemon`. */
struct control_hooks {
    /* Adds "command", "rules" (whether they are in place) and any other members of a status. */
    void (*describe)(json_t *status);

    /* Takes the client's socket, to reply on, and `actor`. NULL where `down` is refused. */
    void (*on_down)(int fd, json_t *actor);
};

/* Says why it failed. Clients wait from the first call until the second. */
int control_server_open(struct supervisor *supervisor, const struct control_hooks *hooks);
void control_server_start(void);

/* Serves every request that has already arrived, without running the loop. */
void control_server_catch_up(void);

/* At any stage, once the worker has stopped. */
void control_server_close(void);
