/* An instance that cannot answer, as /proc shows it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* By Ctrl-Z or SIGSTOP. */
bool process_is_stopped(pid_t pid);

/* Waits a second for that. */
bool process_ends_soon(pid_t pid);

/* The supervisor must be stopped: it then reaps no child, so no pid is used again meanwhile. */
void process_kill_worker(pid_t supervisor);
