/*
 * Messages on a Unix stream socket: between supervisor and worker, and on the control socket. Each
 * request has one reply. Calls block, up to their time-out; after a failure the stream is unusable.
 */
#pragma once

#include <jansson.h>

#include "base/buf.h"

enum {
    MESSAGE_MAX_FDS = 4
};

struct message {
    json_t *body;       /* an object; a request names its "op" */
    struct buf payload; /* bytes that need not be UTF-8 */
    int fds[MESSAGE_MAX_FDS];
    size_t fd_count;
};

/* The caller keeps the message and its descriptors. A NULL body is -ENOMEM. */
int channel_send(int fd, const struct message *message, int timeout_ms);

/* On success the caller frees `message`. -EPIPE means that the peer has gone. */
int channel_receive(int fd, struct message *message, int timeout_ms);

/* Closes the descriptors too; whoever takes them zeroes `fd_count`. */
void message_free(struct message *message);

/* A member of the body; "" or zero if it is missing or of another type. */
const char *message_text(const struct message *message, const char *key);
json_int_t message_number(const struct message *message, const char *key);

/* A new JSON string. Text that is not UTF-8, such as a file's name, is escaped. */
json_t *message_string(const char *text);
