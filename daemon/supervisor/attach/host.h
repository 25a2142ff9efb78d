/* The host attachment: processes of this machine, by user, by cgroup, or all of them. */
#pragma once

#include "supervisor/supervisor.h"

/* Adds their sandboxes, in the order in which they claim a packet. -EINVAL is a usage error. */
int host_attach(struct supervisor *supervisor);

/* From now on the rules follow cgroups that come and go. These two say why they failed. */
int host_follow_cgroups(void);
