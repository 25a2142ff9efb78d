/* A sandbox's latest denials and failures, which it may read at http://postern.internal/denials. */
#pragma once

#include "worker/sandbox/sandbox.h"

void recent_note(struct sandbox *sandbox, const struct audit_record *record);
void recent_free(struct recent *recent);

/* Appends a JSON array, the latest first. It leaves out what is known to be another user's. */
void recent_write(struct buf *out, const struct sandbox *sandbox,
                  const struct audit_record *reader);
