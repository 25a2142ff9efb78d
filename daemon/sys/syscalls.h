/* The system calls that the supervisor's children may make. */
#pragma once

#include "sys/spawn.h"

/* Needs no_new_privs, and cannot be undone. */
int syscalls_restrict(enum role role);
