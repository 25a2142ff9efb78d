/*
 * Bounds the memory of all connections together. Each holds little, but a workload can stall very
 * many. Past the bound, the largest connections of the largest sandbox are cut.
 */
#pragma once

#include <stddef.h>

struct conn;

/* Says what the connection holds at the end of its turn. Nothing is cut before this returns. */
void memory_account_set(struct conn *conn, size_t bytes);

size_t memory_account_total(void);
