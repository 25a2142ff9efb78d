/* Reads the company proxy's settings from the options and from postern's own environment. */
#pragma once

#include "base/buf.h"
#include "supervisor/config.h"

/* Whether an option or a variable names a proxy, and not every host is excepted. */
bool proxy_config_is_set(const struct supervisor_config *config);

/*
 * Fills the empty `settings` with a struct proxy_settings, which holds the password, or leaves it
 * empty if there is no proxy. `cause` explains a failure, and never quotes a URL.
 */
int proxy_config_read(struct buf *settings, const struct supervisor_config *config,
                      struct buf *cause);

/* Whether the worker needs the trusted roots to verify the proxy. */
bool proxy_config_has_tls(const struct buf *settings);
