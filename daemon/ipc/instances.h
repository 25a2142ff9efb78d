/*
 * The state directories and logs of this user's live instances, wherever they were put, so that
 * `run` can hide them and `kill` can find them. Each instance holds a lock on one file of paths in
 * the runs directory.
 */
#pragma once

#include "base/buf.h"
#include "sys/state_dir.h"

#define INSTANCE_PREFIX "live-"

/* A zeroed entry has not joined. */
struct instance_entry {
    char path[2 * RUNS_DIR_SIZE];
    int fd;
};

/* `log` may be NULL. */
int instances_join(struct instance_entry *entry, const char *state_dir, const char *log);
void instances_leave(struct instance_entry *entry);

/* Reads an entry, which begins with the state directory and a NUL. False if it is no whole one. */
bool instances_read(const char *path, struct buf *paths);

/* Appends the other instances' paths, each with a NUL, and clears away the entries of dead ones. */
void instances_list(const struct instance_entry *own, struct buf *paths);
