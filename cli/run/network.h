/* The network of `run`: lo, a default route over it, and the rules that catch what takes it. */
#pragma once

#include "cli/run/init_channel.h"

/* Builds it in the caller's new namespace. The caller owns the listeners and `*nflog_fd`. */
int network_build(const struct init_network *network, struct listeners *listeners, int *nflog_fd);
