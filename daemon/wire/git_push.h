/* The commands at the start of a git push over HTTP: see gitprotocol-pack(5) and -http(5). */
#pragma once

#include "wire/http.h"
#include "wire/reader.h"

/* A ref that is to change. An ID of zeros stands for no object. All are unchecked bytes. */
struct git_update {
    struct reader old_id, new_id, ref;
};

/* Whether the request's body is such commands, unencoded, and then a pack. */
bool git_push_is(const struct http_head *request);

/* Reads the next. False after the last, and then `body` has failed unless all were understood. */
bool git_push_next(struct reader *body, struct git_update *update);
