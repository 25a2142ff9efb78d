/* The plugin on a node. Each function does nothing if all is as it should be, and says why it
 * fails. */
#pragma once

#include "base/buf.h"

/*
 * binary.c. DIR/postern becomes a link into a folder beside it, which holds this program, its
 * libraries and a launcher. The link changes in one step.
 */
int cni_binary_install(const char *bin_dir);
int cni_binary_remove(const char *bin_dir);

/*
 * conflist.c. The first appends the plugin to the configuration that a runtime would use, which is
 * the first by name; -EAGAIN, unsaid, means that there is none yet. The second takes it out of all.
 */
int cni_conflist_add(const char *conf_dir, const char *state_dir);
int cni_conflist_remove(const char *conf_dir);

/* repair.c. Has the runtime start anew each pod that waits with no gate. A failure is unsaid. */
int cni_repair_pods(const char *cri_socket, const char *state_dir, struct buf *cause);
