/* The command's /proc, /sys and /dev. These say why they fail. */
#pragma once

/* Mounts the one of them that `path` names, while the host's are still there. */
int kernel_files_mount(const char *path, const char *target);

/* In the new root, takes from uid 0 what it could do to the machine with no capability. */
int kernel_files_restrain_root(void);
