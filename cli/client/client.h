/* How a command talks to one running instance. */
#pragma once

#include "cli/common/options.h"
#include "ipc/channel.h"

enum {
    CLIENT_PATIENCE_MS = 30000
};

/* These return a descriptor or a negative errno, and say why for all but -ESRCH: there is none. */
int client_connect(const char *state_dir);
int client_find(const char *state_dir, const char *sandbox); /* either may be NULL */

void client_say_absent(const char *state_dir, const char *sandbox); /* either may be NULL */

/* Makes one request, and says nothing. A refusal is a reply like any other. */
int client_converse(int fd, const struct message *request, struct message *reply, int timeout_ms);

/* Makes one request and closes `fd`. Says why it failed, or why the instance refused. */
int client_call(int fd, const char *op, struct message *reply);
int client_send(int fd, struct message *request, struct message *reply); /* frees `request` */

/*
 * Sends `body`, which it takes, to the instance that client_find() finds. Says why it failed,
 * whatever the cause. -EINVAL is a refusal marked "invalid": a usage or policy error.
 */
int client_request(const char *state_dir, const char *sandbox, json_t *body, struct message *reply);

/* A new request; `sandbox` may be NULL. */
json_t *client_make_request(const char *op, const char *sandbox);

/* Frees `reply`, and returns the report in its payload; NULL after saying that there is none. */
json_t *client_take_report(struct message *reply, json_type type);

/* Says a reply's "warnings" and "leaks", and returns the number of leaks. */
size_t client_report_notes(const json_t *reply);

/*
 * Sends `body`, which it takes, with any --sandbox, to one instance. Prints the reply, as JSON or
 * with `print`, and says its notes. Returns the exit status, which is 1 if there is a leak,
 * and 2 if a policy was not loaded.
 */
int client_operate(const struct options *options, json_t *body, void (*print)(const json_t *reply));
