/* postern approvals, postern approve and postern reject. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/approvals/approvals.h"
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static void print_list(const json_t *requests, const struct options *options, bool complete)
{
    if (options->json)
        print_json(requests);
    else if (json_array_size(requests) == 0 && complete)
        puts("No request waits for approval.");
    for (size_t i = 0; !options->json && i < json_array_size(requests); i++) {
        if (i > 0)
            putchar('\n');
        held_print(json_array_get(requests, i));
    }
}

int command_approvals(const struct options *options)
{
    if (options->prompt && options->json)
        return options_misused(options, "--watch does not go with --json");
    if (options->prompt && (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)))
        return options_misused(options, "--watch needs a terminal; a script can use --json");
    if (options->prompt) {
        prompt_run(options->state_dir, options->sandbox);
        return EXIT_SUCCESS;
    }

    struct broadcast broadcast = {.state_dir = options->state_dir,
                                  .request = client_make_request("approvals", options->sandbox)};
    broadcast_run(&broadcast);
    json_t *requests = held_gather(&broadcast);
    bool complete = broadcast_check(&broadcast), answered = false;
    broadcast_each (response, &broadcast)
        answered |= !response->error;
    broadcast_free(&broadcast);
    if (answered)
        print_list(requests, options, complete);
    json_decref(requests);
    return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_decide(const struct options *options)
{
    const char *command = options->command->name, *id = options->operands[0];
    if (!id)
        return options_misused(options, "%s needs the ID of a request", command);
    if (!*id || id[strspn(id, "0123456789abcdefABCDEF")])
        return options_misused(options, "'%s' is not an ID from `postern approvals`", id);

    struct held_answer answer = {.approve = strcmp(command, "approve") == 0};
    int status = options->duration ? options_parse_duration(options, &answer.lasts_ms) : 0;
    if (status)
        return status;
    json_t *request = held_decide(options->state_dir, id, answer);
    if (!request)
        return EXIT_FAILURE;
    if (options->json)
        print_json(request);
    else
        held_print_decision(request, answer);
    bool lacks_grant = answer.approve && answer.lasts_ms && !json_object_get(request, "grant");
    json_decref(request);
    return lacks_grant ? EXIT_FAILURE : EXIT_SUCCESS;
}
