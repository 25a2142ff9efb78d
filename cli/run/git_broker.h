/*
 * A repository's configuration is read-only, but `git push -u`, `git switch` and `git submodule
 * update` write it. Git writes config.lock, and renames that. Init is told of each rename, and
 * makes this one happen if the change is harmless (wire/git_config.h).
 *
 * Every other rename goes on to the kernel, where the mount refuses what it must. So nothing is
 * gained by hiding a call from the broker, or by changing its arguments meanwhile.
 */
#pragma once

#include "cli/run/layout.h"

/* Covers the caller and its later children. Returns a descriptor to poll, or -1 for none. */
int git_broker_open(const struct layout *layout);

/* Answers one rename. */
void git_broker_serve(int fd, const struct layout *layout);
