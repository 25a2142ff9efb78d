/* What supervisor, worker and the control socket's clients send each other (ipc/channel.h). */
#pragma once

#include <jansson.h>

#include "base/buf.h"

enum {
    MESSAGE_MAX_FDS = 7,
    MESSAGE_MAX_MEMBERS = 10
};

struct message {
    json_t *body;       /* an object; a request names its "op" */
    struct buf payload; /* bytes that need not be UTF-8 */
    int fds[MESSAGE_MAX_FDS];
    size_t fd_count;
};

/* The members that a request may have, besides "op", "seq", "fds" and the name of a "sandbox". */
struct message_type {
    const char *op;
    struct message_member {
        const char *name;
        json_type type; /* JSON_TRUE stands for a boolean */
    } members[MESSAGE_MAX_MEMBERS];
};

/* -EBADMSG if the body has a member that is unknown or of another type. */
int message_check(const struct message *message, const struct message_type *type);

/* Closes the descriptors too; whoever takes them zeroes `fd_count`. */
void message_free(struct message *message);

/* A member of the body; "", zero or false if it is missing or of another type. */
const char *message_text(const struct message *message, const char *key);
json_int_t message_number(const struct message *message, const char *key);
bool message_flag(const struct message *message, const char *key);

/* A new JSON string. Text that is not UTF-8, such as a file's name, is escaped. */
json_t *message_string(const char *text);
