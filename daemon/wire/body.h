/*
 * What a request asks for, where its method and path do not say: the refs of a push, the root
 * fields of GraphQL, the tools of MCP.
 *
 * The body is forwarded as it came, so a reader refuses whatever an origin could read in another
 * way. Each returns NULL, or a constant clause that says why the request cannot be read.
 */
#pragma once

#include <jansson.h>

#include "wire/http.h"
#include "wire/reader.h"

#define BODY_MAX_BYTES (32 * MIB)
#define BODY_TOO_LARGE "a body that is judged may have 32 MiB"
#define BODY_START_BYTES (512 * KIB)
#define BODY_NO_MEMORY "there is no memory to read it"

enum {
    BODY_BATCH_MAX = 64
};

enum body_kind {
    BODY_NONE,
    BODY_GIT,
    BODY_GRAPHQL,
    BODY_MCP,
    BODY_JSON,
    BODY_KINDS,
};

/* How much of a body its reader needs. */
enum body_extent {
    BODY_UNREAD,
    BODY_START, /* the first BODY_START_BYTES */
    BODY_WHOLE,
};

/* A zeroed body asks for nothing. */
struct body {
    enum body_kind kind;
    json_t *actions;  /* sets of names, such as {"push": {"refs/heads/main": true}} */
    json_t *details;  /* for whoever approves it: each has a label, and escaped text */
    bool details_cut; /* these or `updates` leave something out */
    json_t *document; /* of BODY_JSON */
    size_t bytes;     /* that its names and details take */

    /* What a refusal in the client's own protocol needs. */
    json_t *updates; /* of a push: each has a ref, and its old and new ID */
    bool has_sideband, wants_report;
    json_t *ids; /* of JSON-RPC requests */
    bool is_batch, lists_tools;
};

/* Its key in a rule and in the log, such as "git". */
const char *body_kind_name(enum body_kind kind);

/* What a request looks like, among those that can be read ahead with no harm to any protocol. */
enum body_kind body_guess(const struct http_head *request);
enum body_extent body_extent(enum body_kind kind, const struct http_head *request);

/* `bytes` has at least the extent. It may be less than the whole body unless `is_whole`. */
const char *body_read(struct body *body, enum body_kind kind, const struct http_head *request,
                      struct reader bytes, bool is_whole);
size_t body_memory(const struct body *body); /* an estimate */
void body_free(struct body *body);

/* For the log: {KIND: {LIST: [NAME...]}}, escaped and bounded; NULL for BODY_NONE and BODY_JSON. */
json_t *body_summary(const struct body *body);

/* For the readers. */
const char *body_add_action(struct body *body, const char *list, const void *name, size_t size);
void body_add_detail(struct body *body, const char *label, const void *text, size_t size);
void body_add_json_detail(struct body *body, const char *label, const json_t *value);

/* A string of printable ASCII that stands for these bytes. */
json_t *body_escape(const void *text, size_t size);
