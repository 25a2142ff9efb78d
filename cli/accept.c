/* postern accept: vouches for a policy that a sandboxed command could have written. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "ipc/policy_source.h"
#include "supervisor/acceptance.h"
#include "sys/log.h"

static int accept_source(const struct buf *source)
{
    struct buf changes = {0};
    int error = acceptance_give(source, &changes);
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
    struct policy_input input = {.path = options->operands[0]};
    if (!input.path)
        return options_misused(options, "accept needs the policy's file");
    struct policy *policy;
    struct buf source = {0}, cause = {0};
    int status = EXIT_USAGE;
    if (policy_source_load(&policy, &input, &source, &cause) == 0)
        status = accept_source(&source);
    else
        log_msg("%s", buf_text(&cause));
    policy_unref(policy);
    buf_free(&source);
    buf_free(&cause);
    return status;
}
