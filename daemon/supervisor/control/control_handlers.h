/* The control socket's requests. Each handler has a line in the table in requests.c. */
#pragma once

#include "supervisor/state.h"

/* A handler ends with requests_reply() or requests_refuse(). It borrows the message. */
struct request {
    int fd;
    struct ucred peer;
    const struct message *message;
};

typedef void request_handler(struct supervisor *supervisor, const struct request *request);

/* control_server.c listens. It is closed after the loop. */
int control_server_open(struct supervisor *supervisor);
void control_server_accept(struct supervisor *supervisor); /* those who wait now */
int control_server_socket(const struct supervisor *supervisor);
const char *control_server_dir(const struct supervisor *supervisor);
void control_server_close(struct supervisor *supervisor);

/* callers.c decides who may ask for what is not public. It takes `fd`, and returns whether
 * the caller is still there. */
bool callers_add(struct supervisor *supervisor, int fd, struct ucred peer);
void callers_close(struct supervisor *supervisor);

/* While the loop is held up: whether a kill waits. Its caller is judged only when it is read. */
bool callers_want_kill(struct supervisor *supervisor);

bool requests_is_public(const struct message *message);
void requests_answer(struct supervisor *supervisor, const struct request *request);

/* These take `fd`, and any `reply` or `body`. */
void requests_send(int fd, struct message *reply);
void requests_reply(int fd, json_t *body);
void requests_refuse(int fd, const char *format, ...) PRINTF_LIKE(2, 3);

/* For a sandbox or a held request that another instance may have. */
void requests_refuse_unknown(int fd, json_t *cause); /* takes `cause` */

/* For a usage or policy error. Frees `cause`. */
void requests_refuse_invalid(int fd, struct buf *cause);

/* A new object for keeper_record(): "action", "uid", "pid", and any "user" and "loginuid". */
json_t *requests_actor(const struct ucred *peer, const char *action);

/* Finds the request's "sandbox"; NULL if it names none. After -ENOENT it has been refused. */
int requests_sandbox(struct supervisor *supervisor, const struct request *request,
                     struct supervised **sandbox);

/* worker_requests.c */
request_handler approvals_answer, decide_answer, budgets_answer;

request_handler credential_answer;
request_handler status_answer, reload_answer, grants_answer, kills_answer_kill, kills_answer_resume;
