/* Everything that the supervisor's children give up before they read any input. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct identity {
    bool change; /* or else the supervisor's user and groups are kept */
    uid_t uid;
    gid_t gid;
};

enum role {
    ROLE_WORKER,    /* keeps no capability */
    ROLE_MARKER,    /* keeps NET_ADMIN */
    ROLE_PUBLISHER, /* confined as the worker is */
    ROLE_FINDER,    /* keeps no capability, and may read files */
};

struct confinement {
    enum role role;
    struct identity identity;
    pid_t supervisor;
    const int *fds; /* those to keep beside standard error; negative ones are skipped */
    size_t fd_count;
};

/* For a newly forked child. Says which stage failed, and the child must then exit. */
int privilege_drop(const struct confinement *confinement);

/* For a process with no supervisor: it keeps its descriptors, and is confined as the worker is. */
int privilege_shed(const struct identity *identity);

/* Whether a child of this process could take `identity`. Forks one to find out. */
int privilege_probe(const struct identity *identity);
