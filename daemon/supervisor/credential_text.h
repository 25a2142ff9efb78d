/*
 * The forms in which a credential's value comes. Each function appends the value to `out`, and
 * returns NULL, or a constant clause that says what is wrong and never what the text holds.
 *
 * The value of AWS keys is "ID SECRET" or "ID SECRET TOKEN".
 */
#pragma once

#include "base/buf.h"
#include "wire/reader.h"

#define CREDENTIAL_MAX_BYTES (16 * KIB)
#define CREDENTIAL_TOO_LONG "is longer than 16 KiB"

/* One line, less what editors and `echo` put around it. */
const char *credential_text_line(struct buf *out, struct reader text);

/* That, or JSON: an OAuth token response, or with `is_aws` that of a `credential_process`. */
const char *credential_text_output(struct buf *out, struct reader text, bool is_aws,
                                   uint64_t *lifetime_ms);

/* A section of AWS's shared credentials file. */
const char *credential_text_profile(struct buf *out, struct reader text, const char *profile);
