/* Where postern's processes give up privilege. A function that fails has said why. */
#pragma once

#include <sys/capability.h>
#include <uv.h>

#include "sys/spawn.h"

/*
 * For a child, before it reads any input: leaves the terminal, takes its identity, drops its
 * capabilities and installs its seccomp filter (syscalls.c). After a failure it must exit.
 */
int privilege_drop(const struct spawn *spawn);

/*
 * Its two halves, for a child that starts a thread between them. A thread inherits the identity and
 * the capabilities of the one that starts it, and the filter is put on every thread.
 */
int privilege_confine(const struct spawn *spawn);
int privilege_filter(enum role role);

/* As privilege_drop(), for a process that no supervisor started. It keeps its terminal. */
int privilege_drop_standalone(const struct identity *identity);

#define CAPABILITY(name) (UINT64_C(1) << (name))

/* Drops every capability that is not in the set, for this process and all that it executes. */
int privilege_keep_only(uint64_t capabilities);

/* Enters the user and network namespaces in which the socket `inside` was made, and closes it. */
int privilege_join_network(int inside);

/* Whether a child could take `identity`: zero or a negative errno, which is not reported. */
int privilege_can_become(const struct identity *identity);

/* Sends SIGKILL to a child that runs as `uid`, with or without CAP_KILL. Reports nothing. */
bool privilege_kill(pid_t pid, uid_t uid);

/* syscalls.c: installs the seccomp filter for the role. Reports nothing. */
int syscalls_restrict(enum role role);

/*
 * uv_loop_init() for a process that installs that filter later. It first refuses io_uring: a newer
 * libuv would make a ring, and abort once the filter forbids its use. Reports nothing.
 */
int syscalls_init_loop(uv_loop_t *uv);
