/* postern daemon, and postern guard, which takes the same options. */
#include <errno.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "supervisor/attach/daemon.h"

static int start(const struct options *options, int (*how)(const struct supervisor_config *config))
{
    if (!options->all && !options->match_user.count && !options->match_cgroup.count &&
        !options->interface.count)
        return options_misused(
            options, "say what to filter, with --all, --match-user, --match-cgroup or --interface");
    if (options->except_user.count && !options->all)
        return options_misused(options, "--except-user goes with --all");
    if (options->watch && !options->policy && !options->policy_dir)
        return options_misused(options, "--watch needs --policy or --policy-dir");
    if (!options->ca_cert != !options->ca_key)
        return options_misused(options, "--ca-cert and --ca-key go together");

    struct supervisor_config config = options_instance(options);
    config.all = options->all;
    config.watch = options->watch;
    config.users = options->match_user;
    config.except_users = options->except_user;
    config.cgroups = options->match_cgroup;
    config.interfaces = options->interface;
    config.policy_dir = options->policy_dir;
    config.run_as = options->run_as;
    config.metrics = options->metrics;
    config.ca_cert = options->ca_cert;
    config.ca_key = options->ca_key;
    config.trust_dir = options->trust_dir;
    int error = how(&config);
    if (error == -EINVAL)
        return EXIT_USAGE;
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_daemon(const struct options *options)
{
    return start(options, daemon_serve);
}

int command_guard(const struct options *options)
{
    return start(options, daemon_guard);
}
