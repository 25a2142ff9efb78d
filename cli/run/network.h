/* The network of `run`: lo, a default route over it, and the rules that catch what takes it. */
#pragma once

#include "cli/run/plan.h"
#include "sys/listeners.h"

/* Builds it in the caller's new namespace. The caller owns the listeners and `*nflog_fd`. */
int network_build(const struct plan *plan, struct listeners *listeners, int *nflog_fd);

/*
 * Moves the caller into the network of the socket `inside`, and sets errno on failure. The caller
 * then drops its privilege, which also closes the descriptors that this opens.
 */
int network_join(int inside);
