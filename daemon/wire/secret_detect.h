/*
 * Recognizes secrets that postern was not told of, in a request or in the environment. Services
 * name their keys as they please, so these are heuristics. A name in a request is judged by how it
 * ends, whatever its letter case, punctuation or escapes.
 */
#pragma once

#include "base/buf.h"

/* What a credential's variable holds in a sandbox, so that an SDK that requires a key starts. */
#define CREDENTIAL_PLACEHOLDER "postern-placeholder-not-a-secret"

/* Whether a header of this name authenticates, or is a cookie. */
bool secret_in_header(const char *name);

/* Whether a query or path parameter that is not `kept` holds a key. `name` gets its name. */
bool secret_in_target(const struct buf *target, bool (*kept)(const char *name, const void *context),
                      const void *context, struct buf *name);

/* Appends the entries of a Sec-WebSocket-Protocol that carry no key. False if any was left out. */
bool secret_filter_subprotocols(struct buf *out, const char *list);

/* Judges "NAME=VALUE" by its name and its value's form. `run` removes what `verify` reports. */
bool secret_in_variable(const char *entry);
