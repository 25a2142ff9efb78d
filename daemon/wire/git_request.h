/* Git over HTTP: see gitprotocol-http(5), gitprotocol-pack(5), and Git LFS's batch API. */
#pragma once

#include "wire/body.h"

enum git_step {
    GIT_UNKNOWN,
    GIT_FETCH, /* of refs, packs or LFS objects */
    GIT_PUSH,
    GIT_LFS_BATCH,
    GIT_LFS_UPLOAD, /* or a check that goes with one */
};

enum git_step git_request_step(const struct http_head *request);

/* Its actions are "repos", "push", "delete", "options", and "lfs" for an upload. */
const char *git_request_read(struct body *body, const struct http_head *request,
                             struct reader bytes, bool is_whole);

/* Appends the answer to a push in which every ref is rejected. `cause` is one line. */
void git_request_reject(struct buf *out, const struct body *body, const char *cause);
