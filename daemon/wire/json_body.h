/* JSON that has one meaning. Faults are as in wire/body.h. */
#pragma once

#include "wire/body.h"

/* Whether the request's Content-Type is `type`, in UTF-8. */
bool json_body_has_type(const struct http_head *request, const char *type);
const char *json_body_check_type(const struct http_head *request);

/* `flags` are jansson's. The first also checks the type: a form can be valid JSON too. */
const char *json_body_read(json_t **document, const struct http_head *request, struct reader bytes,
                           size_t flags);
const char *json_body_parse(json_t **document, struct reader bytes, size_t flags);

/*
 * As json_body_read(), with every number a real. Of a string with JSON_WHOLE_TEXT_SIZE bytes or
 * more, only that many are right: a prompt is mostly long strings, and jansson is slow to read
 * them.
 */
enum {
    JSON_WHOLE_TEXT_SIZE = 256
};
const char *json_body_skim(json_t **document, const struct http_head *request, struct reader bytes);

/* Whether some server takes them for one key: Go folds letter case, and protobuf drops `_`. */
bool json_body_keys_alike(const char *key, const char *other);

/* The member, or NULL. Sets `*fault` if another key is alike. */
json_t *json_body_member(json_t *object, const char *key, const char **fault);

/* The value, if it is a string with no NUL; or NULL. */
const char *json_body_text(const json_t *value);

/* The entries of a batch, or a lone value as a batch of one; NULL past the last. */
json_t *json_body_entry(json_t *document, size_t index);
const char *json_body_check_batch(const json_t *document);

void json_body_append(struct buf *out, const json_t *value);
