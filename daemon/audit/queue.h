/* What the folding of repeats and the queue of records need of each other. */
#pragma once

#include "audit/audit.h"

/* Adds a record to audit_totals(). */
void audit_count(const struct audit_record *record);

/* Takes NULL. */
bool audit_share_is_spent(struct audit_share *share);

/* As audit_append(), for a record that is already counted. */
int audit_queue(const struct audit_record *record);

/* Queues a record whose members are already text (audit/format.h), with a `count`. */
void audit_append_counted(const void *members, size_t size, uint64_t count);

/* Queues every count that is still held, and frees what folding keeps. */
void audit_fold_flush(void);
