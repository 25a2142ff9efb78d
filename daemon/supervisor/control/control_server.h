/* The control socket and the beacon (ipc/control_socket.h). A process has one server. */
#pragma once

#include "supervisor/supervisor.h"

struct control_request;

/* What differs between `run` and `daemon`. */
struct control_hooks {
    /* Adds "command", "rules" (whether they are in place) and any other members of a status. */
    void (*describe)(json_t *status);

    /* The handlers of `down` and `restart` (control_handlers.h); NULL where those are refused. */
    void (*on_down)(struct control_request *request);
    void (*on_restart)(struct control_request *request);

    /* The handler of the CNI plugin's requests (ipc/pod.h); NULL without --pods. */
    void (*on_pod)(struct control_request *request);
};

/* Says why it failed. Clients wait from the first call until the second. */
int control_server_open(struct supervisor *supervisor, const struct control_hooks *hooks);
void control_server_start(void);

/* Serves every request that has already arrived, without running the loop. */
void control_server_catch_up(void);

/* New clients wait until the next start. Returns how many are still being served. */
size_t control_server_pause(void);

/* Adds the sockets, and that request's, to a handover. -ENOENT: the state directory has lost them.
 */
int control_server_hand_over(json_t *state, const struct control_request *request);

/* At any stage. A request that has been handled can still be replied to. */
void control_server_close(void);
