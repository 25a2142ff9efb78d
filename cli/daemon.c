/* postern daemon, and postern guard, which takes the same options. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <uv.h>

#include "cli/commands.h"
#include "ipc/worker_protocol.h"
#include "supervisor/attach/daemon.h"
#include "sys/log.h"
#include "sys/privilege.h"
#include "sys/rtnetlink.h"

static int start(const struct options *options, int (*how)(const struct supervisor_config *config))
{
    bool selects = options->all || options->match_user.count || options->match_cgroup.count ||
                   options->interface.count;
    if (!selects && !options->pods)
        return options_misused(
            options, "say what to filter, with --all, --match-user, --match-cgroup or --interface");
    if (options->pods && (selects || options->policy || !options->policy_dir))
        return options_misused(options,
                               "--pods takes --policy-dir, and no --policy or other selector");
    if (options->credentials_dir && !options->pods)
        return options_misused(options, "--credentials-dir goes with --pods");
    if (options->except_user.count && !options->all)
        return options_misused(options, "--except-user goes with --all");
    if (options->watch && !options->policy && !options->policy_dir)
        return options_misused(options, "--watch needs --policy or --policy-dir");
    if (!options->ca_cert != !options->ca_key)
        return options_misused(options, "--ca-cert and --ca-key go together");
    char *end = NULL;
    long workers = options->workers ? strtol(options->workers, &end, 10)
                                    : MIN((long)uv_available_parallelism(), (long)WORKERS_MAX);
    if ((end && *end) || workers < 1 || workers > WORKERS_MAX)
        return options_misused(options, "--workers takes a number from 1 to %d", WORKERS_MAX);

    struct supervisor_config config = options_instance(options);
    config.workers = (unsigned)workers;
    config.all = options->all;
    config.pods = options->pods;
    config.credentials_dir =
        options->credentials_dir ? options->credentials_dir : "/run/secrets/postern";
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

/*
 * The link carries nothing. A container that sets one of its sysctls cannot start in a namespace
 * that lacks it, and so not before the guard.
 */
static int guard_and_hold(const struct supervisor_config *config)
{
    struct mnl_socket *socket;
    int error = daemon_guard(config);
    if (error)
        return error;
    if (!(error = netlink_open(&socket, NETLINK_ROUTE, 0)))
        error = rtnl_add_bridge(socket, "postern");
    netlink_close(socket);
    if ((errno = error == -EEXIST ? 0 : -error))
        return cannot("add the link");
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    return privilege_keep_only(0) || sigwait(&stop, &(int){0}) ? -EIO : 0;
}

int command_guard(const struct options *options)
{
    return start(options, options->hold ? guard_and_hold : daemon_guard);
}
