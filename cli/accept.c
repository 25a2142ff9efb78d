/* postern accept: vouches for a policy that a sandboxed command could have written. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/common/offline.h"
#include "supervisor/acceptance.h"
#include "sys/log.h"

static int accept_policy(const struct policy *policy)
{
    struct buf changes = {0};
    int error = acceptance_give(policy, &changes);
    if (!error)
        puts(buf_size(&changes) ? "Accepted these changes:" : "Accepted. No rule has changed.");
    (void)fputs(buf_text(&changes), stdout);
    (void)fflush(stdout);
    if (error == -EAGAIN)
        log_msg(
            "not accepted: the policy has changed again since it was shown; if these changes are "
            "yours, repeat the command");
    else if (error)
        log_msg("cannot record the acceptance in postern's state directory");
    buf_free(&changes);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_accept(const struct options *options)
{
    if (!options->operands[0])
        return options_misused(options, "accept needs the policy's file");
    struct policy *policy = offline_load(&(struct options){.policy = options->operands[0]});
    int status = policy ? accept_policy(policy) : EXIT_USAGE;
    policy_unref(policy);
    return status;
}
