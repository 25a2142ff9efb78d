/* postern kill, and postern resume. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/client/broadcast.h"
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "sys/log.h"
#include "sys/state_dir.h"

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

/* It may be between a crash or a stop and its next start. Returns whether all is well. */
static bool cover_absent_daemon(const struct broadcast *broadcast, json_t *report)
{
    static const char stored[] = STATE_DIR_DAEMON "/" STATE_KILLED_NAME;
    broadcast_each (response, broadcast)
        if (response->error != -ENOENT && strcmp(buf_text(&response->dir), STATE_DIR_DAEMON) == 0)
            return true;
    if (access(STATE_DIR_DAEMON "/" STATE_HEAD_NAME, W_OK))
        return true;
    json_array_append_new(
        json_object_get(report, "warnings"),
        json_string(
            "the daemon is not running; it will start killed, and then needs `postern resume`"));
    return mknod(stored, S_IFREG | 0600, 0) == 0 || errno == EEXIST || !cannot("make %s", stored);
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
    if (acted && !options->state_dir && !options->sandbox && json_object_get(report, "killed"))
        complete &= cover_absent_daemon(&broadcast, report);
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
