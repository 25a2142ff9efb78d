/* Searches /proc for a process that holds a socket, among the descendants of one. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Searches are bounded in processor time, so that a busy machine finds as much as an idle one. */
int64_t proc_cpu_time_us(void);

/*
 * Returns its pid and fills `exe`, or returns zero. The time is bounded, however many processes,
 * threads and descriptors there are.
 */
pid_t proc_find_owner(pid_t ancestor, uint32_t inode, char *exe, size_t exe_size);
