/* postern kill, and postern resume. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/client/broadcast.h"
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static void print_names(const char *verb, const struct response *response, const char *key)
{
    if (field_count(response->reply.body, key) == 0)
        return;
    fputs(verb, stdout);
    print_joined(response->reply.body, key, ", ");
    printf(" (pid %d).\n", response->peer.pid);
}

static void print_response(const struct response *response)
{
    print_names("Killed ", response, "killed");
    print_names("Resumed ", response, "resumed");
    (void)fflush(stdout);
}

/* Joins each of the report's arrays from those of the instances. */
static void merge(json_t *report, const struct broadcast *broadcast)
{
    broadcast_each (response, broadcast) {
        const char *key;
        json_t *value;
        json_object_foreach (report, key, value)
            json_array_extend(value, json_object_get(response->reply.body, key));
        if (response->error)
            json_object_set(report, "all", json_false());
    }
}

static void print_outcome(const json_t *report, size_t instances, bool complete)
{
    const json_t *resumed = json_object_get(report, "resumed");
    if (!complete || field_count(report, "leaks") || json_array_size(resumed))
        return;
    if (resumed) {
        puts("No sandbox was killed.");
        return;
    }
    if (field_flag(report, "all"))
        printf("Killed every sandbox of %zu instance%s. ", instances, instances == 1 ? "" : "s");
    puts("Connections are cut, and egress is closed until `postern resume`.");
}

/* Takes `report`, whose arrays are empty. Instances that fail are listed under `failures`. */
static int ask_all(const struct options *options, const char *failures, json_t *report)
{
    struct broadcast broadcast = {.state_dir = options->state_dir,
                                  .request =
                                      client_make_request(options->command->name, options->sandbox),
                                  .timeout_ms = CLIENT_PATIENCE_MS,
                                  .on_response = options->json ? NULL : print_response};
    broadcast_run(&broadcast);
    bool complete = broadcast_check(&broadcast), acted = false;
    merge(report, &broadcast);
    broadcast_each (response, &broadcast)
        acted |= !response->error;
    if (!options->json)
        print_outcome(report, broadcast.count, complete);
    size_t leaks = client_report_notes(report);

    /* broadcast_check() has said these. */
    broadcast_each (response, &broadcast)
        if (response->error && response->error != -ENOENT)
            json_array_append_new(json_object_get(report, failures),
                                  json_string(buf_text(&response->trouble)));
    if (options->json && acted)
        print_json(report);
    json_decref(report);
    broadcast_free(&broadcast);
    return complete && !leaks ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_kill(const struct options *options)
{
    return ask_all(
        options, "leaks",
        json_pack("{sb s[] s[] s[]}", "all", !options->sandbox, "killed", "warnings", "leaks"));
}

int command_resume(const struct options *options)
{
    return ask_all(options, "warnings",
                   json_pack("{sb s[] s[]}", "all", !options->sandbox, "resumed", "warnings"));
}
