/* postern status: whether each instance is enforcing, and what. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/client/broadcast.h"
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"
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
    const char *egress = field_text(status, "egress");
    if (strcmp(egress, "filtered") == 0)
        puts("not running with this state directory; a daemon with another --state-dir is");
    else if (strcmp(egress, "closed") == 0)
        puts("not running; egress stays closed until postern starts again, or `postern down`");
    else
        puts("not running");
}

static void print_log(const json_t *log)
{
    print_fields(log,
                 *field_text(log, "path") ? "log        {path}\n" : "log        standard output\n");
    print_if_set(log, "head", "log head   {head} (seq {#seq})\n");
    print_if_set(log, "error", "log error  {error}; new connections are denied\n");
}

static void print_sandbox(const json_t *sandbox, const json_t *status)
{
    print_fields(sandbox, field_flag(sandbox, "killed") ? "sandbox    {name}: KILLED, "
                                                        : "sandbox    {name}: ");
    print_fields(sandbox, *field_text(sandbox, "problem")
                              ? "{problem}\n"
                              : "mode {mode}, live connections {#connections}\n");
    if (!field_is(sandbox, "wide", field_text(status, "wide")))
        print_if_set(sandbox, "wide", "wide       {name}: {wide}\n");
}

static void print_grant(const json_t *grant)
{
    print_fields(grant, *field_text(grant, "sandbox")
                            ? "grant      {rule} to {sandbox}, until {expires}"
                            : "grant      {rule} to every sandbox, until {expires}");
    fputs(field_count(grant, "suspended") ? "; suspended in " : "", stdout);
    print_joined(grant, "suspended", ", ");
    putchar('\n');
}

static void print_instance(const json_t *status)
{
    if (*field_text(status, "error")) {
        print_fields(status, "not ready: {error}\n");
        return;
    }
    if (!field_flag(status, "rules"))
        fputs("not ready: rules are missing", stdout);
    else if (*field_text(status, "firewall_fix"))
        fputs("not ready: the host's firewall drops what guests send to postern", stdout);
    else
        fputs(field_flag(status, "listeners") ? "ready" : "not ready: the worker is restarting",
              stdout);
    print_fields(status, " (postern {command}, pid {#pid})\n");
    print_if_set(status, "firewall_fix", "to fix     {firewall_fix}\n");
    if (json_object_get(status, "argv")) {
        fputs("command    ", stdout);
        print_joined(status, "argv", " ");
        print_fields(status, "\ndirectory  {directory}\n");
    }
    print_fields(status, "state dir  {state_dir}\npolicy     {policy}\n");
    print_if_set(status, "reload_error",
                 "reload     failed, so the old policy is in force: {reload_error}\n");
    for (size_t i = 0; i < field_count(status, "faults"); i++) {
        fputs("not loaded ", stdout);
        print_string(json_array_get(json_object_get(status, "faults"), i), SIZE_MAX);
        putchar('\n');
    }
    for (size_t i = 0; i < field_count(status, "draining"); i++)
        print_fields(json_array_get(json_object_get(status, "draining"), i),
                     "draining   the earlier worker {#pid}, for up to {#seconds_left} s\n");
    print_if_set(status, "wide", "wide       {wide}\n");
    if (field_flag(status, "killed"))
        puts("killed     every sandbox, until `postern resume`");

    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(status, "sandboxes"), i, each)
        print_sandbox(each, status);
    json_array_foreach (json_object_get(status, "grants"), i, each)
        print_grant(each);
    if (field_count(status, "resolvers")) {
        fputs("resolver   ", stdout);
        print_joined(status, "resolvers", "\nresolver   ");
        putchar('\n');
    }
    print_log(json_object_get(status, "log"));
}

static json_t *describe(struct response *response)
{
    if (!response->error)
        return json_incref(response->reply.body);
    return json_pack("{sb sb si so ss}", "running", true, "ready", false, "pid", response->peer.pid,
                     "state_dir", message_string(buf_text(&response->dir)), "error",
                     buf_text(&response->trouble));
}

/* An instance that did not answer may have the sandbox, so it is shown unless another has it. */
static json_t *list_instances(const struct options *options)
{
    struct broadcast broadcast = {.state_dir = options->state_dir,
                                  .request = json_pack("{ss}", "op", "status")};
    broadcast_run(&broadcast);
    json_t *found = json_array(), *silent = json_array();
    broadcast_each (response, &broadcast) {
        if (response->error == -ENOENT)
            continue;
        if (!options->sandbox ||
            field_find_named(response->reply.body, "sandboxes", options->sandbox))
            json_array_append_new(found, describe(response));
        else if (response->error)
            json_array_append_new(silent, describe(response));
    }
    if (options->sandbox && json_array_size(found) == 0) {
        client_say_absent(NULL, options->sandbox);
        json_array_extend(found, silent);
    }
    broadcast_warn_foreign(&broadcast);
    json_decref(silent);
    broadcast_free(&broadcast);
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
        ready &= field_flag(json_array_get(instances, i), "ready");
    json_object_update_new(summary, json_pack("{sb sO}", "ready", ready, "instances", instances));
    return summary;
}

int command_status(const struct options *options)
{
    json_t *instances = list_instances(options), *summary = summarize(instances);
    if (options->json)
        print_json(summary);
    else if (json_array_size(instances) == 0 && !options->sandbox)
        print_absence(summary);
    for (size_t i = 0; !options->json && i < json_array_size(instances); i++) {
        if (i > 0)
            putchar('\n');
        print_instance(json_array_get(instances, i));
    }
    bool ready = field_flag(summary, "ready");
    json_decref(summary);
    json_decref(instances);
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
