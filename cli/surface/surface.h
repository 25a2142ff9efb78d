/* The report of `postern surface`. It is built as JSON, and the table is drawn from that. */
#pragma once

#include "cli/common/offline.h"

/* What an entry or a channel can be flagged as, and --fail-on can name. */
enum surface_kind {
    SURFACE_WRITES,
    SURFACE_UNAPPROVED,
    SURFACE_UNINSPECTED,
    SURFACE_UNBOUNDED,
    SURFACE_DNS,
    SURFACE_PUBLIC_SUFFIX,
    SURFACE_WIDE,
    SURFACE_BYPASS,
    SURFACE_KINDS,
};

const char *surface_kind_name(enum surface_kind kind);

/* docs/surface.md has its members. Returns NULL after saying why. */
json_t *surface_report(const struct policy *policy, const struct options *options);

/* Its member `files`. NULL for a bad path, which it names. */
json_t *surface_files(const struct policy *policy, const struct options *options);

/* Appends the report for a person. */
void surface_draw(struct buf *out, const json_t *report);
