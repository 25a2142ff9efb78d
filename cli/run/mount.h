/*
 * The kinds of mount from which the sandbox's root is built. A nested user namespace inherits them
 * locked: it can neither unmount them nor bind what lies beneath. On none does a setuid bit or a
 * file's capability count. A function that fails says why, unless it is marked as quiet.
 */
#pragma once

#include <sys/mount.h>
#include <sys/types.h>
/* After <sys/mount.h>, or its macros would break the enums of glibc before 2.36. */
#include <linux/mount.h>

enum {
    MOUNT_WRITABLE = MOUNT_ATTR_NODEV,
    MOUNT_READ_ONLY = MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY,
    MOUNT_DEVICES = MOUNT_ATTR_RDONLY, /* a device can be written on a read-only mount */
};

/* Binds `source`, with the mounts beneath it. No link may be on the way to either path. */
int mount_bind(const char *source, const char *target, unsigned attributes);

/* An empty, writable directory in memory. */
int mount_tmpfs(const char *target, mode_t mode);

/* Covers a directory with an empty one, and anything else with what cannot be opened. */
int mount_mask(const char *path);

/*
 * Quiet. Shows the directory `lower` beneath `top`, and puts any changes in `layer` (layer.h).
 * `top` and `layer` may be NULL; without the second the mount is read-only, and needs the first.
 */
int mount_overlay(const char *top, const char *lower, const char *layer, const char *target);

/* kernel_files.c: mounts the /proc, /sys or /dev that `path` names, while the host's are there. */
int kernel_files_mount(const char *path, const char *target);

/* In the new root, takes from uid 0 what it could do to the machine with no capability. */
int kernel_files_restrain_root(void);
