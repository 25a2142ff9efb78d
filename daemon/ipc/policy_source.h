/*
 * How a policy reaches the worker, which can open no file, and must enforce what the supervisor
 * validated even if the files have changed since. Each file's text is sent once, under its id. A
 * policy is then a list of ids, and its grants.
 */
#pragma once

#include "policy/file.h"

void policy_file_write(struct buf *out, const struct policy_file *file);
void policy_source_write(struct buf *out, const struct policy *policy);

/* `files` holds a reference to each file that was received, until it is forgotten. */
int policy_file_receive(struct list *files, const struct buf *payload);
void policy_file_forget(struct list *files, uint64_t id);

/* The caller frees `source` and `grants`, even after a failure. */
int policy_source_read(struct policy_source *source, struct buf *grants, const struct list *files,
                       const struct buf *payload);
