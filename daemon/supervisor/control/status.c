/* The answer to `status`. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "policy/report.h"
#include "supervisor/control/control_handlers.h"

enum {
    ARGV_MAX_BYTES = 4096 /* an agent's whole prompt may be an argument */
};

/* A run's rules are in a namespace in which nothing has the capability to change them. */
static bool rules_in_place(struct supervisor *supervisor)
{
    if (!supervisor->config.daemon)
        return true;
    struct nft_state state;
    struct buf cause = {0};
    int error = nft_inspect(supervisor->rules.nft, &state, &cause);
    buf_free(&cause);
    list_each (node, &supervisor->sandboxes)
        if (CONTAINER_OF(node, struct supervised, link)->interface.bypasses)
            return false;
    return !error && state.rules && state.owned && state.guard;
}

static json_t *describe_width(const struct policy *policy)
{
    struct buf why = {0};
    json_t *text = policy_is_wide(policy, &why) ? json_string(buf_text(&why)) : json_null();
    buf_free(&why);
    return text;
}

static json_t *describe_sandboxes(struct supervisor *supervisor, const json_t *connections,
                                  json_int_t *total)
{
    json_t *all = json_array();
    list_each (node, &supervisor->sandboxes) {
        const struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        const struct policy *policy = supervised_policy(supervisor, sandbox)->parsed;
        json_int_t count =
            (uint32_t)json_integer_value(json_object_get(connections, sandbox->name));
        *total += count;
        json_array_append_new(
            all, json_pack("{ss ss ss sI sb so ss*}", "name", sandbox->name, "policy",
                           policy_hash(policy), "mode", policy_mode_name(policy_mode(policy)),
                           "connections", count, "killed", kills_apply(supervisor, sandbox), "wide",
                           describe_width(policy), "problem", sandbox->problem));
    }
    return all;
}

static json_t *describe_resolvers(const struct buf *upstreams)
{
    json_t *all = json_array();
    const struct endpoint *servers = (const void *)buf_data(upstreams);
    for (size_t i = 0; i < buf_size(upstreams) / sizeof *servers; i++) {
        char text[ENDPOINT_TEXT_SIZE];
        json_array_append_new(all, json_string(endpoint_format(&servers[i], text)));
    }
    return all;
}

static json_t *describe_log(const struct supervisor *supervisor, const struct message *worker)
{
    const char *head = message_text(worker, "head");
    int error = (int)-(message_number(worker, "audit_error") % 4096);
    return json_pack("{so? sI ss% ss?}", "path", json_string(supervisor->log.path), "seq",
                     message_number(worker, "seq"), "head", head, strspn(head, "0123456789abcdef"),
                     "error", error ? strerror(error) : NULL);
}

static json_t *describe_run(char *const *argv)
{
    json_t *words = json_array();
    size_t room = ARGV_MAX_BYTES;
    for (; *argv && strlen(*argv) < room; room -= strlen(*argv++) + 1)
        json_array_append_new(words, message_string(*argv));
    if (*argv)
        json_array_append_new(words, json_string("..."));
    char *directory = getcwd(NULL, 0);
    json_t *run = json_pack("{so so?}", "argv", words, "directory",
                            directory ? message_string(directory) : NULL);
    free(directory);
    return run;
}

void status_answer(struct supervisor *supervisor, const struct request *request)
{
    struct message worker = {0};
    bool serving = keeper_ask_status(supervisor, &worker) == 0;
    bool rules = rules_in_place(supervisor);
    json_int_t connections = 0;
    json_t *sandboxes =
        describe_sandboxes(supervisor, json_object_get(worker.body, "connections"), &connections);
    json_t *body =
        json_pack("{sb sb sb sb ss ss si si ss sI so so so}", "running", true, "ready",
                  rules && serving, "rules", rules, "listeners", serving, "command",
                  supervisor->config.daemon ? "daemon" : "run", "version", POSTERN_VERSION, "pid",
                  getpid(), "worker_pid", supervisor->keeper.children.worker, "policy",
                  policy_hash(supervisor->policy.parsed), "connections", connections, "sandboxes",
                  sandboxes, "resolvers", describe_resolvers(&supervisor->host.upstreams), "log",
                  describe_log(supervisor, &worker));
    const char *failure = buf_text(&supervisor->reload_error);
    json_object_update_new(body, json_pack("{sb so so so?}", "killed", supervisor->killed, "wide",
                                           describe_width(supervisor->policy.parsed), "grants",
                                           grants_describe(supervisor), "reload_error",
                                           *failure ? message_string(failure) : NULL));
    json_object_set_new(body, "state_dir", message_string(control_server_dir(supervisor)));
    if (!supervisor->config.daemon)
        json_object_update_new(body, describe_run(supervisor->config.argv));
    message_free(&worker);
    requests_reply(request->fd, body);
}
