/*
 * Bounds the memory of all connections together. Each holds little, but a workload can stall very
 * many. Past the bound, the heaviest connections of the heaviest sandbox are cut.
 */
#pragma once

#include <stddef.h>

#include "base/list.h"

struct conn;

/* A zeroed weight is nothing. */
struct weight {
    struct list link; /* among those that are not */
    size_t bytes;
};

/* Says what the connection holds at the end of its turn. Nothing is cut before this returns. */
void memory_account_set(struct conn *conn, size_t bytes);

size_t memory_account_total(void);
