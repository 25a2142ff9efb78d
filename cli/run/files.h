/* The files of `run`, from its options to what is said at its exit. What fails has said why. */
#pragma once

#include "cli/common/options.h"
#include "cli/run/layout.h"
#include "supervisor/supervisor.h"
#include "supervisor/write_log.h"

/* Zeroed, it can be closed. */
struct run_files {
    struct layout layout;
    struct buf locks; /* descriptors, on the stores of changes */
    struct write_log write_log;
};

/* Decides the layout, and changes nothing. `supervisor` is NULL for `surface`. */
int run_files_plan(struct run_files *files, const struct options *options,
                   const struct policy *policy, const struct supervisor *supervisor);

/* Makes the stores for the command's changes. */
int run_files_open(struct run_files *files, const struct supervisor *supervisor);

/* Records that the command may write from now on. */
int run_files_begin(struct run_files *files);

/* Once the sandbox is gone: moves its temporary files, and appends what the user must know. */
void run_files_finish(struct run_files *files, int64_t ended_ns, struct buf *summary);

void run_files_close(struct run_files *files);
