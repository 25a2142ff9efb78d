/*
 * Everything from which a policy was parsed, as one string of bytes. The worker can open no policy
 * file, and must enforce what the supervisor validated even if the files have changed since.
 */
#pragma once

#include "base/buf.h"
#include "policy/policy.h"

/* Parses from the file system, unless there is an `input->read`, and appends the source to
 * `source`. */
int policy_source_load(struct policy **policy, const struct policy_input *input, struct buf *source,
                       struct buf *error);

/* These add to a source; two sources joined are one. */
void policy_source_grant(struct buf *source, const char *rule);
void policy_source_close(struct buf *source);

/* Gives the same policy again, without I/O. */
int policy_source_parse(struct policy **policy, const struct buf *source, struct buf *error);

/* The path of each file that was read; NULL past the last. It points into `source`. */
const char *policy_source_file(const struct buf *source, size_t index);

/* Appends the text of the file that was read as `path`, and returns whether one was. */
bool policy_source_text(const struct buf *source, const char *path, struct buf *text);
