/* A cgroup, named by its path, whether or not it exists just now. */
#pragma once

#include "base/buf.h"
#include "nft/nft.h"

enum {
    CGROUP_MAX_DEPTH = 16
};

/* A zeroed value holds nothing. */
struct cgroup {
    const char *root; /* where the hierarchy is mounted */
    char *text;       /* holds the names */
    const char *names[CGROUP_MAX_DEPTH];
    uint64_t path[CGROUP_MAX_DEPTH];
    uint32_t depth, found;
    struct buf known; /* an array of uint64_t */
};

/* Says why it failed. -EINVAL is a bad path. */
int cgroup_parse(struct cgroup *cgroup, const char *path);

/* Looks at the hierarchy again. Unless it is -1, `inotify` will report the next change. */
int cgroup_scan(struct cgroup *cgroup, int inotify);

/* Whether the process is in it or below it, as far as /proc shows. */
bool cgroup_holds(const struct cgroup *cgroup, pid_t pid);

/* Valid until the next scan. */
struct nft_cgroup cgroup_describe(const struct cgroup *cgroup);
void cgroup_free(struct cgroup *cgroup);
