/* What the server and its handlers share. */
#pragma once

#include "supervisor/control/control_server.h"
#include "supervisor/worker_pool.h"

/* The server owns it. A handler ends, at once or later, with one call that replies or refuses. */
struct control_request {
    struct supervisor *supervisor;
    const struct control_hooks *hooks;
    struct ucred peer;
    struct message message;
    struct sandbox_entry *sandbox; /* or NULL for all; valid only until the handler returns */

    /* For a handler to keep while it waits for the workers. */
    struct gathering gathering;
    json_t *report;
    struct buf payload;
    int error;
};

typedef void control_handler(struct control_request *request);

struct control_op {
    struct message_type message;
    control_handler *handle;
    bool is_public;       /* a workload that can reach the socket may ask it */
    bool selects_sandbox; /* the request's "sandbox" is looked up */
    bool outlives_client; /* it is carried out even if its client has gone */
};

/* control_handlers.c. NULL if the request is none that this version knows. */
const struct control_op *control_find_op(const struct message *message);

/* For a record: a new object with "action", "uid", "pid", and any "user" and "loginuid". */
json_t *control_actor(const struct control_request *request, const char *action);

control_handler control_status, control_credential;

/* control_server.c. Each of these three ends the request. `body` is taken, `payload` borrowed. */
void control_reply(struct control_request *request, json_t *body);
void control_reply_with(struct control_request *request, json_t *body, const struct buf *payload);

/* `mark` is NULL, "invalid" for a usage or policy error, or "unknown" for what is not here. */
void control_refuse(struct control_request *request, const char *mark, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Where the control socket is now. */
const char *control_server_dir(void);
