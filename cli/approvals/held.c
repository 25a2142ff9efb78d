/* Held requests: gathering them from the instances, showing them, and deciding one. */
#include <errno.h>

#include "cli/approvals/approvals.h"
#include "cli/client/client.h"
#include "cli/common/print.h"

/* Each instance's list is in order already, so this is one step of a merge. */
static void merge(json_t *all, json_t *requests)
{
    size_t at = 0, i;
    json_t *request;
    json_array_foreach (requests, i, request) {
        while (at < json_array_size(all) &&
               field_number(json_array_get(all, at), "expires_in_ms") <=
                   field_number(request, "expires_in_ms"))
            at++;
        json_array_insert(all, at++, request);
    }
}

json_t *held_gather(const struct broadcast *broadcast)
{
    json_t *all = json_array();
    broadcast_each (response, broadcast) {
        json_t *requests =
            response->error ? NULL : client_take_report(&response->reply, JSON_ARRAY);
        if (!requests && !response->error) {
            response->error = -EPROTO;
            buf_append_text(&response->trouble, "its requests are left out");
        }
        for (size_t i = 0; broadcast->count > 1 && i < json_array_size(requests); i++)
            json_object_update_new(json_array_get(requests, i),
                                   json_pack("{so si}", "state_dir",
                                             message_string(buf_text(&response->dir)), "pid",
                                             response->peer.pid));
        merge(all, requests);
        json_decref(requests);
    }
    return all;
}

/* IDs are random, so at most one instance knows this one. */
json_t *held_decide(const char *state_dir, const char *id, bool approve)
{
    struct broadcast broadcast = {
        .state_dir = state_dir,
        .request = json_pack("{ss ss sb}", "op", "decide", "id", id, "approve", approve)};
    broadcast_run(&broadcast);
    json_t *request = NULL;
    broadcast_each (response, &broadcast)
        if (!request && !response->error)
            request = client_take_report(&response->reply, JSON_OBJECT);
    if (!request)
        (void)broadcast_check(&broadcast);
    broadcast_free(&broadcast);
    return request;
}

static void print_headers(const char *label, const json_t *headers)
{
    size_t i;
    const json_t *header;
    json_array_foreach (headers, i, header) {
        printf("  %-10s", label);
        print_string(json_array_get(header, 0), SIZE_MAX);
        fputs(": ", stdout);
        print_string(json_array_get(header, 1), SIZE_MAX);
        putchar('\n');
    }
}

/* Unnamed runs all have the same sandbox name. */
static void print_sandbox(const json_t *request)
{
    print_fields(request, json_object_get(request, "pid") ? "sandbox {sandbox} (pid {#pid})"
                                                          : "sandbox {sandbox}");
}

void held_print(const json_t *request)
{
    print_fields(request, "{id}: ");
    print_sandbox(request);
    fputs(", lapses in ", stdout);
    print_duration(field_number(request, "expires_in_ms"));
    print_fields(request, "\n  request   {method} {url}\n  rule      {rule}\n");
    print_headers("header", json_object_get(request, "headers"));
    if (field_number(request, "body_size"))
        print_fields(request, "  body      {#body_size} bytes, SHA-256 {body_sha256}\n"
                              "  preview   {body_preview}\n");
    else
        puts("  body      none");
    print_headers("trailer", json_object_get(request, "trailers"));

    /* What an approval lets out beyond what was shown. */
    if (field_flag(request, "headers_cut"))
        puts("  warning   some headers or trailers are not shown");
    if (field_flag(request, "body_preview_cut"))
        puts("  warning   the rest of the body is not shown");
    print_if_set(request, "upgrade",
                 "  warning   an upgrade to {upgrade}: approval opens a two-way stream, and "
                 "nothing sent on it is held\n");
}

void held_print_summary(const json_t *request)
{
    print_fields(request, "{method} to {host} from ");
    print_sandbox(request);
}

void held_print_decision(const json_t *request, bool approve)
{
    fputs(approve ? "Approved " : "Rejected ", stdout);
    held_print_summary(request);
    puts(".");
}
