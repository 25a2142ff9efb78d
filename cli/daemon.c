/* postern daemon, and postern guard, which takes the same options. */
#include <errno.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "supervisor/attach/daemon.h"

static struct text_list list_of(struct option_list list)
{
    return (struct text_list){list.items, list.count};
}

static int start(const struct options *options, int (*how)(const struct supervisor_config *config))
{
    const char *command = options->command->name;
    if (!options->all && !options->match_user.count && !options->match_cgroup.count &&
        !options->interface.count)
        return command_misused(
            command, "say what to filter, with --all, --match-user, --match-cgroup or --interface");
    if (options->except_user.count && !options->all)
        return command_misused(command, "--except-user goes with --all");
    if (options->watch && !options->policy && !options->policy_dir)
        return command_misused(command, "--watch needs --policy or --policy-dir");
    if (!options->ca_cert != !options->ca_key)
        return command_misused(command, "--ca-cert and --ca-key go together");

    struct supervisor_config config = options_instance(options);
    config.daemon = true;
    config.all = options->all;
    config.watch = options->watch;
    config.users = list_of(options->match_user);
    config.except_users = list_of(options->except_user);
    config.cgroups = list_of(options->match_cgroup);
    config.interfaces = list_of(options->interface);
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

static int serve(const struct options *options)
{
    return start(options, daemon_serve);
}

static int guard(const struct options *options)
{
    return start(options, daemon_guard);
}

int command_daemon(int argc, char **argv)
{
    return options_apply(argc, argv, serve);
}

int command_guard(int argc, char **argv)
{
    return options_apply(argc, argv, guard);
}
