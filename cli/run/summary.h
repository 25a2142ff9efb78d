/* What `run` says, and `surface` lists, of the command's files. */
#pragma once

#include "cli/run/layout.h"

enum summary_group {
    SUMMARY_WRITABLE,
    SUMMARY_TEMPORARY,
    SUMMARY_CACHES,
    SUMMARY_PRIVATE,
    SUMMARY_READ_ONLY, /* within what is writable */
    SUMMARY_HIDDEN,
    SUMMARY_GROUPS,
};

/* Lists the paths of a group. Of the usual secrets and caches, it lists those that exist. */
void summary_list(const struct layout *layout, enum summary_group group, struct buf *paths);

/* Appends a path as a shell here would take it, safely for a terminal. */
void summary_append_path(struct buf *out, const struct layout *layout, const char *path);

/* Appends the first `most` of a list, and counts the rest. */
void summary_append_paths(struct buf *out, const struct layout *layout, const struct buf *paths,
                          size_t most);

/*
 * Appends, for a command that failed, what it could not do and which flag would let it. It is
 * `brief` where the network has a likelier cause to show.
 */
void summary_explain(struct buf *out, const struct layout *layout, bool brief);

/* Appends advice for a port that refused the command, if the host has a server there. */
void summary_explain_loopback(struct buf *out, uint16_t port);

/* Appends the tools' files that are new or changed. The times are by the clock of the files. */
void project_review(const struct layout *layout, int64_t began_ns, int64_t ended_ns,
                    struct buf *summary);
