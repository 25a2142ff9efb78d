/*
 * Starts a child by executing this binary anew, so that the child inherits no secret, no
 * environment and no address layout. Everything that it is given is in its command line:
 *
 *     postern-ROLE PARENT CHANGE:UID:GID FD,FD... [ARGUMENT...]
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum role {
    ROLE_WORKER,      /* worker/worker.c */
    ROLE_MARKER,      /* helpers/marker.c */
    ROLE_GATE_MARKER, /* the same, under --pods */
    ROLE_FINDER,      /* helpers/finder.c */
    ROLE_PUBLISHER,   /* helpers/publisher.c */
    ROLE_METRICS,     /* helpers/metrics.c */
    ROLE_CA,          /* pki/ca_store.c */
    ROLE_INIT,        /* cli/run/init.c */
    ROLE_COUNT,
};

enum {
    SPAWN_MAX_FDS = 4
};

struct identity {
    bool change; /* or else the parent's user and groups are kept */
    uid_t uid;
    gid_t gid;
};

struct spawn {
    enum role role;
    struct identity identity;
    int fds[SPAWN_MAX_FDS]; /* they keep their numbers; negative ones stand for none */
    size_t fd_count;
    const char *const *arguments; /* anyone can read these in /proc */
    size_t argument_count;
    int namespaces; /* CLONE_NEW* flags; the child keeps its capabilities in them */
    pid_t parent;   /* set in the child */
};

/*
 * Returns the child's pid, or a negative errno. The caller keeps its descriptors. The child starts
 * with every signal blocked. Beside `fds` it has the standard streams; only init, which must hand
 * them to the command, has the other descriptors that postern's caller left open.
 */
pid_t spawn_start(const struct spawn *spawn);

/* Sets `pid`, and returns a socket of that `type` whose other end is the child's `fds[0]`. */
int spawn_with_channel(pid_t *pid, int type, struct spawn spawn);

/* In main(): whether this process is such a child. `spawn` then points into `argv`. */
bool spawn_resume(struct spawn *spawn, int argc, char **argv);
