/* What the sandbox's processes give up. Each says why it fails. */
#pragma once

#include "cli/run/layout.h"

/* Drops every capability for good, also for uid 0 and across exec, and the caller's keyring. */
int confine_privilege(void);

/* Closes, at exec, inherited descriptors that are ways out. Fails if a standard one is. */
int confine_descriptors(const struct layout *layout);

/* Forbids the system calls that reach past the namespaces. */
int confine_system_calls(void);
