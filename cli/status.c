#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/client/client.h"
#include "cli/client/survey.h"
#include "cli/log/record.h"
#include "cli/printing.h"
#include "nft/nft.h"

/* With no instance to ask, the kernel can still say what egress is like, to those who may ask. */
static json_t *describe_absence(void)
{
    struct nft *nft = NULL;
    struct nft_state state;
    struct buf cause = {0};
    const char *egress = "unknown";
    if (nft_open(&nft, &cause) == 0 && nft_inspect(nft, &state, &cause) == 0)
        egress = state.owned ? "filtered" : state.guard ? "closed" : "open";
    nft_close(nft);
    buf_free(&cause);
    return json_pack("{sb sb ss}", "running", false, "ready", false, "egress", egress);
}

static void print_absence(const json_t *status)
{
    const char *egress = record_text(status, "egress");
    if (strcmp(egress, "filtered") == 0)
        puts("not running with this state directory; a daemon with another --state-dir is");
    else if (strcmp(egress, "closed") == 0)
        puts("not running; egress stays closed until postern starts again, or `postern down`");
    else
        puts("not running");
}

static void print_log(const json_t *log)
{
    printf("log        %s\n",
           *record_text(log, "path") ? record_text(log, "path") : "standard output");
    if (*record_text(log, "head"))
        printf("log head   %s (seq %" PRIu64 ")\n", record_text(log, "head"),
               record_number(log, "seq"));
    if (*record_text(log, "error"))
        printf("log error  %s; new connections are denied\n", record_text(log, "error"));
}

static void print_sandbox(const json_t *sandbox, const char *announced)
{
    printf("sandbox    %s: %s", record_text(sandbox, "name"),
           record_flag(sandbox, "killed") ? "KILLED, " : "");
    if (*record_text(sandbox, "problem"))
        puts(record_text(sandbox, "problem"));
    else
        printf("mode %s, live connections %" PRIu64 "\n", record_text(sandbox, "mode"),
               record_number(sandbox, "connections"));
    if (*record_text(sandbox, "wide") && strcmp(record_text(sandbox, "wide"), announced) != 0)
        printf("wide       %s: %s\n", record_text(sandbox, "name"), record_text(sandbox, "wide"));
}

static void print_grant(const json_t *grant)
{
    printf("grant      %s to %s, until %s", record_text(grant, "rule"),
           *record_text(grant, "sandbox") ? record_text(grant, "sandbox") : "every sandbox",
           record_text(grant, "expires"));
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(grant, "suspended"), i, each)
        printf("%s%s", i ? ", " : "; suspended in ",
               json_is_string(each) ? json_string_value(each) : "");
    putchar('\n');
}

static void print_run(const json_t *status)
{
    const json_t *argv = json_object_get(status, "argv");
    if (!argv)
        return;
    fputs("command   ", stdout);
    for (size_t i = 0; i < json_array_size(argv); i++) {
        putchar(' ');
        print_string(json_array_get(argv, i));
    }
    printf("\ndirectory  %s\n", record_text(status, "directory"));
}

static void print_instance(const json_t *status)
{
    if (*record_text(status, "error")) {
        printf("not ready: %s\n", record_text(status, "error"));
        return;
    }
    const char *state = "ready";
    if (!record_flag(status, "rules"))
        state = "not ready: rules are missing";
    else if (!record_flag(status, "listeners"))
        state = "not ready: the worker is restarting";
    printf("%s (postern %s, pid %" PRIu64 ")\n", state, record_text(status, "command"),
           record_number(status, "pid"));
    print_run(status);
    printf("state dir  %s\n", record_text(status, "state_dir"));
    printf("policy     %s\n", record_text(status, "policy"));
    if (*record_text(status, "reload_error"))
        printf("reload     failed, so the old policy is in force: %s\n",
               record_text(status, "reload_error"));
    if (*record_text(status, "wide"))
        printf("wide       %s\n", record_text(status, "wide"));
    if (record_flag(status, "killed"))
        puts("killed     every sandbox, until `postern resume`");

    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(status, "sandboxes"), i, each)
        print_sandbox(each, record_text(status, "wide"));
    json_array_foreach (json_object_get(status, "grants"), i, each)
        print_grant(each);
    json_array_foreach (json_object_get(status, "resolvers"), i, each)
        printf("resolver   %s\n", json_is_string(each) ? json_string_value(each) : "");
    print_log(json_object_get(status, "log"));
}

static json_t *describe(struct answer *answer)
{
    if (!answer->error)
        return json_incref(answer->reply.body);
    return json_pack("{sb sb si so ss}", "running", true, "ready", false, "pid", answer->peer.pid,
                     "state_dir", message_string(buf_text(&answer->dir)), "error",
                     buf_text(&answer->trouble));
}

/* One that did not answer may have the sandbox, and so is shown unless another has it. */
static json_t *list_instances(const struct options *options)
{
    struct survey survey = {.state_dir = options->state_dir,
                            .request = json_pack("{ss}", "op", "status")};
    survey_run(&survey);
    json_t *found = json_array(), *silent = json_array();
    survey_each (answer, &survey) {
        if (answer->error == -ENOENT)
            continue;
        if (!options->sandbox || answer_has_sandbox(answer, options->sandbox))
            json_array_append_new(found, describe(answer));
        else if (answer->error)
            json_array_append_new(silent, describe(answer));
    }
    if (options->sandbox && json_array_size(found) == 0) {
        client_say_absent(NULL, options->sandbox);
        json_array_extend(found, silent);
    }
    survey_say_foreign(&survey);
    json_decref(silent);
    survey_free(&survey);
    return found;
}

/* The first instance's fields, with the readiness of all. */
static json_t *summarize(json_t *instances)
{
    json_t *first = json_array_get(instances, 0);
    if (!first)
        return describe_absence();
    json_t *summary = json_copy(first);
    bool ready = true;
    for (size_t i = 0; i < json_array_size(instances); i++)
        ready &= record_flag(json_array_get(instances, i), "ready");
    json_object_update_new(summary, json_pack("{sb sO}", "ready", ready, "instances", instances));
    return summary;
}

static int report(const struct options *options)
{
    json_t *instances = list_instances(options), *summary = summarize(instances);
    if (options->json)
        print_json(summary);
    else if (json_array_size(instances) == 0 && !options->sandbox)
        print_absence(summary);
    make_printable(instances);
    for (size_t i = 0; !options->json && i < json_array_size(instances); i++) {
        if (i > 0)
            putchar('\n');
        print_instance(json_array_get(instances, i));
    }
    bool ready = record_flag(summary, "ready");
    json_decref(summary);
    json_decref(instances);
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_status(int argc, char **argv)
{
    return options_apply(argc, argv, report);
}
