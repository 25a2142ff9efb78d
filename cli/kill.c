/* postern kill, and postern resume. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/client/client.h"
#include "cli/client/survey.h"
#include "cli/log/record.h"
#include "cli/operate.h"
#include "cli/printing.h"

static void print_names(const char *verb, const struct answer *answer, const json_t *names)
{
    if (json_array_size(names) == 0)
        return;
    for (size_t i = 0; i < json_array_size(names); i++) {
        fputs(i ? ", " : verb, stdout);
        print_string(json_array_get(names, i));
    }
    printf(" (pid %d).\n", answer->peer.pid);
}

static void print_answer(const struct answer *answer)
{
    print_names("Killed ", answer, json_object_get(answer->reply.body, "killed"));
    print_names("Resumed ", answer, json_object_get(answer->reply.body, "resumed"));
    (void)fflush(stdout);
}

/* Joins each of the report's arrays from those of the instances. */
static void merge(json_t *report, const struct survey *survey)
{
    survey_each (answer, survey) {
        const char *key;
        json_t *value;
        json_object_foreach (report, key, value)
            json_array_extend(value, json_object_get(answer->reply.body, key));
        if (answer->error)
            json_object_set(report, "all", json_false());
    }
}

static void print_outcome(const json_t *report, size_t instances, bool complete)
{
    const json_t *resumed = json_object_get(report, "resumed");
    if (!complete || json_array_size(json_object_get(report, "leaks")) || json_array_size(resumed))
        return;
    if (resumed) {
        puts("No sandbox was killed.");
        return;
    }
    if (record_flag(report, "all"))
        printf("Killed every sandbox of %zu instance%s. ", instances, instances == 1 ? "" : "s");
    puts("Connections are cut, and egress is closed until `postern resume`.");
}

/* Takes `report`, whose arrays are empty. The one named `troubles` gets the instances that failed.
 */
static int ask_all(const struct options *options, const char *troubles, json_t *report)
{
    struct survey survey = {.state_dir = options->state_dir,
                            .request = operate_request(options->command->name, options->sandbox),
                            .timeout_ms = CLIENT_PATIENCE_MS,
                            .on_answer = options->json ? NULL : print_answer};
    survey_run(&survey);
    bool complete = survey_check(&survey), acted = false;
    merge(report, &survey);
    survey_each (answer, &survey)
        acted |= !answer->error;
    if (!options->json)
        print_outcome(report, survey.count, complete);
    size_t leaks = operate_say_notes(report);

    /* survey_check() has said these. */
    survey_each (answer, &survey)
        if (answer->error && answer->error != -ENOENT)
            json_array_append_new(json_object_get(report, troubles),
                                  json_string(buf_text(&answer->trouble)));
    if (options->json && acted)
        print_json(report);
    json_decref(report);
    survey_free(&survey);
    return complete && !leaks ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int kill_sandboxes(const struct options *options)
{
    return ask_all(
        options, "leaks",
        json_pack("{sb s[] s[] s[]}", "all", !options->sandbox, "killed", "warnings", "leaks"));
}

static int resume_sandboxes(const struct options *options)
{
    return ask_all(options, "warnings",
                   json_pack("{sb s[] s[]}", "all", !options->sandbox, "resumed", "warnings"));
}

int command_kill(int argc, char **argv)
{
    return options_apply(argc, argv, kill_sandboxes);
}

int command_resume(int argc, char **argv)
{
    return options_apply(argc, argv, resume_sandboxes);
}
