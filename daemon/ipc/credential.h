/* The forms of a credential on which supervisor and worker must agree. */
#pragma once

#include "policy/policy.h"

/* Appends what its header holds for this value, and makes `out` secret. */
void credential_format(struct buf *out, const struct credential *credential, const char *value);

/* These append. The second is the part of a Basic header after the scheme (RFC 7617). */
void credential_encode_base64(struct buf *out, const struct buf *bytes);
void credential_encode_basic(struct buf *out, const char *username, const char *password);
