/* The options of `run` and `daemon`. */
#pragma once

#include "policy/policy.h"

/* The strings must outlive the supervisor. Zero and NULL choose the defaults. */
struct supervisor_config {
    const char *policy;
    const char *const *allow;
    size_t allow_count;
    struct text_list include;
    enum policy_mode mode;
    const char *const *resolvers;
    size_t resolver_count;
    const char *audit, *state_dir, *approval_timeout;
    const char *proxy, *no_proxy, *proxy_auth_file;
    bool proxy_resolves;

    /* `run` only. */
    const char *profile;
    const char *name;   /* of its sandbox */
    char *const *argv;  /* its command, up to a NULL */
    bool shares_user;   /* the workload has this process's user, and so its rights to files */
    bool shares_stderr; /* so routine events are not reported there */

    /* `daemon` only. */
    bool all, pods, watch;
    unsigned workers;
    struct text_list users, except_users, cgroups, interfaces;
    const char *policy_dir, *credentials_dir, *run_as, *metrics, *trust_dir;
    const char *ca_cert, *ca_key; /* both or neither */
};
