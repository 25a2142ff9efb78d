/*
 * Where a request can say whose it is. Services name their keys as they please, so a name is judged
 * by how it ends, whatever its letter case, punctuation or escapes.
 */
#pragma once

#include "base/buf.h"

/* Headers that authenticate, and cookies. */
bool http_is_auth_header(const char *name);

/* Whether a query or path parameter with a value is a key, and not `kept`. `name` gets its name. */
bool http_find_auth_parameter(const struct buf *target,
                              bool (*kept)(const char *name, const void *context),
                              const void *context, struct buf *name);

/* Appends those entries of a Sec-WebSocket-Protocol that carry no key. Returns false if one does.
 */
bool http_filter_subprotocols(struct buf *out, const char *list);
