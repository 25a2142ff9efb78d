/* Process 1 of the sandbox: it builds the inside, forks the command, and then reaps and keeps up.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

#include "cli/run/plan.h"

/* What the command inherits from postern's caller, and postern changes for itself. */
struct inheritance {
    sigset_t mask;
    struct sigaction on_child;
};

/*
 * Starts init in new namespaces, and returns its pid or a negative errno. Call it with all signals
 * blocked, and with no thread or loop. Init reports on `channel` (cli/run/report.h), and from
 * `news` takes the layout and then more paths to hide; of each pair it takes the second. It dies
 * with the caller, and the whole sandbox with it.
 */
pid_t init_start(const struct plan *plan, const struct inheritance *inheritance,
                 const int channel[2], const int news[2], bool own_group);
