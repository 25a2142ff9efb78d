/* What a sandbox was denied, counted by target, for the summary at the end of `run`. */
#pragma once

#include "audit/audit.h"
#include "base/buf.h"
#include "policy/policy.h"

struct denials;

struct denials *denials_new(void);
void denials_free(struct denials *denials);

/* Keeps a bounded number of targets, and counts the rest. */
void denials_note(struct denials *denials, const struct policy *policy,
                  const struct audit_record *record);

/* Appends lines for a terminal, each with what would permit it; nothing if nothing was denied. */
void denials_report(const struct denials *denials, struct buf *out);
