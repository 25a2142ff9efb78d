/*
 * The state directories and logs of this user's live instances, wherever they were put, so that
 * `run` can hide them and `kill` can find them. Each instance holds a lock on one file of paths in
 * the runs directory.
 */
#pragma once

#include "base/buf.h"
#include "control/state_dir.h"

#define ROSTER_PREFIX "live-"

/* A zeroed entry is not enrolled. */
struct roster_entry {
    char path[2 * RUNS_DIR_SIZE];
    int fd;
};

/* `log` may be NULL. */
int roster_join(struct roster_entry *entry, const char *state_dir, const char *log);
void roster_leave(struct roster_entry *entry);

/* Reads an entry, which begins with the state directory and a NUL. False if it is no whole one. */
bool roster_read(const char *path, struct buf *paths);

/* Appends the other instances' paths, each with a NUL, and clears away the entries of dead ones. */
void roster_list(const struct roster_entry *own, struct buf *paths);
