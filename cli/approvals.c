/* postern approvals, postern approve and postern reject. */
#include "cli/approvals.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/held.h"
#include "cli/log/record.h"
#include "cli/operate.h"
#include "cli/printing.h"

/* Each instance's list is in order already, so this is one step of a merge. */
static void merge(json_t *all, json_t *requests)
{
    size_t at = 0, i;
    json_t *request;
    json_array_foreach (requests, i, request) {
        while (at < json_array_size(all) &&
               record_number(json_array_get(all, at), "expires_in_ms") <=
                   record_number(request, "expires_in_ms"))
            at++;
        json_array_insert(all, at++, request);
    }
}

json_t *approvals_gather(const struct survey *survey)
{
    json_t *all = json_array();
    survey_each (answer, survey) {
        json_t *requests = answer->error ? NULL : take_report(&answer->reply, JSON_ARRAY);
        if (!requests && !answer->error) {
            answer->error = -EPROTO;
            buf_append_text(&answer->trouble, "its requests are left out");
        }
        for (size_t i = 0; survey->count > 1 && i < json_array_size(requests); i++)
            json_object_update_new(json_array_get(requests, i),
                                   json_pack("{so si}", "state_dir",
                                             message_string(buf_text(&answer->dir)), "pid",
                                             answer->peer.pid));
        merge(all, requests);
        json_decref(requests);
    }
    return all;
}

/* IDs are random, so at most one instance knows this one. */
json_t *approvals_send_decision(const char *state_dir, const char *id, bool approve)
{
    struct survey survey = {
        .state_dir = state_dir,
        .request = json_pack("{ss ss sb}", "op", "decide", "id", id, "approve", approve)};
    survey_run(&survey);
    json_t *request = NULL;
    survey_each (answer, &survey)
        if (!request && !answer->error)
            request = take_report(&answer->reply, JSON_OBJECT);
    if (!request)
        (void)survey_check(&survey);
    survey_free(&survey);
    return request;
}

void approvals_print_decision(const json_t *request, bool approve)
{
    fputs(approve ? "Approved " : "Rejected ", stdout);
    held_print_summary(request);
    puts(".");
}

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

static int list(const struct options *options)
{
    if (options->prompt && options->json)
        return command_misused("approvals", "--watch does not go with --json");
    if (options->prompt && (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)))
        return command_misused("approvals", "--watch needs a terminal; a script can use --json");

    struct survey survey = {.state_dir = options->state_dir,
                            .request = operate_request("approvals", options->sandbox)};
    survey_run(&survey);
    json_t *requests = approvals_gather(&survey);
    bool complete = survey_check(&survey), answered = false;
    survey_each (answer, &survey)
        answered |= !answer->error;
    survey_free(&survey);
    if (answered && options->prompt)
        prompt_run(options->state_dir, options->sandbox);
    else if (answered)
        print_list(requests, options, complete);
    json_decref(requests);
    return complete || (answered && options->prompt) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int decide(const struct options *options)
{
    const char *command = options->command->name, *id = options->operands[0];
    if (!id)
        return command_misused(command, "%s needs the ID of a request", command);
    if (!*id || id[strspn(id, "0123456789abcdefABCDEF")])
        return command_misused(command, "'%s' is not an ID from `postern approvals`", id);

    bool approve = strcmp(command, "approve") == 0;
    json_t *request = approvals_send_decision(options->state_dir, id, approve);
    if (!request)
        return EXIT_FAILURE;
    if (options->json)
        print_json(request);
    else
        approvals_print_decision(request, approve);
    json_decref(request);
    return EXIT_SUCCESS;
}

int command_approvals(int argc, char **argv)
{
    return options_apply(argc, argv, list);
}

int command_decide(int argc, char **argv)
{
    return options_apply(argc, argv, decide);
}
