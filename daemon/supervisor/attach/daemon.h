/* `postern daemon`: a supervisor with host sandboxes, guests, and the rules that they share. */
#pragma once

#include "supervisor/config.h"

/*
 * Filters what the selectors name until a signal, which leaves egress closed, or `postern down`.
 * Says why it failed; -EINVAL is a usage or policy error, after which nothing has changed.
 */
int daemon_serve(const struct supervisor_config *config);

/* Installs the guard alone. It reads no policy, so that a bad one cannot leave egress open. */
int daemon_guard(const struct supervisor_config *config);
