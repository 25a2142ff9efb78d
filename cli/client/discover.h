/*
 * Where instances may be. No one source is enough: files in /tmp reach across network namespaces,
 * but can be removed or be impossible to make, and beacons are the reverse.
 */
#pragma once

#include <sys/types.h>

#define ANY_UID ((uid_t)-1)

struct discovery {
    /* A state directory, perhaps dead or named twice. Only an instance of `uid` counts there. */
    void (*on_dir)(struct discovery *discovery, const char *dir, uid_t uid);

    /* Takes a connection to a beacon; see socket.h. */
    void (*on_beacon)(struct discovery *discovery, int fd);
};

/* The daemon's default directory comes first, then this user's, and for root everyone else's. */
void discover(struct discovery *discovery);
