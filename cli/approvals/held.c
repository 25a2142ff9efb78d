/* Held requests: gathering them from the instances, showing them, and deciding one. */
#include <errno.h>

#include "cli/approvals/approvals.h"
#include "cli/client/client.h"
#include "cli/common/print.h"
#include "sys/log.h"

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

/* The rule is the instance's own word, so no other instance may get it. */
static void grant(json_t *host, struct response *from, uint64_t duration_ms)
{
    int fd = broadcast_connect(from);
    if (fd < 0) {
        log_msg("nothing was granted, since that instance has gone");
        return;
    }
    struct message reply;
    json_t *body =
        json_pack("{ss ss ss sI}", "op", "allow", "sandbox", field_text(host, "sandbox"), "rule",
                  field_text(host, "allow"), "duration_ms", (json_int_t)duration_ms);
    if (client_send(fd, &(struct message){.body = body}, &reply))
        return;
    json_object_set(host, "grant", json_object_get(reply.body, "rule"));
    json_object_set(host, "expires", json_object_get(reply.body, "expires"));
    message_free(&reply);
}

/* IDs are random, so at most one instance knows this one. */
json_t *held_decide(const char *state_dir, const char *id, struct held_answer answer)
{
    struct broadcast broadcast = {
        .state_dir = state_dir,
        .request = json_pack("{ss ss sb so*}", "op", "decide", "id", id, "approve", answer.approve,
                             "duration_ms",
                             answer.lasts_ms ? json_integer((json_int_t)answer.lasts_ms) : NULL)};
    broadcast_run(&broadcast);
    json_t *request = NULL;
    broadcast_each (response, &broadcast) {
        if (request || response->error)
            continue;
        request = client_take_report(&response->reply, JSON_OBJECT);
        if (request && answer.approve && answer.lasts_ms)
            grant(request, response, answer.lasts_ms);
    }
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

static bool is_no_object(const char *id)
{
    return id[strspn(id, "0")] == '\0';
}

static void print_refs(const json_t *refs)
{
    size_t i;
    const json_t *update;
    json_array_foreach (refs, i, update) {
        if (is_no_object(field_text(update, "new")))
            print_fields(update, "  deletes   {ref}, now at {old}\n");
        else if (is_no_object(field_text(update, "old")))
            print_fields(update, "  creates   {ref} at {new}\n");
        else
            print_fields(update, "  moves     {ref} from {old} to {new}\n");
    }
}

/* Returns whether the details stand for the body. */
static bool print_findings(const json_t *request)
{
    const json_t *found = json_object_get(request, "found"), *each;
    const char *list;
    json_t *names;
    size_t i;
    json_object_foreach (json_object_get(found, "graphql"), list, names) {
        json_array_foreach (names, i, each) {
            printf("  %-9s ", list);
            print_string(each, SIZE_MAX);
            putchar('\n');
        }
    }
    json_array_foreach (json_object_get(request, "details"), i, each) {
        printf("  %-9.9s ", field_text(each, "label"));
        print_fields(each, "{text}\n");
    }
    return json_array_size(json_object_get(request, "refs")) > 0 ||
           json_array_size(json_object_get(request, "details")) > 0;
}

void held_print(const json_t *request)
{
    print_fields(request, "{id}: ");
    print_sandbox(request);
    fputs(", lapses in ", stdout);
    print_duration(field_number(request, "expires_in_ms"));
    bool is_host = field_is(request, "kind", "host");
    print_fields(request, is_host ? "\n  host      {host}:{#port}\n  waiting   {#connections}\n"
                                  : "\n  request   {method} {url}\n  rule      {rule}\n");
    print_if_set(request, "program", "  program   {program} (pid {#program_pid})\n");
    if (is_host)
        return;
    print_refs(json_object_get(request, "refs"));
    bool is_read = print_findings(request) && !field_flag(request, "details_guessed");
    print_headers("header", json_object_get(request, "headers"));
    if (field_number(request, "body_size"))
        print_fields(request, "  body      {#body_size} bytes, SHA-256 {body_sha256}\n");
    else
        puts("  body      none");
    if (!is_read)
        print_if_set(request, "body_preview", "  preview   {body_preview}\n");
    print_headers("trailer", json_object_get(request, "trailers"));

    /* What an approval lets out beyond what was shown. */
    if (field_flag(request, "refs_cut"))
        puts("  warning   the push may change refs that are not shown");
    if (field_flag(request, "headers_cut"))
        puts("  warning   some headers or trailers are not shown");
    if (field_flag(request, is_read ? "details_cut" : "body_preview_cut"))
        puts("  warning   the rest of the body is not shown");
    print_if_set(request, "upgrade",
                 "  warning   an upgrade to {upgrade}: approval opens a two-way stream, and "
                 "nothing sent on it is held\n");
}

void held_print_summary(const json_t *request)
{
    print_fields(request, field_is(request, "kind", "host") ? "{host}:{#port} for "
                                                            : "{method} to {host} from ");
    print_sandbox(request);
}

void held_print_decision(const json_t *request, struct held_answer answer)
{
    fputs(answer.approve ? "Approved " : "Rejected ", stdout);
    held_print_summary(request);
    if (answer.approve && field_is(request, "kind", "host") && !*field_text(request, "grant")) {
        fputs(", once", stdout);
    } else if (answer.lasts_ms == DURATION_OF_RUN_MS) {
        fputs(", until postern exits", stdout);
    } else if (answer.lasts_ms) {
        fputs(", for ", stdout);
        print_duration(answer.lasts_ms);
    }
    puts(".");
}
